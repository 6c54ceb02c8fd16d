"""LiteRT's list, with a line of versions for each operator, and the op resolver that registers just those."""

import json
import re

from packhouse_shared.errors import InputError
from packhouse_shared.formats import FORMATS, NOTICE
from packhouse_shared.readers.graphs import Kernels
from packhouse_shared.readers.litert.names import OPERATORS

_LINE = re.compile(r"([A-Za-z_][\w.-]*)((?:[\s,]+\d{1,9})+)[\s,]*", re.ASCII)


def list_files(kernels: Kernels) -> dict[str, str]:
    versions = {name: sorted(map(int, each)) for name, each in sorted(kernels.items())}
    lines = [f"{name} {' '.join(map(str, each))}" for name, each in versions.items()]
    return {
        str(FORMATS["litert"].operator_list): "\n".join([f"# {NOTICE}", *lines, ""]),
        "op_resolver.cc": _resolver(versions),
    }


def _resolver(versions: dict[str, list[int]]) -> str:
    """It defines the function that LiteRT's own `generate_op_registrations` does."""
    declarations, calls = [], []
    for name, each in versions.items():
        limits = f"{min(each)}, {max(each)}"
        if name in OPERATORS:
            kernel = f"::tflite::ops::builtin::Register_{name}()"
            calls.append(f"resolver->AddBuiltin(::tflite::BuiltinOperator_{name}, {kernel}, {limits});")
        else:
            function = "Register_" + re.sub(r"(?<=[a-z0-9])(?=[A-Z])|\W", "_", name).upper()
            declarations.append(f"namespace tflite::ops::custom {{ TfLiteRegistration* {function}(); }}")
            calls.append(
                f"resolver->AddCustom({json.dumps(name)}, ::tflite::ops::custom::{function}(), {limits});"
            )
    lines = [
        f"// {NOTICE}",
        '#include "tflite/kernels/builtin_op_kernels.h"',
        '#include "tflite/mutable_op_resolver.h"',
        "",
        *declarations,
        "void RegisterSelectedOps(::tflite::MutableOpResolver* resolver) {",
        *(f"  {call}" for call in calls),
        "}",
    ]
    return "\n".join([*lines, ""])


def parse_list(text: str, name: str) -> Kernels | None:
    lines = [(number, line.partition("#")[0].strip()) for number, line in enumerate(text.split("\n"), 1)]
    lines = [(number, line) for number, line in lines if line]
    if not (lines and _LINE.fullmatch(lines[0][1])):
        return None
    kernels: dict[str, frozenset[str]] = {}
    for number, line in lines:
        found = _LINE.fullmatch(line)
        if not found:
            raise InputError(f"{name}:{number}: write an operator and its versions, like CONV_2D 1 5")
        versions = {str(int(each)) for each in re.findall(r"\d+", found[2])}
        kernels[found[1]] = kernels.get(found[1], frozenset()) | versions
    return kernels
