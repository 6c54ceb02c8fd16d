"""Describes a PyTorch Mobile (lite interpreter) file."""

from pathlib import Path

from packhouse_shared.interface import INTERFACE_KEY
from packhouse_shared.readers.description import DescribedTensor, Description
from packhouse_shared.readers.ptl_module import Function, Module, read_ptl
from packhouse_shared.readers.stored_interface import parse_interface


class PtlDescription(Description):
    methods: list[str]
    bytecode_version: int
    operator_version: int
    backends: list[str]
    custom_classes: list[str]


def describe_ptl(path: Path) -> PtlDescription:
    module = read_ptl(path)
    interface = parse_interface(module.extra_files.get(INTERFACE_KEY), path)
    methods = _methods(module)
    name = "forward" if "forward" in methods else next(iter(methods), None)
    known = interface.methods if interface else []
    source = next((method for method in known if (method.function or method.name) == name), None)
    inputs: list[DescribedTensor] = []
    outputs: list[DescribedTensor] = []
    warnings = []
    if source:
        for side, ports in ((inputs, source.inputs), (outputs, source.outputs)):
            features = {port.feature.name: port.feature for port in ports if port.feature}
            side += [DescribedTensor(**dict(feature)) for feature in features.values()]
    elif name:
        inputs = [DescribedTensor(name=each, dtype=kind, shape=[]) for each, kind in methods[name].arguments]
        outputs = [
            DescribedTensor(name=f"output_{index}", dtype=kind, shape=[])
            for index, kind in enumerate(methods[name].results)
        ]
        warnings.append("a .ptl stores no shapes or element types, so only TorchScript types are shown")
    return PtlDescription(
        format="lite",
        inputs=inputs,
        outputs=outputs,
        operators=dict(sorted(module.operators.items(), key=lambda item: (-item[1], item[0]))),
        weight_bytes=module.weight_bytes,
        warnings=warnings,
        source_interface=interface,
        methods=list(methods),
        bytecode_version=module.bytecode_version,
        operator_version=module.operator_version,
        backends=module.backends,
        custom_classes=sorted(module.custom_classes),
    )


def _methods(module: Module) -> dict[str, Function]:
    """The public functions of the top module, whose class comes first in the file."""
    public = [
        (*function.qualified_name.rpartition(".")[::2], function)
        for function in module.functions
        if not function.qualified_name.rpartition(".")[2].startswith("__")
    ]
    return {name: function for owner, name, function in public if owner == public[0][0]}
