"""Finds the models that need an operator, and how."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from packhouse_shared.operators.graph import BASE, Graph
from packhouse_shared.operators.lists import ROOT, base_name
from packhouse_shared.operators.names import base_operators
from packhouse_shared.operators.needs import Needs

How = Literal["root", "closure", "traced", "listed", "base"]


@dataclass(frozen=True)
class Reason:
    model: str
    how: How
    # From the operator that the model calls to the one asked about.
    chain: list[str]


def why(operator: str, models: Iterable[Needs], graph: Graph) -> list[Reason]:
    """A name without an overload asks about the whole family."""
    found = ((model, _reason(operator, model, graph)) for model in models)
    return [Reason(model.label, *reason) for model, reason in found if reason]


def _reason(operator: str, model: Needs, graph: Graph) -> tuple[How, list[str]] | None:
    def first(names: Iterable[str]) -> str | None:
        return min((name for name in names if operator in (name, base_name(name))), default=None)

    if root := first(model.operators):
        return "root", [root]
    if model.listed:
        flags = model.listed.flags(operator)
        name = operator if flags is not None else first(model.listed.operators)
        chain = name and not (flags or 0) & ROOT and graph.chain(model.operators, operator)
        return ("listed", chain or [name]) if name else None
    if model.format != "lite":
        return None
    if chain := graph.chain(model.operators, operator):
        return "closure", [min(name for name in model.operators if base_name(name) == chain[0]), *chain[1:]]
    if model.trace and (chain := graph.chain(model.trace.all_operators, operator)):
        return "traced", chain
    chain = graph.chain([*base_operators(), BASE], operator)
    return ("base", chain) if chain else None
