"""How the arrays of a samples file divide into samples. Reads only headers, so it needs no numpy."""

import ast
import struct
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from packhouse_shared.documents import suggestion
from packhouse_shared.errors import InputError
from packhouse_shared.interface import Dimension, admits, format_shape

Shape = tuple[int, ...]
# One sample; samples along an extra first axis; or batches joined along the first axis.
Layout = Literal["single", "stacked", "batched"]


def array_shapes(path: Path) -> dict[str, Shape]:
    try:
        with zipfile.ZipFile(path) as archive:
            shapes = {name.removesuffix(".npy"): _header_shape(archive, name) for name in archive.namelist()}
    except (zipfile.BadZipFile, zlib.error, EOFError, IsADirectoryError, NotImplementedError):
        raise InputError(f"{path.name} is not a whole .npz file; write it with numpy.savez") from None
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    if not shapes:
        raise InputError(f"{path.name} holds no arrays")
    return shapes


def _header_shape(archive: zipfile.ZipFile, name: str) -> Shape:
    place = f"{Path(archive.filename or '').name}: {name.removesuffix('.npy')!r}"
    with archive.open(name) as member:
        try:
            magic, major = struct.unpack("<6sBx", member.read(8))
            length = int.from_bytes(member.read(2 if major == 1 else 4), "little")
            header = ast.literal_eval(member.read(min(length, 10_000)).decode("latin-1"))
            shape, kind = tuple(map(int, header["shape"])), str(header["descr"])[1:2]
        except (struct.error, ValueError, SyntaxError, KeyError, TypeError, RecursionError, MemoryError):
            magic = b""
    if magic != b"\x93NUMPY":
        raise InputError(f"{place} is not a NumPy array")
    if kind not in tuple("biufc"):
        raise InputError(f"{place} holds objects or text, not numbers")
    return shape


def match_arrays(arrays: list[str], inputs: list[str]) -> dict[str, str]:
    """Each input's array, by name or in order as arr_0, arr_1. Inputs without one are left out."""
    positional = {f"arr_{index}": name for index, name in enumerate(inputs)}
    matched: dict[str, str] = {}
    for array in arrays:
        name = array if array in inputs else positional.get(array)
        if name is None:
            raise InputError(f"the array {array!r} is not one of the inputs; {suggestion(array, inputs)}")
        if name in matched:
            raise InputError(f"the arrays {matched[name]!r} and {array!r} are both for the input {name!r}")
        matched[name] = array
    return matched


def divide(name: str, found: Shape, wanted: list[Dimension]) -> tuple[Layout, int]:
    """How an array holds samples of an input, and how many."""

    def fits(sizes: Shape, dimensions: list[Dimension]) -> bool:
        return len(sizes) == len(dimensions) and all(map(admits, dimensions, sizes))

    if fits(found, wanted):
        return "single", 1
    if found and found[0] and fits(found[1:], wanted):
        return "stacked", found[0]
    if found and found[0] and wanted and fits(found[1:], wanted[1:]):
        batch = batch_size(wanted[0])
        if found[0] % batch == 0:
            return "batched", found[0] // batch
    raise InputError(
        f"the samples of {name!r} have shape {list(found)}, which is neither {format_shape(wanted)} "
        "nor several of those along the first axis"
    )


def batch_size(dimension: Dimension) -> int:
    if isinstance(dimension, int | None):
        return dimension or 1
    return min(dimension) if isinstance(dimension, list) else dimension.min


def common_count(counts: Mapping[str, int]) -> int:
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise InputError(f"the inputs have different numbers of samples: {listed}")
    return next(iter(counts.values()))
