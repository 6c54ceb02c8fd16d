"""Digests that are the same for a package and its compiled twin, whatever their inner names and order."""

import hashlib

from packhouse_shared.readers.mil.model import Model
from packhouse_shared.readers.mil.program import Blob, Block, Constant, Operand, TensorType
from packhouse_shared.readers.mil.report.constants import inline_values
from packhouse_shared.readers.mil.report.costs import stored_weights


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def program_digest(model: Model) -> str:
    """Covers the operations, their wiring and their inline constants, but not what the weight files hold."""
    return _digest(
        sorted(
            (name, _block(function.block, {each: each.name for each in function.block.inputs}))
            for name, function in model.functions.items()
        )
    )


def _block(block: Block, known: dict[Operand, str]) -> list[str]:
    effects = [""]
    for operation in block.operations:
        arguments = sorted(
            (key, [_operand(each, known) for each in values]) for key, values in operation.inputs.items()
        )
        inner = []
        for nested in operation.blocks:
            known.update((each, _digest(arguments, index)) for index, each in enumerate(nested.inputs))
            inner.append(_block(nested, known))
        own = _digest(operation.type, arguments, inner, effects[-1] if "state" in operation.type else "")
        for index, result in enumerate(operation.outputs):
            known[result] = (
                arguments[0][1][0] if operation.type == "const" else _digest(own, index, result.type)
            )
        if not operation.outputs:
            effects.append(own)
    return [*(known[each] for each in block.outputs), effects[-1]]


def _operand(operand: Operand, known: dict[Operand, str]) -> str:
    if not isinstance(operand, Constant):
        return known[operand]
    if isinstance(operand.data, Blob):
        return _digest(operand.type)
    return _digest(operand.type, inline_values(operand) or operand.data or [])


def weight_digests(model: Model) -> dict[str, str] | None:
    """By the name of the operation that holds each weight. None when a weight file is absent."""
    contents: dict[tuple[Blob, TensorType], str] = {}
    digests = {}
    for function in model.functions.values():
        for operation in function.block.walk():
            weights = list(stored_weights(operation))
            for weight in weights:
                if not model.weights.has(weight[0]):
                    return None
                if weight not in contents:
                    contents[weight] = _digest(
                        weight[1], hashlib.sha256(model.weights.read(*weight)).digest()
                    )
            if weights:
                prefix = f"{function.name}/" if len(model.functions) > 1 else ""
                name = operation.outputs[0].name if operation.outputs else operation.name
                digests[prefix + name] = _digest(sorted(contents[weight] for weight in weights))
    return digests
