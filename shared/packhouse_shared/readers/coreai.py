"""Reads an .aimodel. Its program is MLIR bytecode in Apple's own encoding, which only their package reads."""

import re
from collections import Counter
from pathlib import Path

from packhouse_shared.errors import InputError
from packhouse_shared.hashing import hash_file
from packhouse_shared.installs import require
from packhouse_shared.readers.graphs import SavedGraphs, SavedMethod, SavedTensor

_ARRAY = re.compile(r"NDArray \((\w+),? ?(.*)\)")


def read(path: Path) -> SavedGraphs:
    require("coreai", "reading an .aimodel")
    from coreai.authoring import AIModelAsset

    if not path.is_dir():
        raise InputError(f"{path}: an .aimodel is a folder; unpack it first")
    program, noted = path / "main.mlirb", path / "main.hash"
    # Apple's reader takes a program that is cut short for an empty one.
    if program.is_file() and noted.is_file() and hash_file(program) != noted.read_bytes().hex():
        raise InputError(f"{path}: damaged Core AI model: main.mlirb doesn't have the hash in main.hash")
    try:
        asset = AIModelAsset.load(path)
        summary = asset.summary(include_statistics=True)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{path}: damaged Core AI model: {error}") from None
    if summary is None:
        raise InputError(f"{path}: it holds no program, only what was compiled from one")
    system = summary._compatibility_version
    saved = SavedGraphs(
        calls=Counter({name: count for name, count in summary.operation_distribution if name != "constant"}),
        metadata={key: str(each) for key, each in asset.metadata.creator_defined_metadata.items()},
        min_os=f"ios{system.partition('.')[0]}" if system else None,
    )
    saved.about = {"min_os": saved.min_os or ""}
    for name in summary.function_names:
        inputs, outputs = summary.function_inputs(name), summary.function_outputs(name)
        saved.methods.append(SavedMethod(name, [*map(_tensor, inputs)], [*map(_tensor, outputs)]))
    for dtype, count in summary.storage_types:
        bits = re.search(r"\d+", dtype)
        saved.weight_bytes[dtype.lower()] += count * (int(bits[0]) if bits else 8) // 8
    return saved


def _tensor(described: tuple[str, str]) -> SavedTensor:
    name, kind = described
    if found := _ARRAY.fullmatch(kind):
        sizes = re.findall(r"\d+|\?", found[2])
        return SavedTensor(name, found[1].lower(), [None if size == "?" else int(size) for size in sizes])
    return SavedTensor(name, kind, [])
