"""What a child is asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Errand:
    function: str
    """`module:function`, called as `function(**arguments)`. Its arguments and result are JSON."""
    arguments: dict[str, Any]
    write: Path
    """Its working folder, and the only one that a confined child can write."""
    read: Sequence[Path] = ()
    preload: Sequence[str] = ()
    """Trusted modules that the warm parent imports, outside the sandbox, before it forks."""
    then_import: Sequence[str] = ()
    """Those that later errands need. It imports them while this child runs."""


@dataclass(frozen=True)
class Order:
    """An errand as the child receives it."""

    function: str
    arguments: dict[str, Any]
    write: str
    read: list[str]
    preload: list[str]
    then_import: list[str]
    scratch: str
    max_file_bytes: int
    confined: bool
    isolated: bool
