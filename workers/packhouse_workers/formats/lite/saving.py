"""Saves a frozen module as mobile bytecode of a chosen version."""

import io
from collections.abc import Iterator
from typing import Any

import torch
from torch.jit.mobile import _backport_for_mobile_to_buffer

from packhouse_shared.errors import Cause, RefusedError

NATIVE_BYTECODE = 8
_FLATBUFFER_BYTECODE = 9


def nodes(block: Any) -> Iterator[Any]:
    """Those inside branches and loops too."""
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from nodes(inner)


def constants_to_attributes(module: Any, methods: list[str]) -> None:
    """PyTorch's backport writes an attribute once, but a constant twice, and names it by its address."""
    count = 0
    for method in methods:
        graph = module._c._get_method(method).graph
        for node in [node for node in nodes(graph) if node.kind() == "prim::Constant"]:
            value = node.output().toIValue()
            if not isinstance(value, torch.Tensor | torch.ScriptObject):
                continue
            name, count = f"packhouse_constant_{count}", count + 1
            kind = torch.TensorType.get() if isinstance(value, torch.Tensor) else node.output().type()
            module._c._register_attribute(name, kind, value)
            read = graph.create("prim::GetAttr", [next(graph.inputs())]).s_("name", name).insertBefore(node)
            node.output().replaceAllUsesWith(read.output().setType(kind))
            node.destroy()


def serialize(module: Any, version: int, extra_files: dict[str, str]) -> bytes:
    try:
        data: bytes = module._save_to_buffer_for_lite_interpreter(
            _extra_files=extra_files, _use_flatbuffer=version == _FLATBUFFER_BYTECODE
        )
        if version < NATIVE_BYTECODE:
            data = _backport_for_mobile_to_buffer(io.BytesIO(data), version)
    except RuntimeError as error:
        raise refusal(f"the model can't be saved as bytecode {version}", error) from None
    if not data:
        raise RefusedError(f"PyTorch can't backport this model to bytecode {version}; choose a later version")
    return data


def refusal(message: str, error: Exception) -> RefusedError:
    return RefusedError(message, [Cause(str(error).strip().split("\n")[0][:500])])
