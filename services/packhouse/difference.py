"""Compares two packages, of the same format or not."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from packhouse_shared.hashing import hash_path
from packhouse_shared.readers.describe import describe
from packhouse_shared.readers.description import Description
from packhouse_shared.readers.mil.containers import read_any_model
from packhouse_shared.readers.mil.model import Model
from packhouse_shared.readers.mil.report.description import describe_coreml
from packhouse_shared.readers.mil.report.fingerprint import program_digest, weight_digests
from packhouse_shared.readers.sniffing import package_format

# How a model is wrapped, and what only repeats another key.
_IGNORED = {
    "container", "specification_version", "build_info", "warnings", "heaviest_layers", "source_interface",
    "delegation.portable", "device_rules",
}  # fmt: skip
_TENSOR_LISTS = ("inputs", "outputs", "states")


class Change(BaseModel):
    """None stands for something that one side lacks."""

    what: str
    a: Any
    b: Any


class WeightChanges(BaseModel):
    same: int
    changed: list[str]
    only_in_a: list[str]
    only_in_b: list[str]


class Difference(BaseModel):
    # Nothing that was compared differs.
    same: bool
    changes: list[Change]
    # For two ML Programs: whether they compute the same, weights apart, and how their weights compare.
    same_program: bool | None = None
    weights: WeightChanges | None = None
    # For anything else, the files are compared.
    same_bytes: bool | None = None


def compare(a: Path, b: Path) -> Difference:
    (first, first_model), (second, second_model) = _read(a), _read(b)
    before, after = _facts(first), _facts(second)
    if first.format != second.format:
        shared = Description.model_fields
        before, after = (
            {k: v for k, v in each.items() if k.split(".")[0] in shared} for each in (before, after)
        )
    groups = list(dict.fromkeys(key.split(".")[0] for key in before | after))
    changes = [
        Change(what=key, a=before.get(key), b=after.get(key))
        for key in sorted(before | after, key=lambda key: groups.index(key.split(".")[0]))
        if before.get(key) != after.get(key)
    ]
    if not (first_model and second_model):
        same_bytes = hash_path(a) == hash_path(b)
        return Difference(same=same_bytes, changes=changes, same_bytes=same_bytes)
    same_program = program_digest(first_model) == program_digest(second_model)
    weights = _weight_changes(weight_digests(first_model), weight_digests(second_model))
    same_weights = weights is None or not (weights.changed or weights.only_in_a or weights.only_in_b)
    same = same_program and same_weights and not changes
    return Difference(same=same, changes=changes, same_program=same_program, weights=weights)


def _read(path: Path) -> tuple[Description, Model | None]:
    if package_format(path).name != "coreml":
        return describe(path), None
    model = read_any_model(path)
    return describe_coreml(model), model if isinstance(model, Model) else None


def _facts(description: Description) -> dict[str, Any]:
    data = description.model_dump(mode="json", serialize_as_any=True, exclude_none=True)
    if len(data.get("functions", ())) == 1:
        del data["functions"]
    facts: dict[str, Any] = {}
    _flatten(data, "", facts)
    return facts


def _flatten(data: dict[str, Any], prefix: str, facts: dict[str, Any]) -> None:
    for name, value in data.items():
        key = prefix + name
        if key in _IGNORED or name == "heaviest_layers":
            continue
        if name == "methods" and all(isinstance(each, dict) for each in value):
            value = {each.pop("name"): each for each in value} if len(value) > 1 else {}
        if name in _TENSOR_LISTS and isinstance(value, list):
            facts[key] = [each["name"] for each in value]
            facts.update((f"{key}.{each.pop('name')}", each) for each in value)
        elif isinstance(value, dict):
            _flatten(value, f"{key}.", facts)
        else:
            facts[key] = value


def _weight_changes(a: dict[str, str] | None, b: dict[str, str] | None) -> WeightChanges | None:
    if a is None or b is None:
        return None
    return WeightChanges(
        same=sum(b.get(name) == digest for name, digest in a.items()),
        changed=[name for name in a if name in b and a[name] != b[name]],
        only_in_a=[name for name in a if name not in b],
        only_in_b=[name for name in b if name not in a],
    )
