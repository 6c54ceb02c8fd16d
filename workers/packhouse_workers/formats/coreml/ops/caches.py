"""A language model's cache, as one state that holds every layer."""

from typing import Any

import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Var
from torch import Tensor
from torch.fx import Node

from packhouse_workers.formats.coreml.ops.registry import lowers
from packhouse_workers.formats.coreml.site import Site
from packhouse_workers.ir.attention import check_positions, define
from packhouse_workers.ir.nodes import value


def _write_layer(cache: Tensor, new: Tensor, layer: int, start: int) -> Tensor:
    written, (_, heads, tokens, width) = cache.clone(), new.shape
    written[layer, :heads, start : start + tokens, :width] = new[0]
    return written


write_layer = define(
    "write_layer(Tensor cache, Tensor new, int layer, SymInt start) -> Tensor",
    _write_layer,
    lambda cache, *_: cache.new_empty(cache.shape),
)
read_layer = define(
    "read_layer(Tensor cache, int layer, int heads, SymInt tokens, int width) -> Tensor",
    lambda cache, layer, heads, tokens, width: cache[None, layer, :heads, :tokens, :width].clone(),
    lambda cache, _, *sizes: cache.new_empty(1, *sizes),
)


@lowers(write_layer)
def write(at: Site, cache: Node, new: Node, layer: int, start: Any) -> Var:
    """Core ML updates a state in place only where each slice is written back at once."""
    held, (_, heads, tokens, width) = at(cache, "fp16"), value(new).shape
    written = mb.slice_update(
        x=held,
        update=at(new, "fp16"),
        begin=at.sizes([layer, 0, start, 0]),
        end=at.sizes([layer + 1, heads, value(start) + tokens, width]),
    )
    if at.node in at.scope.graph.outputs:
        return written  # The function's end writes it back.
    state = held.op.input if held.op.op_type == "read_state" else held.op.state
    return mb.coreml_update_state(state=state, value=written)


@lowers(read_layer)
def read(at: Site, cache: Node, layer: int, *sizes: Any) -> Var:
    return mb.slice_by_index(x=at(cache, "fp16"), begin=[layer, 0, 0, 0], end=at.sizes([layer + 1, *sizes]))


@lowers(check_positions)
def checked(at: Site, positions: Node, length: int) -> Var:
    return mb.gather(x=np.arange(length, dtype=np.int32), indices=at(positions), validate_indices=True)
