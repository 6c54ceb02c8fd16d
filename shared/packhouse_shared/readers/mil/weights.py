"""Core ML's weight files: a 64-byte header, then for each tensor a 64-byte record that points to its data."""

import struct
from pathlib import Path, PurePosixPath

from packhouse_shared.errors import InputError
from packhouse_shared.readers.mil.program import Blob, TensorType

_RECORD = struct.Struct("<IIQQ")
_RECORD_BYTES = 64
_SENTINEL = 0xDEADBEEF
_DTYPES = {
    1: "fp16", 2: "fp32", 3: "uint8", 4: "int8", 5: "bf16", 6: "int16", 7: "uint16", 8: "int4", 9: "uint1",
    10: "uint2", 11: "uint4", 12: "uint3", 13: "uint6", 14: "int32", 15: "uint32",
    16: "fp8e4m3fn", 17: "fp8e5m2",
}  # fmt: skip


class Weights:
    """The weight files in a model's folder. A model can't name a file outside it."""

    def __init__(self, folder: Path, shown: str) -> None:
        self._folder = folder
        self._shown = shown
        self._paths: dict[str, Path] = {}

    def has(self, blob: Blob) -> bool:
        try:
            return self._path(blob).is_file()
        except OSError:
            return False

    def check(self, blob: Blob, type_: TensorType) -> None:
        self._fetch(blob, type_, 0)

    def read(self, blob: Blob, type_: TensorType) -> bytearray:
        return self._fetch(blob, type_, type_.nbytes)

    def _path(self, blob: Blob) -> Path:
        if blob.file not in self._paths:
            relative = PurePosixPath(blob.file.removeprefix("@model_path/"))
            if relative.is_absolute() or ".." in relative.parts or "\0" in blob.file:
                raise InputError(
                    f"{self._shown}: the weight file {blob.file!r} is outside the model's folder"
                )
            self._paths[blob.file] = self._folder / relative
        return self._paths[blob.file]

    def _fetch(self, blob: Blob, type_: TensorType, wanted: int) -> bytearray:
        place = f"{self._shown}: {blob.file.removeprefix('@model_path/')}"
        if not self.has(blob):
            raise InputError(f"{place} is missing, and the model's weights are in it")
        with self._path(blob).open("rb") as file:
            if file.read(23) == b"version https://git-lfs":
                raise InputError(f"{place} is a Git LFS pointer, not the weights; run `git lfs pull`")
            end = file.seek(0, 2)
            if not 0 <= blob.offset <= end - _RECORD_BYTES:
                raise InputError(f"{place} is truncated: its {end:,} bytes lack a weight at {blob.offset:,}")
            file.seek(blob.offset)
            sentinel, code, size, start = _RECORD.unpack(file.read(_RECORD.size))
            if sentinel != _SENTINEL:
                raise InputError(f"{place} is damaged: no weight starts at byte {blob.offset:,}")
            if (_DTYPES.get(code), size) != (type_.dtype, type_.nbytes):
                raise InputError(
                    f"{place} is damaged or belongs to another model: the weight at byte {blob.offset:,} is "
                    f"{size:,} bytes of {_DTYPES.get(code, 'no known type')}, but the program has {type_}"
                )
            if start + size > end:
                raise InputError(f"{place} is truncated: it has {end:,} bytes and needs {start + size:,}")
            data = bytearray(wanted)
            file.seek(start)
            file.readinto(data)
            return data
