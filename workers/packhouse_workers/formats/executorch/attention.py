"""Lowers attention and its cache to ExecuTorch's `custom_sdpa` and `update_cache`.

Those write in place and take a number read from a tensor, which makes every pass of the lowering slow. So
functional stand-ins go through the passes, and the kernels take their place just before memory is planned.

The kernels take [batch, tokens, heads, width]. Each head of the keys is given as one of the batch, so its
keys lie side by side in memory, which is a fifth faster on a long text.
"""

from functools import cache, partial
from typing import Any

import torch
from executorch.exir import memory
from executorch.exir.passes import ToOutVarPass
from executorch.exir.passes.replace_view_copy_with_view_pass import _ViewSpec
from executorch.exir.tensor import TensorSpec
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.passes.shape_prop import _extract_tensor_metadata

import packhouse_workers.formats.executorch.kernels  # noqa: F401
from packhouse_workers.formats.executorch.lowering import keep_portable
from packhouse_workers.ir.attention import attend, attention_mask, define, write_cache
from packhouse_workers.ir.editing import add_call
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import arguments, value

aten = torch.ops.aten
OPERATORS = (attend, write_cache)


def _like_first(first: Tensor, *_: Any) -> Tensor:
    return first.new_empty(first.shape)


def _never_run(*_: Any) -> Tensor:
    raise NotImplementedError


_update_cache = define(
    "update_cache(Tensor cache, Tensor new, Tensor start) -> Tensor", _never_run, _like_first
)
# With a `start` it is causal. Otherwise it sees what `mask` lets it, or `beyond` keys more than its queries.
_custom_sdpa = define(
    "custom_sdpa(Tensor query, Tensor keys, Tensor values, Tensor? start, Tensor? mask, SymInt beyond, "
    "float scale) -> Tensor",
    _never_run,
    _like_first,
)


def has_cache(graph: Graph) -> bool:
    return bool(graph.fx.find_nodes(op="call_function", target=write_cache))


def use_kernels(graph: Graph) -> None:
    @cache
    def first(positions: Node) -> Node:
        return add_call(graph, positions.next, aten.select.int, positions, 0, 0)

    @cache
    def window_mask(positions: Node, length: int, window: int) -> Any:
        return graph.insert(positions.next, attention_mask, positions, length, window)

    for node in graph.fx.find_nodes(op="call_function", target=write_cache):
        state, new, positions = arguments(node)
        graph.state[state] = graph.state[state].reshape(_by_head(state))
        state.meta["val"] = graph.blank(graph.state[state].shape, value(state).dtype)
        new = add_call(graph, node, aten.reshape.default, new, _by_head(new))
        updated = add_call(graph, node, _update_cache, state, new, first(positions))
        graph.outputs = [updated if each is node else each for each in graph.outputs]
        graph.substitute(node, _view(graph, node, updated, [*value(node).shape]))
    for node in graph.fx.find_nodes(op="call_function", target=attend):
        _, keys, _, positions, _, window = arguments(node)
        start = first(positions) if positions and not window else None
        mask = window_mask(positions, value(keys).shape[2], window) if window else None
        graph.substitute(node, _attend(graph, node, start, mask))
    graph.sweep()


def _by_head(node: Node) -> list[int]:
    _, heads, _, width = value(node).shape
    return [heads, -1, 1, width]


def _view(graph: Graph, before: Node, node: Node, shape: list[int]) -> Node:
    view = add_call(graph, before, aten.reshape.default, node, shape)
    keep_portable(view)  # XNNPACK would copy it.
    return view


def _attend(graph: Graph, node: Node, start: Node | None, mask: Node | None) -> Node:
    call = partial(add_call, graph, node)

    def stored(each: Node) -> Node:
        is_cache = each.target is aten.reshape.default and each.all_input_nodes[0].target is _update_cache
        return each.all_input_nodes[0] if is_cache else _view(graph, node, each, _by_head(each))

    query, keys, values, _, scale, _ = arguments(node)
    (_, heads, _, width), groups = value(query).shape, value(keys).shape[1]
    beyond = 0 if start or mask else graph.insert(node, _more_keys_than_queries, keys, query)
    if heads == groups:
        query = call(aten.reshape.default, query, _by_head(query))
    else:
        query = call(aten.reshape.default, query, [groups, heads // groups, -1, width])
        query = call(aten.permute.default, query, [0, 2, 1, 3])
    mixed = call(_custom_sdpa, query, stored(keys), stored(values), start, mask, beyond, scale)
    return call(aten.reshape.default, call(aten.permute.default, mixed, [1, 0, 2, 3]), [1, -1, heads, width])


def _more_keys_than_queries(keys: Tensor, query: Tensor) -> int:
    return keys.shape[2] - query.shape[2]


def is_read_only_where_written(graph: Graph, state: Node) -> bool:
    """Then it needs no initial value in the file."""
    updates = list(state.users)
    readers = [user for update in updates for user in update.users if user is not graph.output]
    return (
        bool(updates)
        and all(each.target is _update_cache for each in updates)
        and all(each.target is _custom_sdpa and each.args[3] is not None for each in readers)
    )


class WithKernels(ToOutVarPass):  # type: ignore[misc]
    """Also marks the states that start from a stored value, which the stock pass would retrace to do."""

    def __init__(self, initialized: set[str]) -> None:
        super().__init__()
        self._initialized = initialized

    def call(self, graph_module: GraphModule) -> Any:
        starts: dict[Node, Node] = {}

        def number(start: Node, before: Node) -> Node:
            if start not in starts:
                with before.graph.inserting_before(before):
                    starts[start] = before.graph.call_function(aten._local_scalar_dense.default, (start,))
                starts[start].meta = {"val": 0, "spec": 0}
            return starts[start]

        for node in list(graph_module.graph.nodes):
            target = getattr(node.target, "_op", node.target)
            if node.op == "placeholder" and node.name in self._initialized:
                node.meta["et_init_buffer"] = True
            elif target is _update_cache:
                _write_in_place(node, number(node.args[2], node))
            elif target is _custom_sdpa:
                query, keys, values, start, mask, beyond, scale = node.args
                offset = number(start, node) if start else beyond
                node.target = torch.ops.llama.custom_sdpa.default
                node.args = (query, keys, values, offset, mask, 0.0, start is not None, scale)
        return super().call(graph_module)


def _write_in_place(node: Node, start: Node) -> None:
    state, new, _ = node.all_input_nodes
    for user in list(node.users):
        user.replace_input_with(node, state)
        if user.target is aten.copy_.default:
            user.replace_all_uses_with(state)
            node.graph.erase_node(user)
        elif user.target is memory.view:
            user.meta["spec"] = _ViewSpec(state.meta["spec"], user.meta["spec"].shape)
    unused = value(state).new_empty(1)
    node.target, node.args = torch.ops.llama.update_cache.default, (new, state, start)
    node.meta |= {
        "val": unused,
        "tensor_meta": _extract_tensor_metadata(unused),
        "spec": TensorSpec.from_tensor(unused),
    }
