"""What each result depends on. The stage cache and a server's records both reuse results by these keys."""

import hashlib
import os
import platform
from functools import cache
from importlib.metadata import version

import packhouse_shared
import packhouse_workers
from packhouse_shared.config import BuildConfig, Target
from packhouse_shared.config.schemes import AUTO
from packhouse_shared.formats import FORMATS
from packhouse_shared.hashing import fingerprint
from packhouse_shared.installs import installed_formats

_TOOLS = ("packhouse", "torch", "transformers", "numpy")
_NOT_CAPTURED = {"name", "version", "metadata", "targets", "gates", "benchmarks"}


@cache
def tool_versions() -> dict[str, str]:
    tools = [*_TOOLS, *(tool for name in installed_formats() for tool in FORMATS[name].tools)]
    return {"python": platform.python_version()} | {tool: version(tool) for tool in tools}


@cache
def _own_files() -> str:
    """The code and data that build. A checkout changes without its version doing so."""
    digest = hashlib.sha256()
    for package in (packhouse_shared, packhouse_workers):
        for folder, inner, names in os.walk(package.__path__[0]):
            inner[:] = sorted(set(inner) - {"__pycache__"})
            for name in sorted(names):
                with open(os.path.join(folder, name), "rb") as file:
                    digest.update(name.encode() + file.read())
    return digest.hexdigest()


def key(*inputs: object) -> str:
    return fingerprint(tool_versions(), _own_files(), platform.system(), platform.machine(), *inputs)


def capture_key(config: BuildConfig, content: object) -> str | None:
    """`content` hashes the files that it names. Code has no key, as nothing tells what it will read."""
    if config.source.python:
        return None
    return key("capture", config.model_dump(mode="json", exclude=_NOT_CAPTURED), content)


def conversion_key(config: BuildConfig, target: Target, capture_digest: str, is_second: bool = False) -> str:
    """The gates count only where they guide the conversion."""
    uses_gates = is_second or target.compression == AUTO
    return key(
        "convert",
        capture_digest,
        is_second,
        config.model_dump(mode="json", include={"name", "version", "metadata", "labels"}),
        target.model_dump(mode="json", exclude={"name", "gates"}),
        config.gates_for(target).model_dump(mode="json") if uses_gates else None,
    )


def result_key(config: BuildConfig, target: Target, capture_digest: str) -> str:
    """Of all that a target gives: its package, in its folder, with the verdict."""
    return key("result", target.name, conversion_key(config, target, capture_digest, is_second=True))
