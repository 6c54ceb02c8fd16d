"""The ids of records: 24 hexadecimal digits."""

import hashlib
import secrets
import time


def new_id() -> str:
    """These sort by time."""
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(5)}"


def keyed_id(project: str, idempotency_key: str | None) -> str:
    """The same for a request that is repeated."""
    return hashlib.sha256(f"{project} {idempotency_key or secrets.token_hex()}".encode()).hexdigest()[:24]
