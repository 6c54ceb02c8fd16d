"""Computes in fp32 what a model computes in bfloat16, for which no phone's runtime has fast kernels."""

from typing import Any

import torch
from torch.fx.node import map_aggregate
from torch.utils import _pytree as pytree

from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import origin, tensors_in, value
from packhouse_workers.repairs.ledger import Ledger

NAME = "widen-bfloat16"


def widen_bfloat16(graph: Graph, ledger: Ledger) -> None:
    """Every format carries such inputs and outputs as floats, so the boundary's casts drop out."""
    narrow = [node for node in graph.fx.nodes if any(x.dtype == torch.bfloat16 for x in tensors_in(node))]
    if not ledger.allows(NAME) or any(node in graph.inputs for node in narrow):
        return

    def wide(item: Any) -> Any:
        if isinstance(item, torch.Tensor) and item.dtype == torch.bfloat16:
            return graph.blank(item.shape, torch.float32)
        return torch.float32 if item is torch.bfloat16 else item

    for node in narrow:
        node.meta["val"] = pytree.tree_map(wide, value(node))
        for stored in (graph.constants, graph.state):
            if node in stored:
                stored[node] = stored[node].float()
        if node.op == "call_function":
            ledger.note(NAME, origin(node))
            node.args, node.kwargs = map_aggregate((node.args, node.kwargs), wide)
    for node in graph.fx.find_nodes(op="call_function", target=torch.ops.aten._to_copy.default):
        if narrow and value(node).dtype == value(node.args[0]).dtype:
            graph.substitute(node, node.args[0])
