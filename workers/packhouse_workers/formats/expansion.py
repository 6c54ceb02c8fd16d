"""Expands a stored weight with portable operators, on each use. Of a table, only the rows looked up."""

from functools import partial

import torch
from torch.fx import Node

from packhouse_workers.compression.stored import Floats, Integers
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import value


def expand_when_run(graph: Graph, node: Node, stored: Floats | Integers) -> None:
    if not node.users:
        return
    parts = [graph.add_constant(node.name, part) for part in _parts(stored)]
    expand = partial(_expanded, stored, value(node).dtype)
    is_by_rows = isinstance(stored, Floats) or stored.axis == 0

    def look_up(rows: torch.Tensor, *tables: torch.Tensor) -> torch.Tensor:
        found = expand(*(torch.embedding(table, rows.reshape(-1)) for table in tables))
        return found.reshape(*rows.shape, found.shape[1])

    for user in list(node.users):
        if user.target is torch.ops.aten.embedding.default and is_by_rows:
            graph.substitute(user, graph.insert(user, look_up, user.args[1], *parts))
        else:
            user.replace_input_with(node, graph.insert(user, expand, *parts))


def _parts(stored: Floats | Integers) -> list[torch.Tensor]:
    if isinstance(stored, Floats):
        return [stored.data]
    # Every build of the portable kernels can cast fp16, but not bfloat16.
    scale = stored.scale.float() if stored.scale.dtype == torch.bfloat16 else stored.scale
    if stored.bits == 8:
        return [stored.data, scale]
    left, right = (stored.data + 8).to(torch.uint8).chunk(2, dim=1)
    return [left * 16 + right, scale]


def _expanded(
    stored: Floats | Integers, dtype: torch.dtype, data: torch.Tensor, scale: torch.Tensor | None = None
) -> torch.Tensor:
    values = data.to(dtype)
    if isinstance(stored, Floats) or scale is None:
        return values
    if stored.bits == 4:
        left = (values * (1 / 16)).floor()
        values = torch.cat([left, values - left * 16], dim=1) - 8
    if stored.is_per_channel:
        return values * scale.to(dtype)
    blocks = values.reshape(values.shape[0], scale.shape[1], -1) * scale.to(dtype).unsqueeze(2)
    return blocks.reshape(values.shape)
