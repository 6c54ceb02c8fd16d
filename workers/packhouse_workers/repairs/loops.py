"""Unrolls torch's loop operators, as no format has a loop that all its runtimes can run."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import evaluate, is_static, largest_size, overloads
from packhouse_workers.repairs.rewrites import Unsuited
from packhouse_workers.repairs.rewrites.registry import family

aten, higher_order = torch.ops.aten, torch.ops.higher_order
NAME, MOST_STEPS = "unroll-loops", 2048
rewrites = family(NAME)
_BOTH = overloads(aten.__and__, aten.logical_and, aten.bitwise_and)


def _steps(xs: Sequence[Tensor]) -> Iterator[tuple[Tensor | None, list[Tensor]]]:
    """Each step's rows, and for a flexible length whether the step is within it."""
    length, steps = xs[0].shape[0], largest_size(xs[0].shape[0])
    if steps > MOST_STEPS:
        raise Unsuited
    is_live = None if is_static(length) else torch.arange(steps) < length
    rows = xs if is_live is None else [x.index_select(0, torch.arange(steps) * is_live) for x in xs]
    for step in range(steps):
        yield None if is_live is None else is_live[step], [x[step] for x in rows]


def _stacked(steps: list[Sequence[Tensor]], length: Any) -> list[Tensor]:
    parts = [torch.stack(each) for each in zip(*steps, strict=True)]
    return parts if is_static(length) else [x.index_select(0, torch.arange(length)) for x in parts]


def _kept(is_live: Tensor | None, new: Sequence[Any], old: Sequence[Any]) -> list[Any]:
    return [*new] if is_live is None else [torch.where(is_live, *pair) for pair in zip(new, old, strict=True)]


@rewrites(higher_order.scan)
def scan(body: Any, carried: Sequence[Tensor], xs: Sequence[Tensor], others: Sequence[Any]) -> list[Tensor]:
    outputs = []
    for is_live, rows in _steps(xs):
        results = body(*carried, *rows, *others)
        outputs.append(results[len(carried) :])
        carried = _kept(is_live, results[: len(carried)], carried)
    return [*carried, *_stacked(outputs, xs[0].shape[0])]


@rewrites(higher_order.map_impl)
def map_rows(body: Any, xs: Sequence[Tensor], others: Sequence[Any]) -> list[Tensor]:
    return _stacked([body(*rows, *others) for _, rows in _steps(xs)], xs[0].shape[0])


@rewrites(higher_order.associative_scan)
def associative_scan(body: Any, xs: Sequence[Tensor], others: Sequence[Any]) -> list[Tensor]:
    outputs: list[Sequence[Tensor]] = []
    for _, rows in _steps(xs):
        outputs.append(body(*outputs[-1], *rows, *others) if outputs else rows)
    return _stacked(outputs, xs[0].shape[0])


def candidates(graph: Graph, node: Node) -> Iterator[tuple[str, Callable[..., Any], Any]]:
    """A `while_loop` ends when what is known at build time, such as a counter, makes its condition false."""
    given: Any = node.args
    condition, body = (getattr(graph.module, each.target) for each in given[:2])
    carried, others = ([graph.constants.get(x) if isinstance(x, Node) else x for x in xs] for xs in given[2:])
    is_certain: list[bool] = []
    while (holds := _partly_run(condition, [*carried, *others])[0]) is None or holds:
        if len(is_certain) == MOST_STEPS:
            return
        is_certain.append(holds is not None)
        carried = _partly_run(body, [*carried, *others])

    def unrolled(carried: Sequence[Any], others: Sequence[Any]) -> list[Any]:
        for certain in is_certain:
            # Once the condition fails nothing changes, so it goes on failing.
            holds = None if certain else _first(condition(*carried, *others)).reshape(())
            carried = _kept(holds, body(*carried, *others), carried)
        return [x.clone() if isinstance(x, Tensor) else x for x in carried]

    yield NAME, unrolled, given[2:]


def _first(result: Any) -> Any:
    return result[0] if isinstance(result, tuple | list) else result


def _partly_run(module: GraphModule, given: list[Any]) -> list[Any]:
    """None stands for what depends on the inputs."""
    values = dict(zip(module.graph.find_nodes(op="placeholder"), given, strict=True))
    for node in module.graph.nodes:
        if node.op == "get_attr":
            values[node] = operator.attrgetter(node.target)(module)
        elif node.op == "call_function":
            known = [values[each] for each in node.all_input_nodes if values[each] is not None]
            if len(known) == len(node.all_input_nodes):
                values[node] = evaluate(node, values)
            else:
                values[node] = next((x for x in known if node.target in _BOTH and not x.any()), None)
    results = module.graph.output_node().args[0]
    return [values[each] for each in (results if isinstance(results, tuple | list) else [results])]
