"""Describes a package of any format, which it tells by content."""

import zipfile
from pathlib import Path, PurePosixPath

from packhouse_shared import archives
from packhouse_shared.errors import InputError
from packhouse_shared.readers.description import Description

_FLATBUFFERS = {b"ET": "executorch", b"BP": "executorch", b"FT": "executorch", b"PT": "lite"}
_SUFFIXES = {".pte": "executorch", ".bpte": "executorch", ".ptl": "lite"}
_SOURCES = ("archive_format", "serialized_exported_program.json", "data.pkl")


def describe(path: Path) -> Description:
    match package_format(path):
        case "executorch":
            from packhouse_shared.readers.pte import describe_pte

            return describe_pte(path)
        case "lite":
            from packhouse_shared.readers.ptl import describe_ptl

            return describe_ptl(path)
    from packhouse_shared.readers.mil.containers import read_any_model
    from packhouse_shared.readers.mil.report.description import describe_coreml

    return describe_coreml(read_any_model(path))


def package_format(path: Path) -> str:
    """`coreml`, `executorch` or `lite`. The name decides only whose reader explains an unknown file."""
    if not path.is_file():
        return "coreml"
    try:
        with path.open("rb") as file:
            start = file.read(8)
    except OSError as error:
        raise InputError(f"{path}: {(error.strerror or str(error)).lower()}") from None
    if start.startswith(b"PK\x03\x04"):
        return _zipped_format(path)
    # A FlatBuffer starts with a small offset, so unlike text it has zeros there.
    if start[2:4] == b"\0\0" and start[4:6] in _FLATBUFFERS:
        return _FLATBUFFERS[start[4:6]]
    return _SUFFIXES.get(path.suffix.lower(), "coreml") if b"progr" not in start else "coreml"


def _zipped_format(path: Path) -> str:
    archives.check_expansion(path)
    with zipfile.ZipFile(path) as archive:
        names = {PurePosixPath(name).name for name in archive.namelist()}
    if "bytecode.pkl" in names:
        return "lite"
    if names.intersection(_SOURCES):
        raise InputError(
            f"{path} is a PyTorch model, not a mobile package; `packhouse build` makes one from it"
        )
    return "coreml"
