"""Rewrites every operator that a target lacks, and reports all those that nothing mends."""

import operator
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.fx import Node

from packhouse_shared.errors import Cause
from packhouse_workers.capture.operators import describe_arguments
from packhouse_workers.capture.places import node_cause
from packhouse_workers.repairs import pairs, rank
from packhouse_workers.repairs.folding import fold, fold_batch_norms, fold_transposed_weights
from packhouse_workers.repairs.graph import Graph
from packhouse_workers.repairs.ledger import Ledger
from packhouse_workers.repairs.nodes import SYMBOLIC, arguments, is_static, origin, tensors_of, value
from packhouse_workers.repairs.rewrites import REWRITES, Unsuited

aten = torch.ops.aten
_DEEPEST = 16
_COPIES = (aten.clone.default, aten.alias.default, aten.detach.default, aten.lift_fresh_copy.default)

# A repair's name (None for another spelling of the same operator), a function, and its arguments.
Candidate = tuple[str | None, Callable[..., Any], Any]


@dataclass(frozen=True)
class Dialect:
    """What a target can run."""

    name: str
    accepts: Callable[[Node], bool]
    max_rank: int


def legalize(graph: Graph, dialect: Dialect, ledger: Ledger) -> list[Cause]:
    """Gives the operators that are left."""
    graph.sweep()
    pending = graph.operations()[::-1]
    while pending:
        node = pending.pop()
        if node._erased or _is_bookkeeping(node):
            continue
        if node.target in _COPIES:
            graph.substitute(node, node.args[0])
        elif _folded(graph, node, dialect, ledger) or _is_settled(node, dialect):
            continue
        elif (added := _rewrite(graph, node, dialect, ledger)) is not None:
            pending += added[::-1]
        else:
            node.meta["unsupported"] = True
    graph.sweep()
    fold_batch_norms(graph)
    fold_transposed_weights(graph)
    return [
        _cause(graph, node, dialect, ledger) for node in graph.operations() if node.meta.get("unsupported")
    ]


def _is_bookkeeping(node: Node) -> bool:
    """Picks one of several results, or computes a size from the inputs' sizes."""
    if node.target is aten.sym_size.int and pairs.is_pair(node.args[0]):
        node.update_arg(0, node.args[0].args[0])  # type: ignore[union-attr]
    is_size = isinstance(value(node), (*SYMBOLIC, int)) and not isinstance(node.target, torch._ops.OpOverload)
    return is_size or node.target in (operator.getitem, aten.sym_size.int, aten.sym_numel.default)


def _folded(graph: Graph, node: Node, dialect: Dialect, ledger: Ledger) -> bool:
    name, is_original = origin(node), "origin" not in node.meta
    # What another repair added is part of that repair.
    if (is_original and not ledger.allows("fold-constants")) or not fold(graph, node):
        return False
    if is_original:
        ledger.note("fold-constants", name)
    return True


def _is_settled(node: Node, dialect: Dialect) -> bool:
    if node.target is aten.reshape.default and not value(node).is_complex():
        # A tensor of too high a rank then lives only between two reshapes, and drops out.
        source: Any = node.args[0]
        if source.target is aten.reshape.default:
            node.update_arg(0, source.args[0])
        return True
    if pairs.is_pair(node):
        return True
    tensors = tensors_of(node)
    is_plain = all(not tensor.is_complex() and tensor.dim() <= dialect.max_rank for tensor in tensors)
    return is_plain and not node.meta.get("faulty") and dialect.accepts(node)


def _candidates(graph: Graph, node: Node, dialect: Dialect) -> Iterator[Candidate]:
    target: Any = node.target
    tensors = tensors_of(node)
    if any(tensor.is_complex() for tensor in tensors):
        yield from pairs.candidates(graph, node)
    else:
        if any(tensor.dim() > dialect.max_rank for tensor in tensors):
            yield from rank.candidates(node, dialect.max_rank)
        for name, function in REWRITES.get(target, ()):
            yield name, function, arguments(node)
    if isinstance(target, torch._ops.OpOverload):
        given = (node.args, node.kwargs)
        if target._can_decompose():
            name = "unroll-recurrent" if target._opname.startswith(("lstm", "gru", "rnn_")) else None
            yield name, lambda args, kwargs: target.decompose(*args, **kwargs), given
        if target in decomposition_table:
            yield "decompose", lambda args, kwargs: decomposition_table[target](*args, **kwargs), given


def _rewrite(graph: Graph, node: Node, dialect: Dialect, ledger: Ledger) -> list[Node] | None:
    depth = node.meta.get("depth", 0)
    for name, function, given in _candidates(graph, node, dialect) if depth < _DEEPEST else ():
        if name and not ledger.allows(name):
            continue
        try:
            traced, sources = graph.trace(function, given)
        except MemoryError:
            raise
        except Unsuited:
            continue
        except Exception:
            traceback.print_exc()
            continue
        if _changes_nothing(node, traced.graph):
            continue
        result, added = graph.splice(traced, sources, node)
        for each in added:
            each.meta["depth"] = depth + 1
        if name:
            ledger.note(name, origin(node))
        graph.substitute(
            node,
            result[0] if isinstance(value(node), torch.Tensor) and not isinstance(result, Node) else result,
        )
        return added
    return None


def _changes_nothing(node: Node, traced: torch.fx.Graph) -> bool:
    same = (each for each in traced.nodes if each.target is node.target and each.all_input_nodes)
    return any(describe_arguments(each) == describe_arguments(node) for each in same)


def _cause(graph: Graph, node: Node, dialect: Dialect, ledger: Ledger) -> Cause:
    candidates = _candidates(graph, node, dialect)
    skipped = [name for name, _, _ in candidates if name and not ledger.allows(name)]
    tags = getattr(node.target, "tags", ())
    if skipped:
        hint = f"take {skipped[0]} out of skip_repairs"
    elif torch.Tag.nondeterministic_seeded in tags:
        hint = "random numbers can't be verified; make them an input of the model"
    elif torch.Tag.dynamic_output_shape in tags or torch.Tag.data_dependent_output in tags:
        hint = "keep shapes independent of the values: mask with torch.where, or use topk"
    elif not is_static(node.all_input_nodes):
        hint = "give the inputs fixed shapes, or write this step with simpler operators"
    else:
        hint = "write this step with simpler operators, or move it out of the model into the app"
    return node_cause(node, f"no operator or repair for {node.target}({describe_arguments(node)})", hint)
