"""A release check on a server, which judges, records and signs it."""

from collections.abc import Callable
from functools import partial

from packhouse.client.releases import ReleaseClient
from packhouse.release.file import LoadedRelease
from packhouse.release.lockfile import Outcome
from packhouse.release.rest import Release, ReleaseRequest, RequestedModel, Submitted, submission_hash
from packhouse_shared.config import LoadedConfig, bundle
from packhouse_shared.errors import CancelledError, InputError, MachineError, PackhouseError, RefusedError
from packhouse_shared.events import Event
from packhouse_shared.rest import Priority

Report = Callable[[str, Event], None]


def request_for(release: LoadedRelease, build_ids: dict[int, str], publish: bool) -> ReleaseRequest:
    """`build_ids` goes by the place in the file of each model that has a config."""
    models = [
        RequestedModel(
            build_id=build_ids.get(index), **{key: value for key, value in entry if key != "config"}
        )
        for index, (entry, _) in enumerate(release.models)
    ]
    return ReleaseRequest(**dict(release.policy), models=models, publish=publish)


def check_remotely(
    release: LoadedRelease, client: ReleaseClient, publish: bool, report: Report, say: Callable[[str], None]
) -> Outcome:
    configs = {index: loaded for index, (_, loaded) in enumerate(release.models) if loaded}
    found = client.find_builds([_submitted(loaded) for loaded in configs.values()]) if configs else []
    build_ids = {index: build_id for index, build_id in zip(configs, found, strict=True) if build_id}
    priority = Priority.RELEASE if publish else Priority.NORMAL
    new = {
        index: client.submit_config(loaded, priority)
        for index, loaded in configs.items()
        if index not in build_ids
    }
    build_ids |= {index: build.id for index, build in new.items()}
    started = client.start_release(request_for(release, build_ids, publish))
    say(f"release {started.id} on {client.url}: {len(new)} of {len(release.models)} models to build")

    error: PackhouseError | None = None
    for index, submitted in new.items():
        build = client.wait(submitted.id, partial(report, submitted.name))
        if build.status == "cancelled":
            error = error or CancelledError(f"the build of {build.name} was cancelled")
        elif build.error and not isinstance(cause := build.error.to_exception(), RefusedError):
            kind = InputError if isinstance(cause, InputError) else MachineError
            error = error or kind(f"{configs[index].document.name}: {cause}")
    return outcome_of(client.wait_for_release(started, say), error)


def outcome_of(ended: Release, error: PackhouseError | None = None) -> Outcome:
    if ended.verdict is None:
        raise MachineError(f"release {ended.id} ended with no verdict: {ended.error}")
    return Outcome(ended.verdict, ended.lock, ended.provenance, error)


def _submitted(loaded: LoadedConfig) -> Submitted:
    config, bundled = loaded.config, bundle(loaded)
    from_hub = config.source.huggingface and not (loaded.root / config.source.huggingface).is_dir()
    return Submitted(
        name=config.name,
        version=config.version,
        sha256=submission_hash(bundled.config, bundled.hashes()),
        floating=bool(from_hub) and not config.source.is_pinned,
    )
