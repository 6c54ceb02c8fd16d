"""Fits a language model to swift-transformers' `LanguageModel`.

That passes the new tokens as `inputIds`, and a `causalMask` of zeros that is one longer than the whole text.
Only that length tells where the tokens go. It looks for the states `keyCache` and `valueCache`.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.source import ConstantSource
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import DimDynamic

from packhouse_shared import interface
from packhouse_shared.errors import RefusedError
from packhouse_shared.interface import Feature, Method, Port, Range
from packhouse_shared.readers.mil.rules.patterns import STATE_WIDTH
from packhouse_workers.formats.coreml.ops import DIALECT
from packhouse_workers.formats.coreml.ops.caches import read_layer, write_layer
from packhouse_workers.ir.annotations import IN_FP32
from packhouse_workers.ir.attention import attend, attention_mask, write_cache
from packhouse_workers.ir.editing import add_call
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import arguments, value
from packhouse_workers.repairs.attention import attend_masked
from packhouse_workers.repairs.ledger import Ledger
from packhouse_workers.repairs.legalize import legalize

_STATES = {"keys": "keyCache", "values": "valueCache"}
KEEPING_ATTENTION = replace(
    DIALECT, accepts=lambda node: node.target in (attend, write_cache) or DIALECT.accepts(node)
)


def fit_to_swift(graph: Graph, method: Method, in_fp32: Collection[Node], ledger: Ledger) -> set[Node]:
    """Gives the operators that now stay in fp32."""
    for node in in_fp32:
        IN_FP32.put(node, True)
    context = next(iter(graph.state.values())).shape[2]
    tokens, positions = graph.inputs
    graph.inputs[1] = mask = graph.add_placeholder(
        "mask", [1, 1, 1, _new_size(graph, context + 1)], torch.half
    )
    first = graph.operations()[0]
    start, end, counted = graph.insert(first, _place_in_text, mask, tokens)
    graph.substitute(positions, counted)
    _stack_layers(graph, method, start)
    _attend_to_text(graph, end)
    if causes := legalize(graph, DIALECT, ledger):
        raise RefusedError("Core ML can't run this model", causes)

    assert method.inputs[0].feature
    method.inputs[0].feature.name = "inputIds"
    feature = Feature(name="causalMask", dtype="float16", shape=[1, 1, 1, Range(min=2, max=context + 1)])
    method.inputs[1] = Port(name="causal_mask", dtype=feature.dtype, shape=feature.shape, feature=feature)
    return set(filter(IN_FP32.of, graph.operations()))


def _new_size(graph: Graph, most: int) -> Any:
    sizes = graph.fake_mode.shape_env
    assert sizes
    symbol = sizes.create_symbol(most, ConstantSource("mask"), DimDynamic.DYNAMIC)
    sizes.constrain_symbol_range(symbol, 2, most)
    return sizes.create_symintnode(symbol, hint=most)


def _place_in_text(mask: Tensor, tokens: Tensor) -> tuple[int, int, Tensor]:
    end = mask.shape[3] - 1
    start = end - tokens.shape[1]
    return start, end, torch.arange(tokens.shape[1]) + start


def _stack_layers(graph: Graph, method: Method, start: Node) -> None:
    names = dict(zip(graph.state, (state.name for state in method.state), strict=True))
    writes = graph.fx.find_nodes(op="call_function", target=write_cache)
    results, states, updates, method.state = graph.results, {}, [], []
    graph.outputs = results
    for kind, name in _STATES.items():
        layers = [node for node in writes if names[node.args[0]].startswith(kind)]
        _, heads, context, width = map(max, zip(*(value(node).shape for node in layers), strict=True))
        shape = [len(layers), heads, context, width + -width % STATE_WIDTH]
        held = graph.add_placeholder(name, shape, torch.float32)
        states[held] = torch.zeros(()).expand(shape)
        method.state.append(interface.Tensor(name=name, dtype="float32", shape=[*shape]))
        for layer, node in enumerate(layers):
            held = add_call(graph, node, write_layer, held, node.args[1], layer, start)
            graph.substitute(node, add_call(graph, node, read_layer, held, layer, *value(node).shape[1:]))
        writes = [node for node in writes if node not in layers]
        updates.append(held)
    for node in graph.state:
        graph.fx.erase_node(node)
    graph.state, graph.outputs = states, [*updates, *results]


def _attend_to_text(graph: Graph, end: Node) -> None:
    """Not to the whole cache, so a short text costs little."""

    @cache
    def mask(positions: Node, window: int) -> Any:
        return graph.insert(positions.next, attention_mask, positions, end, window)

    def written(node: Node) -> Node:
        held, layer, heads, _, width = node.args
        return add_call(graph, node, read_layer, held, layer, heads, end, width)

    for node in graph.fx.find_nodes(op="call_function", target=attend):
        query, keys, values, positions, scale, window = arguments(node)
        given = (query, written(keys), written(values), mask(positions, window), scale)
        key = (attend, *(str(value(each).shape) for each in given[:4]), scale)
        graph.substitute(node, graph.splice(*graph.trace(attend_masked, given, key), node)[0])
