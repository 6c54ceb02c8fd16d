"""How a server without tokens tells its owner from the machine's other users: by a private file."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def token_file(address: str, port: int) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return state / "packhouse" / f"{address}-{port}.token"


@contextmanager
def published(file: Path) -> Iterator[str]:
    """A new one for each run, so that a file left by a crash opens nothing."""
    secret = f"ph_owner_{secrets.token_urlsafe(32)}"
    file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    file.unlink(missing_ok=True)
    file.touch(0o600, exist_ok=False)
    file.write_text(secret)
    try:
        yield secret
    finally:
        file.unlink(missing_ok=True)


def find(host: str, port: int) -> tuple[str, str] | None:
    """The server's address and its token. `localhost` is two addresses, and anyone may hold the other."""
    for address in ("127.0.0.1", "::1") if host == "localhost" else (host,):
        with suppress(OSError):
            return address, token_file(address, port).read_text()
    return None
