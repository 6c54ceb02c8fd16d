"""Fits a language model to ExecuTorch's `TextLLMRunner`, which Android's `LlmModule` and iOS wrap."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node, map_arg

from packhouse_shared.config.inputs import largest
from packhouse_shared.interface import Dimension, Method, Port, Range
from packhouse_workers.ir.editing import add_call
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import arguments, is_static, same_size, value

aten = torch.ops.aten
# The runner feeds a longer prompt in parts, so this bounds the memory that a prompt takes.
_MOST_TOKENS_AT_ONCE = 128


def metadata(method: Method) -> dict[str, Any]:
    """The constant methods that the runner reads."""
    tokens = method.inputs[0].shape[1]
    is_flexible = isinstance(tokens, Range) and tokens.min == 1
    return {
        "get_max_seq_len": largest(tokens) if is_flexible else 1,
        "get_max_context_len": method.state[0].shape[2],
        "get_vocab_size": method.outputs[0].shape[-1],
        "enable_dynamic_shape": is_flexible,
        "use_kv_cache": True,
        "use_sdpa_with_kv_cache": True,
    }


def take_first_position_and_give_last_logits(graph: Graph, method: Method) -> None:
    tokens, positions = graph.inputs
    most = min(largest(method.inputs[0].shape[1]), _MOST_TOKENS_AT_ONCE)
    count = value(tokens).shape[1].node
    count.shape_env.constrain_symbol_range(count.expr, 1, most)
    graph.ranges = {count.expr: count.shape_env.var_to_range[count.expr]}

    graph.inputs[1] = graph.add_placeholder("start", [1], torch.int64)
    first = graph.operations()[0]
    graph.substitute(positions, graph.insert(first, _count_from, graph.inputs[1], tokens))
    for node in graph.fx.find_nodes(op="call_function", target=aten.slice.Tensor):
        if all(map(same_size, value(node).shape, value(node.args[0]).shape)):
            graph.substitute(node, node.args[0])
    logits = _last_row(graph, graph.results[0])
    graph.outputs = [*graph.outputs[:-1], logits]
    graph.sweep()
    _reshape(method.inputs[0], [1, Range(min=1, max=most)])
    _reshape(method.inputs[1], [1])
    _reshape(method.outputs[0], [*value(logits).shape])


def _count_from(start: Tensor, tokens: Tensor) -> Tensor:
    return start + torch.arange(tokens.shape[1])


def _reshape(port: Port, shape: list[Dimension]) -> None:
    assert port.feature
    port.shape = port.feature.shape = shape


def _last_row(graph: Graph, logits: Node) -> Node:
    """All that follows the last attention works on each token alone, and so is done only for the last."""
    tail = {graph.output}
    for node in reversed(graph.operations()):
        if tail.issuperset(node.users) and _is_by_rows(node):
            tail.add(node)

    @cache
    def last(node: Node) -> Node:
        if is_static(node):
            return node
        if node not in tail:
            return add_call(graph, graph.output, aten.select.int, node, 1, -1)
        args, kwargs = map_arg((node.args, node.kwargs), last)
        return add_call(graph, graph.output, node.target, *args, **kwargs)

    return last(logits)


def _is_by_rows(node: Node) -> bool:
    """Of [1, tokens, width]."""
    flexible = [value(each) for each in (node, *node.all_input_nodes) if not is_static(each)]
    if not all(isinstance(x, Tensor) and x.dim() == 3 and is_static(x.shape[::2]) for x in flexible):
        return False
    if node.target is aten.mean.dim:
        return bool(arguments(node)[1:3] == [[-1], True])
    return node.target is aten.linear.default or torch.Tag.pointwise in getattr(node.target, "tags", ())
