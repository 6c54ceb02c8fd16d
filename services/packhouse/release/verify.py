"""Checks a lock, its provenance and its fetched files, with no network."""

from pathlib import Path

from packhouse.release import provenance
from packhouse.release.fetch import is_right, strays, wrong_files
from packhouse.release.layout import lay_out
from packhouse.release.lockfile import parse, provenance_path
from packhouse.release.pinned import Lock
from packhouse.release.reports import showable
from packhouse.release.rest import Envelope
from packhouse.release.verdict import Finding
from packhouse_shared.errors import RefusedError
from packhouse_shared.rest import Blob
from packhouse_shared.text import read_text

_MOST_SHOWN = 20


def verify_signature(lock: Path, lock_text: str, key: Path, must_be_published: bool) -> list[str]:
    """Gives what the server vouched for."""
    public_key, path = provenance.parse_public_key(read_text(key), str(key)), provenance_path(lock)
    if not path.exists():
        raise RefusedError(f"{lock} has no provenance: {path} is missing. Only a server signs a release")
    envelope = parse(Envelope, read_text(path), path, "provenance")
    predicate = provenance.verify(envelope, public_key, lock_text)
    judged, run = predicate["buildDefinition"]["internalParameters"], predicate["runDetails"]["metadata"]
    if must_be_published and not judged["published"]:
        raise RefusedError(f"release {run['invocationId']} passed its check, but was not published")
    state = "was published" if judged["published"] else "passed"
    lines = [
        f"signed: release {run['invocationId']} {state} at {run['finishedOn']}, for {judged['requested_by']}"
    ]
    lines += [f"waived: {Finding.model_validate(each).title}" for each in judged["waived"]]
    return [showable(line) for line in lines]


def verify_files(lock: Lock, out: Path) -> str:
    def fault(path: str) -> str:
        return f"{'changed' if (out / path).exists() else 'missing'}: {path}"

    def refusal(faults: list[str]) -> RefusedError:
        heading = f"{out} differs from the lock; `packhouse release fetch` restores it"
        return RefusedError(showable("\n".join([heading, *faults[:_MOST_SHOWN]])))

    def read(path: str, file: Blob) -> bytes:
        if not is_right(out / path, file):
            raise refusal([fault(path)])
        return (out / path).read_bytes()

    tree = lay_out(lock, read)
    faults = list(map(fault, wrong_files(tree, out)))
    faults += [f"not in the lock: {path}" for path in strays(tree, out)]
    if faults:
        raise refusal(faults)
    return f"{out}: all {len(tree)} files are as the lock pins them"
