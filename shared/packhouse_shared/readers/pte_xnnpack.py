"""Counts what is inside the XNNPACK delegates of a .pte file."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from packhouse_shared.readers.flatbuffer import Budget, Buffer, DamagedError, mapped
from packhouse_shared.readers.pte_program import Span

XNNPACK = "XnnpackBackend"

# The members of `XNodeUnion` in XNNPACK's `schema.fbs`, which only ever grows at its end.
_NODES = dict(enumerate([
    "Add", "FullyConnected", "Softmax", "Sigmoid", "StaticTranspose", "Clamp", "Conv2d", "Div",
    "StaticResizeBilinear2D", "StaticConstantPad", "AvgPooling2d", "Minimum", "DepthwiseConv2d",
    "MaxPooling2d", "Multiply", "Subtract", "Floor", "Convert", "GlobalAvgPooling2d", "StaticReshape",
    "ArgMaxPooling2d", "SquareRoot", "Ceiling", "Hardswish", "LeakyReLU", "Maximum", "Negate", "Square",
    "ELU", "Abs", "PReLU", "Concatenate2", "Concatenate3", "Concatenate4", "StaticSlice",
    "ScaledDotProductAttention", "BatchMatrixMultiply", "Concatenate5", "ConvTranspose2d",
    "ReciprocalSquareRoot", "Log", "Gelu", "Tanh", "Exp", "Sin", "Copy", "Cos",
], start=1))  # fmt: skip


@dataclass
class Contents:
    nodes: Counter[str] = field(default_factory=Counter)
    # Weights inside the delegates. Newer files keep them in the program's named data instead.
    weight_bytes: int = 0


def read_xnnpack(path: Path, payloads: list[Span]) -> Contents:
    contents = Contents()
    with mapped(path, "XNNPACK delegate") as data:
        budget = Budget(len(data))
        for span in payloads:
            buffer = Buffer(data, span.offset, span.offset + span.size, budget)
            if buffer.identifier == b"XH00":
                offset, size, weights_offset, weights_size = buffer.unpack("IIIQ", span.offset + 10)
                buffer.check(span.offset + offset, size)
                if weights_size:
                    buffer.check(span.offset + weights_offset, weights_size)
                contents.weight_bytes += weights_size
                buffer = Buffer(data, span.offset + offset, span.offset + offset + size, budget)
            if not buffer.identifier.startswith(b"XN"):
                raise DamagedError(f"no XNNPACK graph starts at byte {buffer.start:,}")
            graph = buffer.root()
            kinds = (node.number(0, "B") for node in graph.tables(1))
            contents.nodes.update(_NODES.get(kind, f"node {kind}") for kind in kinds)
            contents.weight_bytes += sum(constant.span(0)[1] for constant in graph.tables(6))
    return contents
