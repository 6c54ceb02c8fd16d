"""On a server, fails a source that touches a file which `submit` left behind."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from packhouse_shared.config.left_behind import LeftBehind
from packhouse_shared.errors import InputError


@contextmanager
def watching_stand_ins(base: Path) -> Iterator[None]:
    """The error comes at the end, where the source can't catch it, and replaces what followed from it."""
    listing = LeftBehind.read(base)
    if listing is None:
        yield
        return
    real = Path(os.path.realpath(base))
    files = {str(real / name) for name in listing.files}
    folders = tuple(f"{real / name}/" for name in listing.unlisted)
    touched: list[str] = []
    stat, is_watching = os.stat, True

    def note(path: Any, inside: str = "") -> None:
        if is_watching and isinstance(path, str | bytes | os.PathLike):
            name = os.path.realpath(os.fsdecode(path))
            if name in files or (name + inside).startswith(folders):
                touched.append(name)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "os.listdir", "os.scandir"):
            note(arguments[0], "/")

    def noting_stat(path: Any, **options: Any) -> os.stat_result:
        note(path)
        return stat(path, **options)

    sys.addaudithook(audit)
    try:
        with patch.object(os, "stat", noting_stat):
            yield
    finally:
        is_watching = False
        touched += sorted(name for name in files if stat(name).st_atime)
        if touched:
            names = [os.path.relpath(name, real / listing.folder) for name in dict.fromkeys(touched)]
            raise InputError(
                f"source.files: the source uses {', '.join(names[:5])}, which wasn't uploaded; "
                "name it, or its folder, in `source.files`"
            ) from None
