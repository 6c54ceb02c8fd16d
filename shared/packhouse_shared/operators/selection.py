"""PyTorch's and ExecuTorch's rules for turning models into a list."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

from packhouse_shared.operators.graph import Graph
from packhouse_shared.operators.lists import ALL_OVERLOADS, ANY_KERNEL, ROOT, TRAINING, OperatorList, merge
from packhouse_shared.operators.names import base_operators
from packhouse_shared.operators.needs import Needs, Trace

# static: the closure of the roots. traced: the trace where a model has one, else static, as PyTorch does.
# safe: the closure of the roots, the trace and the base operators.
Mode = Literal["safe", "static", "traced"]


def static_list(roots: Iterable[str], graph: Graph, *, train: bool = False) -> OperatorList:
    roots = set(roots)
    flags = ALL_OVERLOADS | (TRAINING if train else 0)
    operators = dict.fromkeys(graph.closure(roots, train=train), flags) | dict.fromkeys(roots, flags | ROOT)
    return OperatorList(operators, include_all_non_op_selectives=bool(operators))


def traced_list(model: Needs, trace: Trace) -> OperatorList:
    flags = TRAINING if model.train else 0
    return OperatorList(
        operators=dict.fromkeys(trace.all_operators, flags) | dict.fromkeys(model.operators, flags | ROOT),
        kernel_metadata={tag: frozenset(dtypes) for tag, dtypes in (trace.kernel_dtypes or {}).items()},
        custom_classes=frozenset(model.custom_classes),
        build_features=frozenset(trace.build_features),
        include_all_non_op_selectives=trace.kernel_dtypes is None,
    )


def lite_list(models: Iterable[Needs], graph: Graph, mode: Mode) -> OperatorList:
    parts = []
    # The closure of a union is the union of the closures, so one walk serves all the models.
    roots: dict[bool, set[str]] = {False: set(), True: set()}
    seen: dict[bool, set[str]] = {False: set(), True: set()}
    for model in models:
        if model.listed:
            parts.append(model.listed)
        elif model.trace and mode == "traced":
            parts.append(traced_list(model, model.trace))
        else:
            parts.append(OperatorList(custom_classes=frozenset(model.custom_classes)))
            roots[model.train].update(model.operators)
            if mode == "safe":
                seen[model.train].update(base_operators(), model.trace.all_operators if model.trace else ())
    for train in (False, True):
        called = static_list(seen[train], graph, train=train)
        families = {name: flags & ~ROOT for name, flags in called.operators.items() if "." not in name}
        parts += [static_list(roots[train], graph, train=train), replace(called, operators=families)]
    return merge(parts)


def executorch_list(models: Iterable[Needs]) -> OperatorList:
    return merge(_executorch_list(model) for model in models)


def _executorch_list(model: Needs) -> OperatorList:
    listed = model.listed or OperatorList(
        operators=dict.fromkeys(model.operators, ROOT | TRAINING),
        et_kernel_metadata={name: frozenset(keys) for name, keys in model.kernel_keys.items() if keys},
    )
    # ExecuTorch's code generator registers no kernel for an operator without keys.
    keyless = dict.fromkeys(
        listed.operators.keys() - listed.et_kernel_metadata.keys(), frozenset([ANY_KERNEL])
    )
    return replace(listed, et_kernel_metadata={**listed.et_kernel_metadata, **keyless}) if keyless else listed
