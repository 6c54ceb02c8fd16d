"""A release check with no server."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from packhouse.release.facts import BuiltModel, Facts, failures_of
from packhouse.release.file import LoadedRelease
from packhouse.release.judge import judge
from packhouse.release.lockfile import Outcome, read_lock
from packhouse.release.objects import Objects
from packhouse.release.pinned import Lock, PinnedModel
from packhouse.release.plan import Plan
from packhouse.release.policy import ModelChecks
from packhouse_shared.config import LoadedConfig
from packhouse_shared.config.load import placed
from packhouse_shared.hashing import hash_files
from packhouse_shared.manifest import Manifest
from packhouse_shared.operators.lists import OperatorList
from packhouse_shared.operators.reading import parse_list
from packhouse_shared.rest import Blob
from packhouse_shared.text import read_text

# Builds a config into a folder.
Builder = Callable[[LoadedConfig, Path], Manifest]


def require_configs(release: LoadedRelease) -> None:
    for index, (entry, loaded) in enumerate(release.models):
        if loaded is None:
            message = f"{entry.name} is in a server's registry; give --server or set PACKHOUSE_SERVER"
            raise release.document.error(("models", index), message)


def _last_release(release: LoadedRelease, lock: Path) -> Lock | None:
    if release.last_release is None:
        return read_lock(lock)[0] if lock.exists() else None
    with placed(release.document, ("last_release",)):
        return read_lock(release.last_release)[0]


def check_locally(release: LoadedRelease, lock: Path, build: Builder) -> Outcome:
    last = _last_release(release, lock)
    objects = Objects()
    objects.folder.mkdir(parents=True, exist_ok=True)
    models = [_built(loaded, entry.checks, build, objects) for entry, loaded in release.models if loaded]
    plan = Plan(Facts(release.policy, models, last))
    objects.trim({sha256 for model in plan.models for sha256 in model.contents.values()})
    verdict = judge(plan)
    return Outcome(verdict, plan.lock.to_text() if verdict.passed else None)


def _built(loaded: LoadedConfig, checks: ModelChecks, build: Builder, objects: Objects) -> BuiltModel:
    with tempfile.TemporaryDirectory(prefix=".build-", dir=objects.folder) as work:
        out = Path(work)
        manifest = build(loaded, out)
        if not manifest.passed:
            return BuiltModel(manifest.name, manifest.version, checks, None, failures_of(manifest), manifest)
        files = {
            path: Blob(sha256=sha256, size_bytes=(out / path).stat().st_size)
            for path, sha256 in hash_files(out).items()
        }
        by_hash = {file.sha256: out / path for path, file in files.items()}

        def read_list(sha256: str) -> OperatorList:
            return parse_list(read_text(by_hash[sha256]), by_hash[sha256].name)

        pinned = PinnedModel.of(manifest, files, read_list)
        for sha256 in set(pinned.contents.values()):
            objects.take(by_hash[sha256], sha256)
    return BuiltModel(manifest.name, manifest.version, checks, pinned, manifest=manifest)
