"""Describes an ExecuTorch program: its interface, and what runs in delegates and in portable kernels."""

from collections import Counter
from pathlib import Path

from pydantic import BaseModel

from packhouse_shared.errors import InputError, RefusedError
from packhouse_shared.interface import INTERFACE_KEY, Dimension, Interface, Range
from packhouse_shared.readers.description import DescribedTensor, Description
from packhouse_shared.readers.flatbuffer import DamagedError
from packhouse_shared.readers.mil import rules
from packhouse_shared.readers.pte_coreml import CORE_ML, read_delegate
from packhouse_shared.readers.pte_program import Constant, Method, Program, Value, read_pte
from packhouse_shared.readers.pte_xnnpack import XNNPACK, read_xnnpack
from packhouse_shared.readers.stored_interface import parse_interface

__all__ = ["PteDescription", "describe_pte", "read_pte"]

# Portable kernels for these are plain loops, many times slower than a backend's.
_HEAVY_KERNELS = ("convolution", "addmm", "mm", "bmm", "linear")


class PteMethod(BaseModel):
    name: str
    inputs: list[DescribedTensor]
    outputs: list[DescribedTensor]
    planned_memory_bytes: int


class BackendUse(BaseModel):
    calls: int
    payload_bytes: int
    # None for a backend whose payload is opaque.
    operators: dict[str, int] | None


class Delegation(BaseModel):
    """`share` is by count, not by time. An opaque delegate counts as one operator."""

    share: float
    share_is_lower_bound: bool
    delegated_operators: int
    portable_operators: int
    backends: dict[str, BackendUse]
    portable: dict[str, int]


class PteDescription(Description):
    methods: list[PteMethod]
    constants: dict[str, list[Constant]]
    backends: list[str]
    delegation: Delegation
    external_weight_bytes: int
    device_rules: list[rules.Finding] = []


def describe_pte(path: Path) -> PteDescription:
    program = read_pte(path)
    interface = parse_interface(program.constant(INTERFACE_KEY), path)
    methods = [_method(method, interface) for method in program.methods if method.constants is None]
    main = next((method for method in methods if method.name == "forward"), methods[0] if methods else None)
    calls: Counter[str] = Counter()
    for method in program.methods:
        calls.update(dict.fromkeys(method.kernel_keys, 0) | method.kernel_calls)
    backends, delegate_weight_bytes = _backends(path, program)
    delegation = _delegation(backends, calls)
    named_bytes = sum(span.size for span in set(program.named_data.values()))
    findings, unchecked = _device_rules(program)
    return PteDescription(
        format="executorch",
        inputs=main.inputs if main else [],
        outputs=main.outputs if main else [],
        operators=dict(calls.most_common()),
        weight_bytes=program.constant_bytes + named_bytes + delegate_weight_bytes,
        warnings=[*_warnings(program, delegation), *map(str, findings), *unchecked],
        device_rules=findings,
        source_interface=interface,
        methods=methods,
        constants={
            method.name: method.constants
            for method in program.methods
            if method.constants is not None and method.name != INTERFACE_KEY
        },
        backends=program.backends,
        delegation=delegation,
        external_weight_bytes=sum(program.external_tensors.values()),
    )


def _method(method: Method, interface: Interface | None) -> PteMethod:
    known = interface.methods if interface else []
    source = next((entry for entry in known if (entry.function or entry.name) == method.name), None)
    sides = []
    for side, values in (("input", method.inputs), ("output", method.outputs)):
        ports = [] if source is None else source.inputs if side == "input" else source.outputs
        features = {port.feature.name: port.feature for port in ports if port.feature}
        tensors = [_tensor(f"{side}_{index}", value) for index, value in enumerate(values)]
        if len(features) == len(tensors):
            for tensor, feature, value in zip(tensors, features.values(), values, strict=True):
                tensor.name = feature.name
                if value.dynamic and len(feature.shape) == len(value.shape):
                    tensor.shape = feature.shape
        sides.append(tensors)
    return PteMethod(
        name=method.name, inputs=sides[0], outputs=sides[1], planned_memory_bytes=method.planned_memory_bytes
    )


def _tensor(name: str, value: Value) -> DescribedTensor:
    # The file keeps only upper bounds, and doesn't say which dimensions vary.
    shape: list[Dimension] = [Range(min=0, max=size) if value.dynamic else size for size in value.shape]
    return DescribedTensor(name=name, dtype=value.dtype, shape=shape)


def _backends(path: Path, program: Program) -> tuple[dict[str, BackendUse], int]:
    uses = {name: BackendUse(calls=0, payload_bytes=0, operators=None) for name in program.backends}
    for delegate in program.delegates:
        uses[delegate.backend].calls += delegate.calls
    for backend, span in {(delegate.backend, delegate.span) for delegate in program.delegates}:
        uses[backend].payload_bytes += span.size
    weight_bytes = sum(use.payload_bytes for name, use in uses.items() if name != XNNPACK)
    if XNNPACK in uses:
        contents = read_xnnpack(path, [each.span for each in program.delegates if each.backend == XNNPACK])
        uses[XNNPACK].operators = dict(contents.nodes.most_common())
        weight_bytes += contents.weight_bytes
    return uses, weight_bytes


def _device_rules(program: Program) -> tuple[list[rules.Finding], list[str]]:
    """Also says which delegates could not be checked."""
    findings, unchecked = [], []
    for span in dict.fromkeys(each.span for each in program.delegates if each.backend == CORE_ML):
        try:
            findings += rules.check(read_delegate(span.read()))
        except (DamagedError, InputError, RefusedError):
            unchecked.append(
                f"device rules were not checked: no ML Program is in the delegate at byte {span.offset}"
            )
    return findings, unchecked


def _delegation(backends: dict[str, BackendUse], calls: Counter[str]) -> Delegation:
    portable = {
        name: count
        for name, count in calls.most_common()
        if not name.startswith(("executorch_prim::", "aten::sym_"))
    }
    inside = sum(
        use.calls if use.operators is None else sum(use.operators.values()) for use in backends.values()
    )
    outside = sum(portable.values())
    return Delegation(
        share=round(inside / (inside + outside), 4) if inside else 0.0,
        share_is_lower_bound=outside > 0 and any(use.operators is None for use in backends.values()),
        delegated_operators=inside,
        portable_operators=outside,
        backends=backends,
        portable=portable,
    )


def _warnings(program: Program, delegation: Delegation) -> list[str]:
    warnings = []
    heavy = [name for name in delegation.portable if name.split("::")[-1].split(".")[0] in _HEAVY_KERNELS]
    if heavy:
        listed = ", ".join(f"{name} ({delegation.portable[name]})" for name in heavy)
        warnings.append(f"these run in portable kernels, which are far slower than a backend: {listed}")
    if program.external_tensors:
        warnings.append(f"{len(program.external_tensors)} weights are in a .ptd file that must ship with it")
    if program.bundled:
        warnings.append("this is a bundled program with test cases; apps load the plain .pte inside it")
    return warnings
