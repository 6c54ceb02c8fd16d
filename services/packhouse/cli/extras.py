"""Tells users which extra a command needs."""

from packhouse_shared import installs
from packhouse_shared.installs import install_line, missing_modules

__all__ = ["install_line", "missing_modules", "require"]


def require(extra: str, command: str) -> None:
    installs.require(extra, f"`packhouse {command}`")
