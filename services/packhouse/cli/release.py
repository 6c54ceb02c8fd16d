"""`packhouse release`: the pipeline's one step, and the files to build the app with."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from packhouse.cli import clients, extras
from packhouse.cli.options import Id, Json, Limit, Publish, ReleasePath, Server
from packhouse.cli.output import print_row, say
from packhouse.cli.paths import require_folder
from packhouse_shared.errors import InputError, MachineError, PackhouseError

if TYPE_CHECKING:
    from packhouse.cli.progress import Progress
    from packhouse.release.file import LoadedRelease
    from packhouse.release.lockfile import Outcome
    from packhouse.release.pinned import Lock
    from packhouse.release.remote import Report
    from packhouse_shared.events import Event
    from packhouse_shared.rest import Blob

group = typer.Typer(
    name="release", help="Gate an app's release on its models, and fetch what passed.", no_args_is_help=True
)

LockPath = Annotated[Path, typer.Argument(help="The lock that `release check` wrote.")]
_LOCK = Path("packhouse.lock")


def _named(server: str | None) -> str | None:
    return server or os.environ.get("PACKHOUSE_SERVER", "").strip() or None


@group.command()
def check(
    file: ReleasePath = Path("release.yaml"),
    server: Annotated[
        str | None, typer.Option(help="By default PACKHOUSE_SERVER. With neither, models are built here.")
    ] = None,
    junit: Annotated[Path | None, typer.Option(help="Write a JUnit report.")] = None,
    markdown: Annotated[Path | None, typer.Option(help="Write a report for a pull request.")] = None,
    as_json: Json = False,
    lock: Annotated[Path | None, typer.Option(help="By default packhouse.lock, beside the file.")] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="If it passes, also fetch into this folder.")
    ] = None,
    publish: Publish = False,
) -> None:
    """Say whether these models may ship in this app. If they may, pin them in the lock."""
    from packhouse.release import reports
    from packhouse.release.fetch import require_free
    from packhouse.release.file import load_release
    from packhouse.release.lockfile import require_place
    from packhouse_shared.operators.writing import write_if_changed

    lock = lock or file.parent / _LOCK
    try:
        release = load_release(file)
        require_place(lock, release.policy.app)
        if out:
            require_folder(out)
            require_free(out, release.policy.app)
        outcome = _check(release, lock, _named(server), publish)
    except PackhouseError as error:
        if junit:
            write_if_changed(junit, reports.junit_error(str(error)))
        if markdown:
            write_if_changed(markdown, reports.markdown_error(str(error)))
        raise
    verdict = outcome.verdict
    print(verdict.model_dump_json(indent=2) if as_json else reports.terminal(verdict))
    for path, render in ((junit, reports.junit), (markdown, reports.markdown)):
        if path:
            write_if_changed(path, render(verdict))
    _tell_github(release, outcome, file)
    outcome.save(lock)
    if outcome.error:
        raise outcome.error
    if not verdict.passed:
        raise typer.Exit(1)
    if out:
        _fetch(lock, out, server)


def _check(release: "LoadedRelease", lock: Path, server: str | None, publish: bool) -> "Outcome":
    if server:
        from packhouse.release.remote import check_remotely

        with clients.releases(server) as client, _progress() as report:
            return check_remotely(release, client, publish, report, say)
    from packhouse.release.local import check_locally, require_configs

    if publish:
        raise InputError("--publish needs a server's registry; give --server or set PACKHOUSE_SERVER")
    require_configs(release)
    if extras.missing_modules("worker"):
        raise MachineError(
            "with no server, models are built here. Give --server or set PACKHOUSE_SERVER, "
            f"or else run: {extras.install_line('worker')}"
        )
    from packhouse import local

    with _progress() as report, local.session() as context:
        return check_locally(
            release,
            lock,
            lambda each, out: local.build(
                each, out, replace(context, report=partial(report, each.config.name))
            ),
        )


@contextmanager
def _progress() -> Iterator["Report"]:
    """The display is set up only once there is something to show."""
    with ExitStack() as stack:
        displays: list[Progress] = []

        def report(model: str, event: "Event") -> None:
            if not displays:
                from packhouse.cli.progress import Progress

                displays.append(stack.enter_context(Progress()))
            displays[0].show(event.model_copy(update={"target": f"{model} {event.target or ''}".strip()}))

        yield report


def _tell_github(release: "LoadedRelease", outcome: "Outcome", file: Path) -> None:
    from packhouse.release import reports

    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(summary, "a", encoding="utf-8") as page:
            page.write(reports.markdown(outcome.verdict))
    if os.environ.get("GITHUB_ACTIONS") == "true":
        known = release.document.lines
        lines = {name: known.get(("models", index), 1) for index, name in enumerate(release.names)}
        path = os.path.relpath(file, os.environ.get("GITHUB_WORKSPACE") or None)
        for annotation in reports.annotations(outcome.verdict, path, lines):
            say(annotation)


@group.command()
def fetch(
    lock: LockPath = _LOCK,
    out: Annotated[
        Path, typer.Option("--out", "-o", help="It gets a Swift package in ios/ and a module in android/.")
    ] = Path("bundled-models"),
    server: Server = None,
) -> None:
    """Restore exactly what the lock pins. Files that are already right are left alone."""
    _fetch(lock, out, server)


def _fetch(lock: Path, out: Path, server: str | None) -> None:
    import shutil

    from packhouse.release.fetch import fetch
    from packhouse.release.lockfile import read_lock
    from packhouse.release.objects import Objects

    pinned = read_lock(lock)[0]
    require_folder(out)
    objects = Objects()
    with clients.releases(server) as client:

        def source(file: "Blob", copy: Path) -> None:
            if _from_server(pinned):
                client.resume(file, copy)
            elif objects.path(file.sha256).is_file():
                shutil.copyfile(objects.path(file.sha256), copy)
            else:
                raise InputError(
                    f"{lock} was made with no server, and this machine's cache lacks its files; "
                    "run `packhouse release check` here"
                )

        done = fetch(pinned, out, source)
    say(f"{out}: {done.written} files written, {done.unchanged} already right, {done.removed} removed")


def _from_server(lock: "Lock") -> bool:
    return all(model.build_id for model in lock.models)


@group.command()
def verify(
    lock: LockPath = _LOCK,
    key: Annotated[Path | None, typer.Option(help="The server's public key, from `release key`.")] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Also check the files that were fetched here.")
    ] = None,
    published: Annotated[bool, typer.Option("--published", help="Accept only a published release.")] = False,
    unsigned: Annotated[bool, typer.Option("--unsigned", help="Check only the files in --out.")] = False,
) -> None:
    """Check, with no network, that the server signed this lock and that the fetched files are its files."""
    from packhouse.release.lockfile import read_lock
    from packhouse.release.verify import verify_files, verify_signature

    if unsigned and (key or published or not out):
        raise InputError("--unsigned checks only files: give it --out, and neither --key nor --published")
    if not (unsigned or key):
        raise InputError(
            "give --key FILE, as `packhouse release key` prints it; or --unsigned to check only files"
        )
    pinned, text = read_lock(lock)
    lines = verify_signature(lock, text, key, published) if key else []
    if out:
        lines.append(verify_files(pinned, out))
    print("\n".join(lines))


@group.command("key")
def print_key(server: Server = None) -> None:
    """Print the public key that the server signs releases with. Commit it, and verify with that copy."""
    with clients.releases(server) as client:
        print(client.public_key().pem, end="")


@group.command("list")
def list_releases(
    app: Annotated[str | None, typer.Option(help="Only those of this app.")] = None,
    limit: Limit = 20,
    server: Server = None,
) -> None:
    """A server's release checks, newest first."""
    from packhouse.release.rest import ReleaseSummary
    from packhouse_shared.rest import Page

    with clients.releases(server) as client:
        for each in islice(client.pages(Page[ReleaseSummary], "/v1/releases", app=app), limit):
            status = "published" if each.published else each.status
            print_row(each.id, each.created_at, f"{status:9}", each.app)


@group.command("wait")
def wait_for_release(
    release_id: Id,
    lock: Annotated[Path, typer.Option(help="Where to write the lock.")] = _LOCK,
    server: Server = None,
) -> None:
    """Print the verdict of a check that was started elsewhere, and write its lock if it passed."""
    from packhouse.release import reports
    from packhouse.release.remote import outcome_of

    with clients.releases(server) as client:
        outcome = outcome_of(client.wait_for_release(client.release(release_id), say))
    print(reports.terminal(outcome.verdict))
    outcome.save(lock)
    raise typer.Exit(int(not outcome.verdict.passed))
