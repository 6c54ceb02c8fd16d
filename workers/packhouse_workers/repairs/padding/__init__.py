"""Holds a tensor whose size depends on the data at its largest size, beside a count of its real rows."""

import traceback

from torch.fx import Node

from packhouse_workers.ir.annotations import IS_UNSUPPORTED
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import origin
from packhouse_workers.ir.selection import computed_from, selects
from packhouse_workers.repairs.ledger import Ledger
from packhouse_workers.repairs.padding.padded import Padded, symbols_of
from packhouse_workers.repairs.padding.rules import padded_result
from packhouse_workers.repairs.rewrites import Unsuited

NAME = "pad-to-bound"


def pad_to_bounds(graph: Graph, ledger: Ledger) -> set[Node]:
    """Marks each node that no rule covers. Gives the others that are left only because of those."""
    changing = computed_from(graph.fx, {*graph.inputs, *graph.state})
    padded, lost, affected = Padded(graph), set[Node](), set[Node]()
    for node in graph.operations():
        used = symbols_of(node.all_input_nodes)
        if not selects(node, changing) and not used & (padded.counts.keys() | lost):
            continue
        affected.add(node)
        if used & lost or any(each in affected and not padded.has(each) for each in node.all_input_nodes):
            lost |= symbols_of(node) - padded.counts.keys()
            if symbols_of(node):
                continue
            # What follows has a fixed size again, and may have faults of its own.
            padded.made[node] = node
        elif not ledger.allows(NAME) or not _pad(padded, node, ledger):
            IS_UNSUPPORTED.put(node, True)
            lost |= symbols_of(node) - padded.counts.keys()
            if not symbols_of(node):
                padded.made[node] = node
    graph.sweep()
    return {node for node in affected if not IS_UNSUPPORTED.of(node)}


def _pad(padded: Padded, node: Node, ledger: Ledger) -> bool:
    try:
        result = padded_result(padded, node)
    except MemoryError:
        raise
    except Unsuited:
        return False
    except Exception:
        traceback.print_exc()
        return False
    ledger.note(NAME, origin(node))
    if symbols_of(node):
        padded.made[node] = result
    else:
        padded.graph.substitute(node, result)
    return True
