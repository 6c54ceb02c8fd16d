"""Tells a package's format by its content."""

from pathlib import Path, PurePosixPath
from typing import Literal

from packhouse_shared.errors import InputError, unreadable

Format = Literal["coreml", "executorch", "lite"]

COREML_SUFFIXES = (".mlpackage", ".mlmodelc", ".mlmodel", ".mil")
_SUFFIXES: dict[str, Format] = {".pte": "executorch", ".bpte": "executorch", ".ptl": "lite"}
_FLATBUFFERS: dict[bytes, Format] = {
    b"ET": "executorch",
    b"BP": "executorch",
    b"FT": "executorch",
    b"PT": "lite",
}
# What a zip archive that has no mobile bytecode is, by the first of these that it holds.
_SOURCES = {
    "archive_format": "a torch.export archive",
    "serialized_exported_program.json": "a torch.export archive",
    "constants.pkl": "TorchScript without mobile bytecode",
    "data.pkl": "a checkpoint from torch.save",
}


def sniff(path: Path) -> Format | None:
    """The name decides only whose reader explains an unknown file."""
    if path.is_dir():
        return "coreml"
    if path.exists() and not path.is_file():
        return None  # What is read from a pipe is gone.
    try:
        with path.open("rb") as file:
            start = file.read(8)
    except OSError as error:
        raise unreadable(path, error) from None
    if start.startswith(b"PK\x03\x04"):
        return _zipped_format(path)
    # A FlatBuffer starts with a small offset, so unlike text it has zeros there.
    if start[2:4] == b"\0\0" and start[4:6] in _FLATBUFFERS:
        return _FLATBUFFERS[start[4:6]]
    suffix = path.suffix.lower()
    if suffix in COREML_SUFFIXES or (suffix in _SUFFIXES and b"progr" in start):
        return "coreml"
    return _SUFFIXES.get(suffix)


def _zipped_format(path: Path) -> Format:
    # Imported here, as start-up is most of the time that listing a .pte takes.
    from packhouse_shared import archives

    names = {PurePosixPath(name).name for name in archives.names(path)}
    if "bytecode.pkl" in names:
        return "lite"
    for name, what in _SOURCES.items():
        if name in names:
            raise InputError(
                f"{path} is {what}, not a mobile package; `packhouse build` makes one from a model"
            )
    return "coreml"
