"""Says whether an extra is installed, and how to add it."""

from importlib.util import find_spec

from packhouse_shared.errors import MachineError, PackhouseError
from packhouse_shared.formats import FORMATS

_MODULES = {
    "server": ("fastapi", "uvicorn", "sqlalchemy", "alembic", "structlog"),
    "worker": ("torch", "coremltools", "executorch", "transformers", "numpy", "psutil"),
    **{row.extra: row.modules for row in FORMATS.values() if row.modules},
}


def missing_modules(extra: str) -> list[str]:
    return [module for module in _MODULES[extra] if find_spec(module) is None]


def installed_formats() -> list[str]:
    return [name for name, row in FORMATS.items() if not missing_modules(row.extra)]


def install_line(extra: str) -> str:
    """The commands that add `extra`, from wherever this copy was installed."""
    import json
    import shlex
    from importlib.metadata import distribution

    then = "".join(f" && {row.setup}" for row in FORMATS.values() if row.extra == extra and row.setup)
    origin = json.loads(distribution("packhouse").read_text("direct_url.json") or "{}")
    if "url" not in origin:
        return f"pip install {shlex.quote(f'.[{extra}]')}{then}  # in the packhouse checkout"
    vcs = origin.get("vcs_info")
    url = origin["url"]
    if vcs:
        # The pip that comes with Python 3.11 refuses a repository's address that has no host.
        url = f"{vcs['vcs']}+{url.replace('file:///', 'file://localhost/')}@{vcs['commit_id']}"
    return f"pip install {shlex.quote(f'packhouse[{extra}] @ {url}')}{then}"


def require(extra: str, purpose: str, kind: type[PackhouseError] = MachineError) -> None:
    if missing_modules(extra):
        raise kind(f"{purpose} needs the {extra} extra. Run: {install_line(extra)}")


def require_format(name: str, kind: type[PackhouseError] = MachineError) -> None:
    require(FORMATS[name].extra, f"the format {name}", kind)
