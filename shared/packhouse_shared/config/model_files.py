"""Tells what kind of model a file holds, and whether it is whole, without loading it."""

import json
import zipfile
from pathlib import Path
from typing import Literal

from packhouse_shared.errors import InputError

Kind = Literal["export", "torchscript", "mlpackage"]

MODEL_SUFFIXES = (".pt2", ".pt", ".pth", ".ts", ".ptl", ".torchscript", ".mlpackage")

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_USE_PYTHON = "load it in a function of your own and name that as `python: file.py:function`"


def model_file_kind(path: Path) -> Kind:
    if path.is_dir():
        if (path / "Data/com.apple.CoreML/model.mlmodel").is_file():
            return "mlpackage"
        raise InputError(f"{path.name} is a folder, not a .pt2, a TorchScript file or a whole .mlpackage")
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path.name} is a Git LFS pointer, not the model; run `git lfs pull`")
    if start.startswith(b"\x80"):
        raise InputError(f"{path.name} is a pickle from torch.save; {_USE_PYTHON}")
    if not b"PK\x03\x04".startswith(start[:4]):
        raise InputError(f"{path.name} is neither a torch.export archive nor TorchScript")
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.partition("/")[2] or name for name in archive.namelist()}
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        size = path.stat().st_size
        raise InputError(f"{path.name} is truncated: it ends after {size:,} bytes; copy it again") from None
    if members & {"archive_format", "serialized_exported_program.json"}:
        return "export"
    if "constants.pkl" in members:
        return "torchscript"
    if "data.pkl" in members:
        raise InputError(
            f"{path.name} is a checkpoint from torch.save, without the model's code; {_USE_PYTHON}"
        )
    raise InputError(f"{path.name} is a zip file, but neither a torch.export archive nor TorchScript")


def check_model_folder(folder: Path) -> None:
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder.name} has no config.json, so it is not a Hugging Face model folder")
    weights = sorted(folder.glob("*.safetensors"))
    if not weights:
        raise InputError(
            f"{folder.name} has no .safetensors weights; save them with save_pretrained, or {_USE_PYTHON}"
        )
    missing = [name for name in weight_names(folder) if not (folder / name).is_file()]
    if missing and (folder / _INDEX).is_file() and not (folder / _WEIGHTS).is_file():
        raise InputError(f"{folder.name} lacks {missing[0]}, which its {_INDEX} names")
    for file in weights:
        read_safetensors_shapes(file)


def weight_names(folder: Path) -> list[str]:
    """Shards may be called anything; their index knows."""
    if not (folder / _INDEX).is_file():
        return [_WEIGHTS]
    try:
        shards = sorted(set(json.loads((folder / _INDEX).read_bytes())["weight_map"].values()))
        return [name for name in shards if name.endswith(".safetensors")]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError(f"{_INDEX} is damaged") from None


def read_safetensors_shapes(path: Path) -> list[list[int]]:
    """Refuses a file that isn't whole."""
    size, shapes = path.stat().st_size, []
    with path.open("rb") as file:
        needed = 8 + int.from_bytes(file.read(8), "little")
        if needed > 100_000_000:
            raise InputError(f"{path.name} is not a safetensors file; if it is a Git LFS pointer, pull it")
        if needed <= size:
            try:
                header = json.loads(file.read(needed - 8))
                header.pop("__metadata__", None)
                needed += max((int(entry["data_offsets"][1]) for entry in header.values()), default=0)
                shapes = [list(map(int, entry["shape"])) for entry in header.values()]
            except (ValueError, KeyError, TypeError, AttributeError, IndexError, RecursionError):
                raise InputError(f"{path.name} has a damaged header") from None
    if needed > size:
        raise InputError(f"{path.name} is truncated: it has {size:,} of {needed:,} bytes; copy it again")
    return shapes
