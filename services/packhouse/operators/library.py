"""PyTorch's `pt_operator_library` rule, without Buck."""

import ast
import json
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from packhouse_shared.config.schema import Name, OneOrMore, Section, spelled, validate
from packhouse_shared.documents import Document, Location, canonical_key, parse_document, suggestion
from packhouse_shared.errors import InputError
from packhouse_shared.operators.graph import Graph
from packhouse_shared.operators.lists import OperatorList, merge
from packhouse_shared.operators.names import OPERATOR, base_operators, declared_operators, nearest
from packhouse_shared.operators.needs import Needs
from packhouse_shared.operators.selection import lite_list, static_list
from packhouse_shared.operators.writing import list_data, to_yaml
from packhouse_shared.text import read_text

_RULE = "pt_operator_library"
_MOST_PROBLEMS_SHOWN = 20

Backend = Literal["CPU", "QuantizedCPU", "SparseCPU"]


class Model(Section):
    name: str
    versions: OneOrMore[str] = Field(min_length=1)
    assets: OneOrMore[str] | None = None
    traced_backends: OneOrMore[Annotated[Backend, spelled(Backend)]] | None = None


class Rule(Section):
    name: Name
    ops: OneOrMore[str] = []
    exported_deps: OneOrMore[str] = []
    check_decl: bool = True
    train: bool = False
    model: Model | None = None
    include_all_operators: bool = False
    include_base_operators: bool = True
    # Buck's own, which don't change the list.
    labels: Any = None
    visibility: Any = None


class _Rules(Section):
    libraries: OneOrMore[Rule] = Field(min_length=1)


class Libraries:
    """The rules of one file: YAML, or a BUCK file whose calls have literal arguments."""

    def __init__(self, path: Path, models: Sequence[Needs], graph: Graph) -> None:
        self._document = _read_rules(path)
        self._models = [model for model in models if model.format == "lite" and not model.listed]
        self._graph = graph
        self._rules: dict[str, Rule] = {}
        self._places: dict[str, Location] = {}
        for index, rule in enumerate(validate(self._document, _Rules).libraries):
            if rule.name in self._rules:
                raise self._document.error(
                    ("libraries", index, "name"), f"two rules are called {rule.name!r}"
                )
            self._rules[rule.name], self._places[rule.name] = rule, ("libraries", index)
        self.warnings: list[str] = []

    def model_operators(self, name: str | None) -> str:
        """The `model_operators.yaml` of a rule, with all that it exports. By default, of the rule on top."""
        rules = self._with_dependencies(name or self._top())
        selected = {rule.name: self._selected_models(rule) for rule in rules}
        lists = {rule.name: self._own_list(rule, selected[rule.name]) for rule in rules}
        data = list_data(merge(lists.values()))
        for operator, entry in data["operators"].items():
            users = (rule for rule in rules if operator in lists[rule.name].operators)
            entry["debug_info"] = sorted({rule.model.name if rule.model else rule.name for rule in users})
        assets: dict[str, dict[str, list[str]]] = {}
        for model in (model for models in selected.values() for model in models if model.md5):
            assets.setdefault(model.asset or model.name, {"md5_hash": []})["md5_hash"].append(str(model.md5))
        provenance = {"asset_info": assets, "is_new_style_rule": any(rule.model for rule in rules)}
        return to_yaml(data | {"debug_info": [json.dumps(provenance)]})

    def _error(self, rule: Rule, message: str, *below: str | int) -> InputError:
        return self._document.error((*self._places[rule.name], *below), message)

    def _exported(self, rule: Rule) -> list[str]:
        names = [label.strip().rpartition(":")[2] for label in rule.exported_deps]
        for index, name in enumerate(names):
            if name not in self._rules:
                raise self._error(
                    rule,
                    f"no rule is called {name!r}; {suggestion(name, self._rules)}",
                    "exported_deps",
                    index,
                )
        return names

    def _top(self) -> str:
        exported = {name for rule in self._rules.values() for name in self._exported(rule)}
        tops = [name for name in self._rules if name not in exported] or list(self._rules)[:1]
        if len(tops) > 1:
            raise InputError(f"{self._document.name}: choose a rule with --name: {', '.join(tops)}")
        return tops[0]

    def _with_dependencies(self, name: str) -> list[Rule]:
        if name not in self._rules:
            raise InputError(
                f"{self._document.name}: no rule is called {name!r}; {suggestion(name, self._rules)}"
            )
        edges: dict[str, list[str]] = {}
        waiting = [name]
        while waiting:
            if (each := waiting.pop()) not in edges:
                edges[each] = self._exported(self._rules[each])
                waiting += edges[each]
        try:
            return [self._rules[each] for each in TopologicalSorter(edges).static_order()]
        except CycleError as error:
            cycle = error.args[1][::-1]
            raise self._error(
                self._rules[cycle[0]], f"a cycle: {' -> '.join(cycle)}", "exported_deps"
            ) from None

    def _selected_models(self, rule: Rule) -> list[Needs]:
        wanted = rule.model
        if not wanted or rule.include_all_operators:
            return []
        named = [model for model in self._models if model.name == wanted.name]
        if not named:
            known = sorted({model.name for model in self._models})
            hint = (
                suggestion(wanted.name, known) if known else "give its manifest or model config with --models"
            )
            raise self._error(rule, f"no lite model is called {wanted.name!r}; {hint}", "model", "name")
        versions = [model for model in named if model.version in (None, *wanted.versions)]
        selected = [
            model for model in versions if not wanted.assets or _asset_names(model) & set(wanted.assets)
        ]
        for index, asset in enumerate(wanted.assets or ()):
            if versions and not any(asset in _asset_names(model) for model in selected):
                hint = suggestion(asset, [str(model.asset) for model in versions])
                raise self._error(
                    rule, f"these versions have no asset {asset!r}; {hint}", "model", "assets", index
                )
        for index, version in enumerate(wanted.versions):
            # A bare file has no version, so it can stand for one only.
            if not any(model.version == version or (not model.version and index == 0) for model in selected):
                raise self._error(
                    rule, f"{wanted.name} has no version {version!r}", "model", "versions", index
                )
        traced = {backend for model in selected if model.trace for backend in model.trace.operators}
        if wanted.traced_backends and (others := sorted(traced.difference(wanted.traced_backends))):
            self.warnings.append(f"{wanted.name} also runs on {', '.join(others)}, whose operators are kept")
        return selected

    def _own_list(self, rule: Rule, models: list[Needs]) -> OperatorList:
        roots = self._checked_ops(rule)
        if rule.include_all_operators:
            return OperatorList(include_all_operators=True)
        if roots and rule.include_base_operators:
            roots += base_operators()
        return merge(
            [static_list(roots, self._graph, train=rule.train), lite_list(models, self._graph, "traced")]
        )

    def _checked_ops(self, rule: Rule) -> list[str]:
        names = [name.strip() for name in rule.ops]
        problems = []
        for index, name in enumerate(names):
            if not OPERATOR.fullmatch(name) or (rule.check_decl and name not in declared_operators()):
                near = nearest(name[:100], declared_operators())
                hint = (
                    f"did you mean {' or '.join(near)}?" if near else "for your own, set `check_decl: false`"
                )
                problems.append(
                    self._error(rule, f"there is no operator {name[:100]!r}; {hint}", "ops", index)
                )
            if len(problems) == _MOST_PROBLEMS_SHOWN:
                break
        if problems:
            raise InputError("\n".join(map(str, problems)))
        return names


def _asset_names(model: Needs) -> set[str]:
    return {model.asset, Path(model.asset).name, Path(model.asset).stem} if model.asset else set()


def _read_rules(path: Path) -> Document:
    text = read_text(path, 1_000_000)
    if f"\n{_RULE}(" in f"\n{text}":
        return _read_buck(text, str(path))
    document = parse_document(text, str(path))
    data = document.data
    if data is None or (isinstance(data, dict) and "libraries" in map(canonical_key, data)):
        return document
    prefix = ("libraries",) if isinstance(data, list) else ("libraries", 0)
    lines = {(*prefix, *location): line for location, line in document.lines.items()}
    return Document(document.name, {"libraries": data}, lines)


def _read_buck(text: str, name: str) -> Document:
    """Starlark's syntax is Python's. Nothing is evaluated."""
    try:
        statements = ast.parse(text).body
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise InputError(f"{name}:{getattr(error, 'lineno', 1)}: not a valid BUCK file") from None
    rules: list[dict[str, Any]] = []
    document = Document(name, {"libraries": rules})
    for call in (statement.value for statement in statements if isinstance(statement, ast.Expr)):
        if not (isinstance(call, ast.Call) and getattr(call.func, "id", None) == _RULE):
            continue
        place = ("libraries", len(rules))
        document.lines[place] = call.lineno
        rules.append({})
        for keyword in call.keywords:
            document.lines[(*place, str(keyword.arg))] = keyword.lineno
            try:
                rules[-1][str(keyword.arg)] = ast.literal_eval(keyword.value)
            except (ValueError, TypeError):
                raise document.error((*place, str(keyword.arg)), "only literal values can be read") from None
    return document
