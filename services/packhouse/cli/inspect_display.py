"""Descriptions and differences as text for people."""

import json
import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from packhouse.cli.output import printable
from packhouse_shared.interface import format_shape
from packhouse_shared.readers.description import DescribedTensor, Description
from packhouse_shared.readers.graph_description import GraphDescription
from packhouse_shared.readers.mil.report.description import CoreMLDescription, FunctionDescription
from packhouse_shared.readers.pte import PteDescription
from packhouse_shared.readers.ptl import PtlDescription
from packhouse_shared.units import amount_text, size_text

if TYPE_CHECKING:
    from packhouse.difference import Difference

_LABEL_WIDTH = 14
_LONGEST_VALUE = 200
_LISTED = 5


def _section(label: str, lines: Iterable[str], *, wrap: bool = False) -> None:
    width = max(20, shutil.get_terminal_size((120, 0)).columns - _LABEL_WIDTH)
    for line in map(printable, lines):
        # A no-break space keeps a name and its count together.
        for part in (
            textwrap.wrap(line.replace(" (", "\xa0("), width, break_long_words=False) if wrap else [line]
        ):
            print(f"{label:<{_LABEL_WIDTH - 1}} {part}".replace("\xa0", " ").rstrip())
            label = ""


def _columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)) for row in rows]


def _counts(counts: Mapping[str, int]) -> list[str]:
    return [", ".join(f"{name} ({count})" for name, count in counts.items())]


def _tensors(label: str, tensors: Sequence[DescribedTensor]) -> None:
    rows = []
    for tensor in tensors:
        notes = format_shape(tensor.shape)
        if image := getattr(tensor, "image", None):
            notes += f", {image} image"
        if default := getattr(tensor, "default_shape", None):
            notes += f", by default {default}"
        rows.append((tensor.name, tensor.dtype, notes))
    _section(label, _columns(rows))


def print_description(description: Description) -> None:
    weights = size_text(description.weight_bytes)
    if isinstance(description, CoreMLDescription):
        _coreml(description)
    elif isinstance(description, PteDescription):
        _executorch(description)
    elif isinstance(description, PtlDescription):
        _lite(description)
    elif isinstance(description, GraphDescription):
        _graphs(description)
    if by_type := getattr(description, "weight_bytes_by_type", None):
        weights += ": " + ", ".join(f"{dtype} {size_text(size)}" for dtype, size in by_type.items())
    _section("weights", [weights])
    _section("operators", _counts(description.operators), wrap=True)
    for warning in description.warnings:
        _section("warning", [warning], wrap=True)


def _coreml(description: CoreMLDescription) -> None:
    facts = [f"Core ML {description.model_type} ({description.container})"]
    facts += [f"opset {description.opset}"] if description.opset else []
    facts += [f"needs iOS {description.min_os.removeprefix('ios')} or later"] if description.min_os else []
    _section("format", [", ".join(facts)])
    notes = description.about | description.metadata
    _section("metadata", _columns([(key, value[:_LONGEST_VALUE]) for key, value in notes.items()]))
    if description.class_count is not None:
        _section("classes", [str(description.class_count)])
    for name, function in description.functions.items():
        if len(description.functions) > 1:
            _section("function", [name + (" (default)" if name == description.default_function else "")])
        _function(function)
    if not description.functions:
        _tensors("inputs", description.inputs)
        _tensors("outputs", description.outputs)


def _function(function: FunctionDescription) -> None:
    _tensors("inputs", function.inputs)
    _tensors("outputs", function.outputs)
    _tensors("states", function.states)
    peak = size_text(function.peak_activation_bytes)
    cost = f"{amount_text(function.flops, 'FLOP')}, {peak} of activations at the peak"
    cost += ", at the default shapes" if any(each.default_shape for each in function.inputs) else ""
    _section("cost", [f"at least {cost}" if function.costs_are_lower_bounds else cost])
    share, count = function.neural_engine_share, function.hand_overs
    _section("Neural Engine", [f"about {share:.0%} of the work can run there; hand-overs: {count}"])
    rows = [
        (
            each.name,
            each.operator,
            amount_text(each.flops, "FLOP"),
            f"{each.flops / function.flops:.0%}",
            str(each.output_shape),
        )
        for each in function.heaviest_layers[:_LISTED]
    ]
    _section("heaviest", _columns(rows))


def _executorch(description: PteDescription) -> None:
    _section("format", ["ExecuTorch program"])
    for method in description.methods:
        _section(
            "method", [f"{method.name}, with {size_text(method.planned_memory_bytes)} of planned memory"]
        )
        _tensors("inputs", method.inputs)
        _tensors("outputs", method.outputs)
    delegation = description.delegation
    bound = "at least " if delegation.share_is_lower_bound else ""
    total = delegation.delegated_operators + delegation.portable_operators
    _section("delegated", [f"{bound}{delegation.share:.0%} of {total} operators"])
    for name, use in delegation.backends.items():
        _section("backend", [f"{name}, in {use.calls} calls", *_counts(use.operators or {})], wrap=True)
    _section("portable", _counts(delegation.portable), wrap=True)


def _graphs(description: GraphDescription) -> None:
    _section("format", [description.title])
    _section(
        "about", _columns([(key, each[:_LONGEST_VALUE]) for key, each in description.about.items() if each])
    )
    for method in description.methods:
        _section("method", [method.name])
        _tensors("inputs", method.inputs)
        _tensors("outputs", method.outputs)
        _tensors("states", method.states)


def _lite(description: PtlDescription) -> None:
    _section("format", [f"PyTorch Mobile, bytecode {description.bytecode_version}"])
    _section("methods", [", ".join(description.methods)], wrap=True)
    _tensors("inputs", description.inputs)
    _tensors("outputs", description.outputs)
    _section("backends", description.backends)
    _section("classes", description.custom_classes)


def print_difference(difference: "Difference") -> None:
    rows = [
        (each.what, _value(each.a), _value(each.b), _growth(each.a, each.b)) for each in difference.changes
    ]
    if rows:
        for line in _columns([("", "A", "B", ""), *rows]):
            print(printable(line).rstrip())
    if difference.same_bytes is not None:
        _section("bytes", ["the same" if difference.same_bytes else "different"])
        return
    _section("program", ["the same" if difference.same_program else "different"])
    weights = difference.weights
    if weights is None:
        _section("weights", ["not compared, as a weight file is absent"])
        return
    groups = {"changed": weights.changed, "only in A": weights.only_in_a, "only in B": weights.only_in_b}
    lines = [
        f"{len(names)} {label}: {', '.join(names[:_LISTED])}{', ...' if len(names) > _LISTED else ''}"
        for label, names in groups.items()
        if names
    ]
    _section("weights", [f"{weights.same} the same", *lines], wrap=True)


def _value(value: Any) -> str:
    if isinstance(value, dict) and "dtype" in value:
        extras = {key: each for key, each in value.items() if key not in ("dtype", "shape")}
        tensor = DescribedTensor(name="", dtype=value["dtype"], shape=value["shape"])
        value = f"{tensor.dtype} {format_shape(tensor.shape)} {json.dumps(extras) if extras else ''}".rstrip()
    text = "-" if value is None else f"{value:,}" if type(value) is int else str(value)
    return textwrap.shorten(text, 60, placeholder="...") if len(text) > 60 else text


def _growth(a: Any, b: Any) -> str:
    return f"{b / a - 1:+.1%}" if type(a) is int and type(b) is int and a else ""
