"""Tells users which extra a command needs."""

from importlib.util import find_spec
from typing import Literal

from packhouse_shared.errors import MachineError

Extra = Literal["server", "worker"]

_MODULES: dict[Extra, tuple[str, ...]] = {
    "server": ("fastapi", "uvicorn", "sqlalchemy", "alembic", "structlog"),
    "worker": ("torch", "coremltools", "executorch", "transformers", "numpy", "psutil"),
}


def missing_modules(extra: Extra) -> list[str]:
    return [module for module in _MODULES[extra] if find_spec(module) is None]


def install_line(extra: Extra) -> str:
    """The pip command that adds `extra`, from wherever this copy was installed."""
    import json
    import shlex
    from importlib.metadata import distribution

    origin = json.loads(distribution("packhouse").read_text("direct_url.json") or "{}")
    if "url" not in origin:
        return f"pip install {shlex.quote(f'.[{extra}]')}  # in the packhouse checkout"
    vcs = origin.get("vcs_info")
    url = origin["url"]
    if vcs:
        # The pip that comes with Python 3.11 refuses a repository's address that has no host.
        url = f"{vcs['vcs']}+{url.replace('file:///', 'file://localhost/')}@{vcs['commit_id']}"
    return f"pip install {shlex.quote(f'packhouse[{extra}] @ {url}')}"


def require(extra: Extra, command: str) -> None:
    if missing_modules(extra):
        raise MachineError(f"`packhouse {command}` needs the {extra} extra. Run: {install_line(extra)}")
