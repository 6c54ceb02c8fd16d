"""Finds the outputs whose size depends on the data, which a package gives padded, with a count."""

from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from packhouse_workers.capture.flat import Bound
from packhouse_workers.ir.nodes import largest_size, value
from packhouse_workers.ir.selection import computed_from, selects

_UNBOUNDED = 2**31 - 1


def output_bounds(program: ExportedProgram) -> list[Bound]:
    graph, signature = program.graph, program.graph_signature
    changing = computed_from(graph, {node for node in graph.nodes if node.name in signature.user_inputs})
    chosen = computed_from(graph, {node for node in graph.nodes if selects(node, changing)})
    pairs = zip(graph.output_node().args[0], signature.output_specs, strict=True)
    results = [node for node, spec in pairs if spec.kind == OutputKind.USER_OUTPUT]
    return [
        Bound(number, axis, largest_size(size), str(size))
        for number, node in enumerate(results)
        for axis, size in enumerate(value(node).shape)
        if node in chosen and has_free_unbacked_symbols([size]) and largest_size(size) < _UNBOUNDED
    ]
