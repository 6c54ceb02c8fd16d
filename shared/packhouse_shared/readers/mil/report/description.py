"""What `packhouse inspect` reports for a Core ML model."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from packhouse_shared.interface import INTERFACE_KEY, Interface
from packhouse_shared.readers.description import DescribedTensor, Description
from packhouse_shared.readers.mil import rules
from packhouse_shared.readers.mil.containers import OlderModel
from packhouse_shared.readers.mil.features import ModelDescription
from packhouse_shared.readers.mil.model import Feature, Function, Model, Signature
from packhouse_shared.readers.mil.program import Operation, long_name
from packhouse_shared.readers.mil.report import costs, older
from packhouse_shared.readers.mil.report.constants import Constants
from packhouse_shared.readers.mil.report.fp16 import Fp16Hazards
from packhouse_shared.readers.mil.report.neural_engine import Placement
from packhouse_shared.readers.mil.report.sizes import Sizes
from packhouse_shared.readers.stored_interface import parse_interface

# The first iOS that reads each version of the specification.
_FIRST_IOS = {1: 11, 2: 11.2, 3: 12, 4: 13, 5: 14, 6: 15, 7: 16, 8: 17, 9: 18, 10: 26}
_HEAVIEST = 10
_NAMED_PLACES = 3


class CoreMLTensor(DescribedTensor):
    default_shape: list[int] | None = None
    enumerated_shapes: list[list[int]] | None = None
    image: str | None = None


class Layer(BaseModel):
    name: str
    operator: str
    flops: int
    weight_bytes: int
    output_shape: list[int]


class FunctionDescription(BaseModel):
    """Flexible inputs are measured at their default shapes."""

    inputs: list[CoreMLTensor]
    outputs: list[CoreMLTensor]
    states: list[CoreMLTensor]
    flops: int
    peak_activation_bytes: int
    # A loop's body is counted once, and a size that only a run decides as 1.
    costs_are_lower_bounds: bool
    # Estimates: the share of the FLOPs that can run there, and how often data enters or leaves it.
    neural_engine_share: float
    hand_overs: int
    heaviest_layers: list[Layer]


class CoreMLDescription(Description):
    """`inputs`, `outputs` and the costs are those of the default function. The counts cover all functions."""

    container: str
    model_type: str = "mlProgram"
    opset: str | None = None
    min_os: str | None = None
    specification_version: int | None = None
    states: list[CoreMLTensor] = []
    weight_bytes_by_type: dict[str, int] = {}
    flops: int | None = None
    peak_activation_bytes: int | None = None
    heaviest_layers: list[Layer] = []
    default_function: str | None = None
    functions: dict[str, FunctionDescription] = {}
    class_count: int | None = None
    device_rules: list[rules.Finding] = []
    about: dict[str, str] = {}
    metadata: dict[str, str] = {}
    build_info: dict[str, str] = {}


def describe_coreml(model: Model | OlderModel) -> CoreMLDescription:
    if isinstance(model, OlderModel):
        return _describe_older(model)
    weights = costs.all_weights(model)
    by_type: Counter[str] = Counter()
    absent = set()
    for blob, type_ in weights.items():
        by_type[long_name(type_.dtype)] += type_.nbytes
        if model.container == "mlpackage" or model.weights.has(blob):
            model.weights.check(blob, type_)
        else:
            absent.add(blob.file.removeprefix("@model_path/"))
    warnings = [f"{file} is absent, so the model can't be run" for file in sorted(absent)]
    findings = rules.check(model)
    warnings += map(str, findings)
    functions = {
        name: _function(each, warnings, len(model.functions) > 1) for name, each in model.functions.items()
    }
    main, labels = functions[model.default_function], model.function().class_labels
    operators = Counter(
        op.type for each in model.functions.values() for op in each.block.walk() if op.type != "const"
    )
    opset = max(function.opset for function in model.functions.values())
    return CoreMLDescription(
        format="coreml",
        inputs=list(main.inputs),
        outputs=list(main.outputs),
        operators=dict(operators.most_common()),
        weight_bytes=by_type.total(),
        warnings=warnings,
        source_interface=_interface(model),
        container=model.container,
        opset=f"ios{opset}",
        min_os=f"ios{max(opset, _FIRST_IOS.get(model.specification_version or 0, 0))}",
        specification_version=model.specification_version,
        states=main.states,
        weight_bytes_by_type=dict(by_type.most_common()),
        flops=main.flops,
        peak_activation_bytes=main.peak_activation_bytes,
        heaviest_layers=main.heaviest_layers,
        default_function=model.default_function,
        functions=functions,
        class_count=None if labels is None else len(labels),
        device_rules=findings,
        about=model.about,
        metadata={key: value for key, value in sorted(model.metadata.items()) if key != INTERFACE_KEY},
        build_info=model.build_info,
    )


def _interface(model: Model) -> Interface | None:
    return parse_interface(model.metadata.get(INTERFACE_KEY), Path(model.name))


def _tensors(features: list[Feature]) -> list[CoreMLTensor]:
    return [
        CoreMLTensor(
            name=each.name,
            dtype=each.dtype,
            shape=each.shape,
            default_shape=each.default_shape,
            enumerated_shapes=each.enumerated_shapes or None,
            image=each.image,
        )
        for each in features
    ]


def _function(function: Function, warnings: list[str], one_of_several: bool) -> FunctionDescription:
    constants = Constants(function.block)
    sizes = Sizes(function, constants)
    work = {op: costs.flops(op, sizes, constants) for op in function.block.walk() if not op.is_constant}
    placement = Placement(function, constants, sizes)
    staying = sum(flops for op, flops in work.items() if op not in placement.elsewhere)
    found = _grouped("fp16", Fp16Hazards(function.block, sizes, constants).find())
    found += _grouped("Neural Engine", placement.findings())
    found += [f"Neural Engine (estimate): {remark}" for remark in placement.remarks()]
    warnings += [f"{function.name}: {each}" if one_of_several else each for each in found]
    return FunctionDescription(
        inputs=_tensors(function.inputs),
        outputs=_tensors(function.outputs),
        states=_tensors(function.states),
        flops=sum(work.values()),
        peak_activation_bytes=costs.peak_activation_bytes(function.block, sizes, constants),
        costs_are_lower_bounds=any(
            op.type == "while_loop" or not all(map(sizes.is_known, op.outputs)) for op in work
        ),
        neural_engine_share=round(staying / max(1, sum(work.values())), 4),
        hand_overs=placement.hand_overs(),
        heaviest_layers=[
            Layer(
                name=op.outputs[0].name,
                operator=op.type,
                flops=work[op],
                weight_bytes=costs.weight_bytes(op, constants),
                output_shape=sizes.shape(op.outputs[0]),
            )
            for op in sorted(work, key=lambda op: -work[op])[:_HEAVIEST]
            if work[op]
        ],
    )


def _grouped(topic: str, findings: Iterable[tuple[str, Operation]]) -> list[str]:
    places: dict[str, list[str]] = {}
    for problem, operation in findings:
        places.setdefault(problem, []).append(
            operation.outputs[0].name if operation.outputs else operation.name
        )
    return [
        f"{topic} (estimate): {problem}: {', '.join(names[:_NAMED_PLACES])}"
        + (f" and {len(names) - _NAMED_PLACES} more" if len(names) > _NAMED_PLACES else "")
        for problem, names in places.items()
    ]


def _describe_older(model: OlderModel) -> CoreMLDescription:
    described = model.description or ModelDescription()
    signature = next(iter(described.signatures.values()), Signature([], [], []))
    contents, kind, version = older.Contents(), "unknown", None
    warning = "this compiled model has no model.mil, so only its interface can be read"
    if model.specification:
        with model.located.blamed():
            older.add_contents(model.specification, contents)
            kind, version = older.kind_of(model.specification)[1], model.specification.integer(1)
        warning = f"this is a {kind}, not an ML Program, so packhouse can describe it but not run it"
    return CoreMLDescription(
        format="coreml",
        inputs=list(_tensors(signature.inputs)),
        outputs=list(_tensors(signature.outputs)),
        operators=dict(contents.operators.most_common()),
        weight_bytes=contents.parameter_bytes,
        warnings=[warning],
        container=model.located.container,
        model_type=kind,
        min_os=f"ios{_FIRST_IOS[version]}" if version in _FIRST_IOS else None,
        specification_version=version,
        about=described.about,
        metadata=described.metadata,
    )
