"""Settings of the commands that talk to a server."""

from pydantic import Field, SecretStr

from packhouse_shared.settings.base import Settings

DEFAULT_PORT = 8400


class ClientSettings(Settings):
    server: str = f"http://127.0.0.1:{DEFAULT_PORT}"
    token: SecretStr | None = None
    # How long to keep trying a server that answered before and has gone quiet.
    reconnect_seconds: float = Field(default=300, ge=0, allow_inf_nan=False)
