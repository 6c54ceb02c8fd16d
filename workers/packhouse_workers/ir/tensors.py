"""Moves between torch, NumPy and the interface's names for types."""

import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np
import torch

from packhouse_shared.config.samples import array_shapes
from packhouse_shared.errors import InputError, RefusedError
from packhouse_shared.interface import DType

Tensors = dict[str, torch.Tensor]


def dtype_name(dtype: torch.dtype) -> DType:
    name = str(dtype).removeprefix("torch.")
    if name not in get_args(DType):
        raise RefusedError(f"a package can't take or give tensors of type {name}")
    return cast(DType, name)


def torch_dtype(name: DType) -> torch.dtype:
    return cast(torch.dtype, getattr(torch, name))


def is_integral(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex)


def cast_losslessly(name: str, tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Floats may round; an integer that would change is an error."""
    if tensor.is_complex() and not dtype.is_complex:
        raise InputError(f"{name!r} is complex, but {dtype_name(dtype)} is needed")
    result = tensor.to(dtype)
    if is_integral(dtype) and tensor.dtype != dtype:
        changed = result.double() != tensor.double()
        if changed.any():
            raise InputError(
                f"{name!r} holds {tensor[changed][0].item()}, which {dtype_name(dtype)} can't hold"
            )
    return result


def read_arrays(path: Path) -> Tensors:
    array_shapes(path)
    try:
        with np.load(path) as arrays:
            return {name: _from_numpy(arrays[name]) for name in arrays.files}
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path.name} is damaged: {error}") from None


def _from_numpy(array: Any) -> torch.Tensor:
    if array.dtype.kind == "u" and array.dtype.itemsize > 1:
        array = array.astype(np.int64)  # torch has few operators for these
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C", copy=False))


def write_arrays(path: Path, tensors: Mapping[str, torch.Tensor]) -> None:
    # numpy.savez would add a suffix to the path, and can't store an array called "file".
    with zipfile.ZipFile(path, "w") as archive:
        for name, tensor in tensors.items():
            dtype_name(tensor.dtype)
            plain = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, plain.contiguous().numpy(force=True), allow_pickle=False)


def distinct_names(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """The names in order, with a number added to any that is already in use."""
    used = set(taken)
    result = []
    for name in names:
        unique, number = name, 1
        while unique in used:
            unique, number = f"{name}_{number}", number + 1
        used.add(unique)
        result.append(unique)
    return result
