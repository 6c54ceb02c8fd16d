"""Writes lists as sorted, stable YAML, and leaves a file alone when it would not change."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from packhouse_shared.errors import InputError
from packhouse_shared.operators.lists import FLAG_KEYS, OperatorList
from packhouse_shared.publishing import Folder


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: Any) -> bool:
        return True


def to_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, default_flow_style=False, width=100_000, allow_unicode=True)


def list_data(selection: OperatorList) -> dict[str, Any]:
    kernels = {
        runtime: {name: sorted(each) for name, each in listed.items()}
        for runtime, listed in selection.kernels.items()
    }
    # PyTorch's tools don't know this key, and are given no list that has it.
    return ({"kernels": kernels} if kernels else {}) | {
        "build_features": sorted(selection.build_features),
        "custom_classes": sorted(selection.custom_classes),
        "et_kernel_metadata": {name: sorted(keys) for name, keys in selection.et_kernel_metadata.items()},
        "include_all_non_op_selectives": selection.include_all_non_op_selectives,
        "include_all_operators": selection.include_all_operators,
        "kernel_metadata": {tag: sorted(dtypes) for tag, dtypes in selection.kernel_metadata.items()},
        "operators": {
            name: {key: bool(flags & bit) for key, bit in FLAG_KEYS.items()}
            for name, flags in selection.operators.items()
        },
    }


def list_text(selection: OperatorList) -> str:
    return to_yaml(list_data(selection))


def write_if_changed(path: Path, text: str) -> bool:
    """Build systems go by modification time, so an equal file must not be touched."""
    data = text.encode()
    if path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
        return False
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(data)
        partial.replace(path)
    except (FileExistsError, NotADirectoryError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"{path} can't be written: {str(error.strerror).lower()}") from None
    finally:
        with suppress(OSError):
            partial.unlink()
    return True


def is_as_written(path: Path) -> bool:
    """Whether it is a list exactly as `to_yaml` lays one out, which nobody types."""
    try:
        text = path.read_text(encoding="utf-8")
        data = yaml.load(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        return data.keys() >= list_data(OperatorList()).keys() and to_yaml(data) == text
    except (OSError, ValueError, AttributeError, RecursionError, yaml.YAMLError):
        return False


def write_files(folder: Folder, files: Mapping[str, str], ours: Collection[str]) -> dict[str, bool]:
    """All or none. Says of each file whether it changed."""
    changed = folder.publish({name: text.encode() for name, text in files.items()}, ours)
    return {name: name in changed for name in files}
