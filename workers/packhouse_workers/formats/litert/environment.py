"""The converter's own environment. Run this module to install it.

Through xdsl, which a conversion never imports, the converter asks for an old typing_extensions. That would
hold back pydantic and all that uses it. So pip resolves it in an environment that sees ours, and a converting
child looks there for what ours lacks.
"""

import site
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution, version
from pathlib import Path

from packhouse_shared.errors import RefusedError

_LOCK = Path(__file__).with_name("converter.lock")


def _ours() -> Path:
    return Path(str(distribution("ai-edge-litert").locate_file("")))


def _folder() -> Path:
    return _ours() / "packhouse-litert"


def _packages() -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(_folder())}))


def is_installed() -> bool:
    copy = _folder() / _LOCK.name
    return copy.exists() and copy.read_bytes() == _LOCK.read_bytes()


def activate() -> None:
    if not is_installed():
        raise RefusedError(f"LiteRT's converter is not installed. Run: python -m {__name__}")
    site.addsitedir(str(_packages()))


def install() -> None:
    venv.create(_folder(), clear=True, symlinks=True)
    (_packages() / "outer.pth").write_text(f"{_ours()}\n")
    pip = [sys.executable, "-m", "pip", "--python", str(_folder() / "bin" / "python"), "install", "--quiet"]
    subprocess.run([*pip, "--no-warn-conflicts", "-r", str(_LOCK), f"torch=={version('torch')}"], check=True)
    (_folder() / _LOCK.name).write_bytes(_LOCK.read_bytes())


if __name__ == "__main__" and not is_installed():
    install()
