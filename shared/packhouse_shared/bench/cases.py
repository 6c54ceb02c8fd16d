"""A case is one operator with one set of arguments, and how often each model calls it."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from packhouse_shared.bench.arguments import (
    DTYPE_SPELLINGS,
    Constant,
    TensorSpec,
    format_arguments,
    map_leaves,
    parse_arguments,
    tensors_in,
)
from packhouse_shared.errors import InputError

FLOAT_TYPES = ("float16", "bfloat16", "float32", "float64")
_COMPLEX_OF = {"float16": "complex32", "float32": "complex64", "float64": "complex128"}
_OPERATOR = re.compile(r"(?:torch\.ops\.)?([A-Za-z_]\w*)(?:\.|::)([A-Za-z_]\w*)(?:\.(\w+))?", re.ASCII)


@dataclass
class Case:
    operator: str
    args: str
    models: dict[str, int] = field(default_factory=dict)

    @property
    def calls(self) -> int:
        return sum(self.models.values())

    @property
    def key(self) -> str:
        return hashlib.sha256(f"{self.operator} {self.args}".encode()).hexdigest()[:32]


def operator_name(text: str) -> str | None:
    """`aten.relu.default` for each way to write it, or None for what is not an operator's name."""
    match = _OPERATOR.fullmatch(text) if len(text) < 200 else None
    return f"{match[1].lower()}.{match[2]}.{match[3] or 'default'}" if match else None


def short_name(operator: str) -> str:
    return operator.split(".")[1]


def dtype_name(text: str) -> str:
    if name := DTYPE_SPELLINGS.get(text.strip().lower().removeprefix("torch.")):
        return name
    raise InputError(f"unknown dtype {text!r}; write it like float32, bfloat16 or int64")


def merge(cases: Iterable[Case]) -> list[Case]:
    distinct: dict[tuple[str, str], Case] = {}
    for case in cases:
        if (known := distinct.get((case.operator, case.args))) is None:
            distinct[case.operator, case.args] = Case(case.operator, case.args, dict(case.models))
            continue
        for model, count in case.models.items():
            known.models[model] = known.models.get(model, 0) + count
    return list(distinct.values())


def _matches(patterns: Sequence[str], names: Iterable[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for name in names for pattern in patterns)


def select(
    cases: Iterable[Case],
    operators: Sequence[str] = (),
    models: Sequence[str] = (),
    dtypes: Sequence[str] = (),
) -> list[Case]:
    """Operators and models are glob patterns. An operator may leave out `aten.` and its overload."""
    operators = [pattern.replace("::", ".") for pattern in operators]
    wanted = set(map(dtype_name, dtypes))
    chosen = []
    for case in cases:
        space, name, overload = case.operator.split(".")
        if operators and not _matches(
            operators, (case.operator, f"{space}.{name}", f"{name}.{overload}", name)
        ):
            continue
        counts = {
            model: count
            for model, count in case.models.items()
            if not models or _matches(models, (model, model.rpartition("/")[2]))
        }
        if counts and (
            not wanted or any(each.dtype in wanted for each in tensors_in(parse_arguments(case.args)))
        ):
            chosen.append(Case(case.operator, case.args, counts))
    if not chosen:
        raise InputError("no case matches the filters; `--plan` without them lists every case")
    return chosen


def with_float_type(cases: Iterable[Case], dtype: str) -> list[Case]:
    """Gives every floating-point tensor and dtype argument this type, and merges cases that become equal."""
    dtype = dtype_name(dtype)
    if dtype not in FLOAT_TYPES:
        raise InputError(f"the dtype override is one of {', '.join(FLOAT_TYPES)}, not {dtype}")
    changes = dict.fromkeys(FLOAT_TYPES, dtype)
    changes |= dict.fromkeys(_COMPLEX_OF.values(), _COMPLEX_OF.get(dtype, "complex64"))

    def change(value: Any) -> Any:
        if isinstance(value, TensorSpec):
            return TensorSpec(value.shape, changes.get(value.dtype, value.dtype), value.stride)
        return Constant(changes.get(value.name, value.name)) if isinstance(value, Constant) else value

    return merge(
        Case(case.operator, format_arguments(map_leaves(change, parse_arguments(case.args))), case.models)
        for case in cases
    )


def to_log(cases: Iterable[Case]) -> str:
    """The form that PyTorch's own tools read."""
    lines, last = [], None
    for case in sorted(cases, key=lambda case: case.operator):
        if case.operator != last:
            lines.append(f"Operator: {case.operator}\n")
            last = case.operator
        lines.append(f"cnt: {case.calls}, {case.args}\n")
    return "".join(lines)
