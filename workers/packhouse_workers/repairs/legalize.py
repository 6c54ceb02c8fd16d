"""Rewrites every operator that a target lacks, and reports all those that nothing mends."""

import operator
import traceback
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from packhouse_shared.errors import Cause
from packhouse_workers.ir.annotations import DEPTH, IS_UNSUPPORTED, NEEDS_TENSOR, ORIGIN, SKIPPED_REPAIR
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import (
    SYMBOLIC,
    arguments,
    describe_arguments,
    is_static,
    origin,
    same_size,
    signature,
    spread,
    tensors_in,
    tensors_of,
    value,
)
from packhouse_workers.ir.places import node_cause
from packhouse_workers.ir.selection import varies
from packhouse_workers.repairs import attention, loops, masks, pairs, rank, scalars
from packhouse_workers.repairs.folding import fold, fold_batch_norms, fold_transposed_weights
from packhouse_workers.repairs.ledger import Ledger
from packhouse_workers.repairs.padding import pad_to_bounds
from packhouse_workers.repairs.rewrites import REWRITES, Unsuited
from packhouse_workers.repairs.widening import widen_bfloat16

aten = torch.ops.aten
_DEEPEST = 16
POOLS = (aten.max_pool2d.default, aten.max_pool2d_with_indices.default, aten.avg_pool2d.default)
# PyTorch's own decompositions of these fix the sequence's length, or call oneDNN.
_RECURRENT = (aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input)
_COPIES = (aten.clone.default, aten.alias.default, aten.detach.default, aten.lift_fresh_copy.default)

# A repair's name (None for another spelling of the same operator), a function, and its arguments.
Candidate = tuple[str | None, Callable[..., Any], Any]


@dataclass(frozen=True)
class Dialect:
    """What a target can run."""

    name: str
    accepts: Callable[[Node], bool]
    max_rank: int
    # Python's operators that it can't apply to sizes, which are then applied to tensors.
    lacks_on_sizes: Collection[Any] = ()
    # Whether `%` of a negative size is C's there, and not Python's.
    truncates_sizes: bool = False
    # Whether the target can round activations to int8, as a quantized model does.
    keeps_rounding: bool = False
    # Whether it computes in fp16 unless told otherwise.
    prefers_half: bool = False


def legalize(graph: Graph, dialect: Dialect, ledger: Ledger) -> list[Cause]:
    """Gives the operators that are left."""
    graph.sweep()
    attention.spell_out(graph, dialect.accepts)
    widen_bfloat16(graph, ledger)
    masks.compute_unmasked(graph, ledger)
    knock_on = pad_to_bounds(graph, ledger)
    pending = graph.operations()[::-1]
    while pending:
        node = pending.pop()
        NEEDS_TENSOR.put(node, node.target in dialect.lacks_on_sizes)
        if (
            node.target in scalars.READS
            and type(value(node)) is torch.SymInt
            and node.args[0] in graph.constants
        ):
            masks.pin_number(graph, node)
        if node._erased or node in knock_on or IS_UNSUPPORTED.of(node) or _is_bookkeeping(node):
            continue
        if node.target in _COPIES:
            graph.substitute(node, node.args[0])
        elif _folded(graph, node, ledger) or _is_settled(graph, node, dialect):
            continue
        elif (added := _rewrite(graph, node, dialect, ledger)) is not None:
            pending += added[::-1]
        else:
            IS_UNSUPPORTED.put(node, True)
    graph.sweep()
    if dialect.truncates_sizes:
        scalars.floor_remainders(graph)
    fold_batch_norms(graph)
    fold_transposed_weights(graph)
    left = [node for node in graph.operations() if _is_left(node, dialect)]
    # With nothing else at fault, what is left of a selection is an output that has no bound.
    left = left or [node for node in graph.operations() if node in knock_on]
    return [_cause(graph, node, dialect, ledger) for node in _root_causes(graph, left)]


def _root_causes(graph: Graph, left: list[Node]) -> list[Node]:
    """Not those that fail on what an earlier one gives: a size from the data, or a complex tensor."""
    failed, spoilt = set(left), set[Node]()
    for node in graph.operations():
        is_odd = varies(node) or _is_size(node) or any(x.is_complex() for x in tensors_in(node))
        if is_odd and (node in failed or not spoilt.isdisjoint(node.all_input_nodes)):
            spoilt.add(node)
    return [node for node in left if spoilt.isdisjoint(node.all_input_nodes)]


def _is_left(node: Node, dialect: Dialect) -> bool:
    """Has no rewrite, or should have dropped out and did not."""
    if IS_UNSUPPORTED.of(node):
        return True
    needing = [user for user in node.users if not IS_UNSUPPORTED.of(user) and not _is_size(user)]
    is_scaffold = pairs.is_pair(node) or node.target is aten.reshape.default
    return is_scaffold and bool(needing) and not _are_plain(tensors_in(node), dialect)


def _are_plain(tensors: list[torch.Tensor], dialect: Dialect) -> bool:
    return all(not tensor.is_complex() and tensor.dim() <= dialect.max_rank for tensor in tensors)


def _is_size(node: Node) -> bool:
    return isinstance(value(node), (*SYMBOLIC, int, float))


def _is_bookkeeping(node: Node) -> bool:
    """Picks one of several results, or computes a size from the inputs' sizes."""
    if node.target is aten.sym_size.int and pairs.is_pair(node.args[0]):
        node.update_arg(0, node.args[0].args[0])  # type: ignore[union-attr]
    if _is_size(node) and not isinstance(node.target, torch._ops.OpOverload):
        return True
    return node.target in (operator.getitem, aten.sym_size.int, aten.sym_numel.default, *scalars.READS)


def _folded(graph: Graph, node: Node, ledger: Ledger) -> bool:
    name, is_original = origin(node), not ORIGIN.of(node)
    # What another repair added is part of that repair.
    if is_original and not ledger.allows("fold-constants"):
        return False
    is_folded = fold(graph, node)
    if (is_folded or masks.resolve_constant_masks(graph, node)) and is_original:
        ledger.note("fold-constants", name)
    return is_folded


def _is_settled(graph: Graph, node: Node, dialect: Dialect) -> bool:
    if any(map(scalars.is_read, node.all_input_nodes)) or (graph.faults and signature(node) in graph.faults):
        return False
    if node.target is aten.fake_quantize_per_tensor_affine.default:
        *_, low, high = arguments(node)
        return dialect.keeps_rounding and high - low == 255 and value(node).dtype == torch.float32
    if node.target in POOLS:
        # XNNPACK's partitioner reads these without looking for defaults.
        x, kernel, stride, padding, *rest = arguments(node)
        node.args = (x, *(spread(each, 2) for each in (kernel, stride or kernel, padding)), *rest)
        node.kwargs = {}
    if node.target is aten.cat.default:
        parts = [part for part in arguments(node)[0] if not same_size(value(part).numel(), 0)]
        node.update_arg(0, parts or node.args[0])
    if node.target is aten.reshape.default and not value(node).is_complex():
        # A tensor of too high a rank then lives only between two reshapes, and drops out.
        source: Any = node.args[0]
        if source.target is aten.reshape.default:
            node.update_arg(0, source.args[0])
        return True
    return pairs.is_pair(node) or (_are_plain(tensors_of(node), dialect) and dialect.accepts(node))


def _candidates(graph: Graph, node: Node, dialect: Dialect) -> Iterator[Candidate]:
    target: Any = node.target
    tensors = tensors_of(node)
    if any(map(scalars.is_read, node.all_input_nodes)):
        yield from scalars.candidates(graph, node)
    elif target is torch.ops.higher_order.while_loop:
        yield from loops.candidates(graph, node)
    elif any(tensor.is_complex() for tensor in tensors):
        yield from pairs.candidates(graph, node)
        for name, function in REWRITES.get(target, ()):
            if name in (None, "rewrite-indexing"):
                yield name, function, arguments(node)
    else:
        if any(tensor.dim() > dialect.max_rank for tensor in tensors):
            yield from rank.candidates(node, dialect.max_rank)
        for name, function in REWRITES.get(target, ()):
            yield name, function, arguments(node)
    if isinstance(target, torch._ops.OpOverload) and target not in _RECURRENT:
        given = (node.args, node.kwargs)
        if target._can_decompose():
            yield None, lambda args, kwargs: target.decompose(*args, **kwargs), given
        if target in decomposition_table:
            yield "decompose", lambda args, kwargs: decomposition_table[target](*args, **kwargs), given


def _rewrite(graph: Graph, node: Node, dialect: Dialect, ledger: Ledger) -> list[Node] | None:
    depth, is_faulty = DEPTH.of(node), graph.faults and signature(node) in graph.faults
    if is_faulty and not ledger.allows("avoid-faults"):
        return None
    is_repeatable = isinstance(node.target, torch._ops.OpOverload) and is_static(node, node.all_input_nodes)
    for number, (name, function, given) in enumerate(
        _candidates(graph, node, dialect) if depth < _DEEPEST else ()
    ):
        if name and not ledger.allows(name):
            SKIPPED_REPAIR.put(node, SKIPPED_REPAIR.of(node) or name)
            continue
        try:
            traced, sources = graph.trace(
                function, given, (signature(node), number) if is_repeatable else None
            )
        except MemoryError:
            raise
        except Unsuited:
            continue
        except Exception:
            traceback.print_exc()
            continue
        if _changes_nothing(node, traced.graph) or (is_faulty and _is_respelled(node, traced.graph)):
            continue
        result, added = graph.splice(traced, sources, node)
        for each in added:
            DEPTH.put(each, depth + 1)
        if name:
            ledger.note(name, origin(node))
        if is_faulty:
            ledger.note("avoid-faults", origin(node))
        graph.substitute(
            node,
            result[0] if isinstance(value(node), torch.Tensor) and not isinstance(result, Node) else result,
        )
        return added
    return None


def _changes_nothing(node: Node, traced: torch.fx.Graph) -> bool:
    same = (each for each in traced.nodes if each.target is node.target and each.all_input_nodes)
    return any(signature(each) == signature(node) for each in same)


def _is_respelled(node: Node, traced: torch.fx.Graph) -> bool:
    """As the primitive that would be rewritten back into it."""
    return any(str(each.target).startswith(f"prims.{node.target._opname}.") for each in traced.nodes)  # type: ignore[union-attr]


def _cause(graph: Graph, node: Node, dialect: Dialect, ledger: Ledger) -> Cause:
    names = ["avoid-faults" if signature(node) in graph.faults else None, SKIPPED_REPAIR.of(node)]
    is_masked = any(has_free_unbacked_symbols(tensor.shape) for tensor in tensors_of(node))
    skipped = [
        name
        for name in (*names, *(["unmask", "pad-to-bound"] if is_masked else []))
        if name and not ledger.allows(name)
    ]
    tags = getattr(node.target, "tags", ())
    if skipped:
        hint = f"take {skipped[0]} out of skip_repairs"
    elif signature(node) in graph.faults and any(x.dtype == torch.int64 for x in tensors_in(node)):
        hint = "keep integers within 32 bits, or write this step with other operators"
    elif torch.Tag.nondeterministic_seeded in tags:
        hint = "random numbers can't be verified; make them an input of the model"
    elif node.target is torch.ops.higher_order.while_loop:
        hint = f"bound it with a counter, as in `(step < 20) & ...`, of {loops.MOST_STEPS} steps at most"
    elif is_masked or any(map(scalars.is_read, node.all_input_nodes)):
        hint = "keep shapes independent of the values: mask with torch.where, or use topk"
    elif not is_static(node.all_input_nodes):
        hint = "give the inputs fixed shapes, or write this step with simpler operators"
    else:
        hint = "write this step with simpler operators, or move it out of the model into the app"
    if fault := graph.faults.get(signature(node)):
        return node_cause(node, f"in {dialect.name}, {signature(node)} {fault}", hint)
    return node_cause(node, f"no operator or repair for {node.target}({describe_arguments(node)})", hint)
