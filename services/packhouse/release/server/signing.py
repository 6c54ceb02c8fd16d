"""The server's signing key, and what it signs about a release that passed."""

from datetime import UTC, datetime
from functools import lru_cache

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from packhouse.records import releases
from packhouse.release import provenance
from packhouse.release.pinned import Lock
from packhouse.release.rest import Envelope, ReleaseRequest
from packhouse.release.verdict import Verdict
from packhouse_shared.records.database import Database, Record
from packhouse_shared.settings.service import ServiceSettings


@lru_cache(maxsize=1)
def _stored_seed(database: Database) -> bytes:
    with database.write() as connection:
        return releases.signing_seed(connection)


def signing_key(settings: ServiceSettings, database: Database) -> Ed25519PrivateKey:
    given = settings.signing_key
    return Ed25519PrivateKey.from_private_bytes(
        bytes.fromhex(given.get_secret_value()) if given else _stored_seed(database)
    )


def _moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def attest(
    release: Record, request: ReleaseRequest, lock: Lock, verdict: Verdict, key: Ed25519PrivateKey
) -> Envelope:
    no_lists = {"__all__": {"operators"}}
    parameters = request.model_dump(
        mode="json", exclude_defaults=True, exclude={"candidate": no_lists, "shipped": no_lists}
    )
    judged = {
        "published": request.publish,
        "requested_by": release.created_by,
        "project": release.project,
        "result": verdict.headline,
        "waived": [each.model_dump() for each in verdict.findings if each.outcome == "waived"],
        "kept": [each.model_dump() for each in verdict.kept],
    }
    run = {
        "invocationId": release.id,
        "startedOn": _moment(release.created_at),
        "finishedOn": _moment(release.now),
    }
    public = provenance.describe_key(key.public_key())
    return provenance.sign(provenance.statement(lock, parameters, judged, run, public), key)
