"""The child process that runs a package on a text, a picture or a sound, or on a file of arrays."""

from pathlib import Path
from typing import Any

import torch

from packhouse_shared.config.sample_files import Item, Kind
from packhouse_shared.config.samples import match_arrays
from packhouse_shared.errors import InputError
from packhouse_shared.interface import Method
from packhouse_shared.readers.sniffing import package_format
from packhouse_workers.formats import load_runtime
from packhouse_workers.ir.tensors import Tensors, dtype_name, read_arrays, write_arrays
from packhouse_workers.sandbox import progress
from packhouse_workers.tasks import load_task
from packhouse_workers.tasks.protocol import Query
from packhouse_workers.verify.runtime import call, find_method

_FLAGS = {"text": "--text", "image": "--image", "sound": "--audio"}


def answer(
    package: str, assets: str, kind: Kind, content: str, chat: bool, max_tokens: int | None
) -> dict[str, Any]:
    task = load_task(Path(assets))
    assert task
    if kind != task.takes:
        raise InputError(f"this package is for {task.file.task}, which takes {_FLAGS[task.takes]}")
    if (chat or max_tokens) and not task.writes_text:
        raise InputError(f"--chat and --max-tokens don't apply to {task.file.task}")
    item = Item(kind, content, "--text") if kind == "text" else Item(kind, Path(content), Path(content).name)
    runtime = load_runtime(Path(package), package_format(Path(package)).name)
    found = task.answer(runtime, Query(item, chat, max_tokens, lambda piece: progress(piece=piece)))
    return {"answer": found, "warnings": list(dict.fromkeys(task.warnings + runtime.warnings()))}


def run(package: str, inputs: str, out: str, method_name: str | None, steps: bool) -> dict[str, Any]:
    runtime = load_runtime(Path(package), package_format(Path(package)).name)
    method = find_method(runtime, method_name)
    arrays = read_arrays(Path(inputs))
    try:
        names = match_arrays(list(arrays), [port.name for port in method.inputs])
    except InputError as error:
        raise InputError(f"{Path(inputs).name}: {error}") from None
    given = {name: arrays[array] for name, array in names.items()}
    if steps:
        results = [call(runtime, method, step) for step in _steps(given)]
        outputs = {name: torch.stack([result[name] for result in results]) for name in results[0]}
    else:
        outputs = call(runtime, method, _scalars_fitted(method, given))
    write_arrays(Path(out), outputs)
    described = {name: f"{dtype_name(tensor.dtype)}{list(tensor.shape)}" for name, tensor in outputs.items()}
    return {"outputs": described, "warnings": runtime.warnings()}


def _steps(given: Tensors) -> list[Tensors]:
    counts = {len(tensor) if tensor.dim() else 0 for tensor in given.values()}
    if len(counts) != 1 or 0 in counts:
        raise InputError("with --steps, every array needs a first axis of the same length: one entry a step")
    return [{name: tensor[step] for name, tensor in given.items()} for step in range(counts.pop())]


def _scalars_fitted(method: Method, given: Tensors) -> Tensors:
    """Formats disagree on whether a single number has shape [] or [1]."""
    shapes = {port.name: port.shape for port in method.inputs if port.shape in ([], [1])}
    return {
        name: tensor.reshape([1] * len(shapes[name])) if name in shapes and tensor.numel() == 1 else tensor
        for name, tensor in given.items()
    }
