"""An app is a set of models. These are the lists and files that its native build takes."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packhouse_shared.errors import InputError
from packhouse_shared.formats import NOTICE, FormatName
from packhouse_shared.operators.changes import Item, additions
from packhouse_shared.operators.graph import Graph, builtin_graph
from packhouse_shared.operators.kernels import kernel_files, kernel_list
from packhouse_shared.operators.lists import OperatorList, merge
from packhouse_shared.operators.names import IDENTIFIER, check_names
from packhouse_shared.operators.native import executorch_snippets, mobile_header
from packhouse_shared.operators.needs import Needs
from packhouse_shared.operators.provenance import in_order, model_configs, model_records
from packhouse_shared.operators.reading import parse_list
from packhouse_shared.operators.selection import Mode, executorch_list, lite_list
from packhouse_shared.operators.sources import SELECTED, read_needs
from packhouse_shared.operators.writing import list_data, list_text, write_files
from packhouse_shared.publishing import Folder

PROVENANCE = "provenance.json"
# In a list's place: the build links a whole runtime, as the prebuilt ones are.
EVERY_OPERATOR = "all"


@dataclass(frozen=True)
class Selection:
    """What an app links, for each runtime. One that is part of the system needs nothing."""

    lite: OperatorList = field(default_factory=OperatorList)
    executorch: OperatorList = field(default_factory=OperatorList)
    backends: list[str] = field(default_factory=list)
    # Of every format with a list of its own kind.
    kernels: OperatorList = field(default_factory=OperatorList)

    @property
    def by_format(self) -> dict[str, OperatorList]:
        own = {name: OperatorList(kernels={name: each}) for name, each in self.kernels.kernels.items()}
        return {"executorch": self.executorch, "lite": self.lite} | own

    def of(self, format_name: str) -> OperatorList:
        return self.by_format.get(format_name, OperatorList())

    @property
    def whole(self) -> OperatorList:
        return merge([self.lite, self.executorch, self.kernels])

    def additions(self, new: "Selection") -> list[Item]:
        backends = [Item("backend", name) for name in new.backends if name not in self.backends]
        pairs = ((self.lite, new.lite), (self.executorch, new.executorch), (self.kernels, new.kernels))
        return [*(item for pair in pairs for item in additions(*pair)), *backends]

    def to_json(self) -> dict[str, Any]:
        return {
            "lite": list_data(self.lite),
            "executorch": list_data(self.executorch),
            "backends": self.backends,
        } | ({"kernels": list_data(self.kernels)["kernels"]} if self.kernels.kernels else {})

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Selection":
        check_names(data["backends"], IDENTIFIER, "a backend")
        lite, executorch = (parse_list(json.dumps(data[key]), key) for key in ("lite", "executorch"))
        kernels = parse_list(json.dumps({"kernels": data.get("kernels")}), "kernels")
        return cls(lite, executorch, data["backends"], kernels)


def select(models: Sequence[Needs], graph: Graph | None = None, mode: Mode = "safe") -> Selection:
    programs = [model for model in models if model.format == "executorch"]
    return Selection(
        lite=lite_list((model for model in models if model.format == "lite"), graph or builtin_graph(), mode),
        executorch=executorch_list(programs),
        backends=sorted({name for model in programs for name in model.backends}),
        kernels=kernel_list(models),
    )


def settle(needed: Selection, earlier: Selection | None) -> Selection:
    """What is linked stays while it is enough, so that an update that needs nothing new rebuilds nothing."""
    return earlier if earlier and not earlier.additions(needed) else needed


def compare(
    old: Sequence[Needs], new: Sequence[Needs], graph: Graph, mode: Mode
) -> tuple[list[Item], list[Item]]:
    """What `new` adds, and what it leaves unused. A list may serve both runtimes, and names no backends."""
    selections = [select(models, graph, mode) for models in (old, new)]
    before, after = (selection.whole for selection in selections)
    added, removed = additions(before, after), additions(after, before)
    if not any(model.listed for model in (*old, *new)):
        had, has = (set(selection.backends) for selection in selections)
        added += [Item("backend", name) for name in sorted(has - had)]
        removed += [Item("backend", name) for name in sorted(had - has)]
    return added, removed


def app_files(linked: Selection, models: Iterable[Needs], **settings: str) -> dict[str, str]:
    """By path. `settings` are recorded as provenance."""
    models = in_order(models)
    pytorchs = merge([linked.lite, linked.executorch])
    files = {SELECTED: list_text(pytorchs), "selected_mobile_ops.h": mobile_header(linked.lite)}
    files |= kernel_files(linked.kernels)
    snippets = {SELECTED: list_text(linked.executorch)} | executorch_snippets(
        linked.executorch, linked.backends
    )
    files |= {f"executorch/{name}": text for name, text in snippets.items()}
    files["all_mobile_model_configs.yaml"] = model_configs(models)
    provenance = {"settings": settings, "models": model_records(models), "linked": linked.to_json()}
    return files | {PROVENANCE: json.dumps(provenance, indent=1, sort_keys=True) + "\n"}


def write_app_files(folder: Folder, files: Mapping[str, str]) -> dict[str, bool]:
    """A file is an earlier merge's if that left its provenance, and the file has not lost its notice."""

    def is_ours(name: str) -> bool:
        path = folder.path / name
        return path.is_file() and (NOTICE not in files[name] or NOTICE.encode() in path.read_bytes())

    merged_before = _provenance(folder.path).keys() >= {"settings", "models", "linked"}
    return write_files(folder, files, list(filter(is_ours, files)) if merged_before else [])


def _provenance(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / PROVENANCE).read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError):
        return {}


def earlier_selection(folder: Path, models: Iterable[Needs], **settings: str) -> Selection | None:
    """What the last merge into `folder` linked, unless the settings changed or a model was removed."""
    try:
        provenance = _provenance(folder)
        if provenance["settings"] != settings or len(provenance["models"]) > len(in_order(models)):
            return None
        return Selection.from_json(provenance["linked"])
    except (ValueError, KeyError, TypeError, RecursionError, InputError):
        return None


def read_linked(path: Path, runtime: FormatName | None = None) -> OperatorList:
    """What a build links that was made from this list or folder of lists, or for just these models."""
    if path.name.lower() == EVERY_OPERATOR and not path.exists():
        return OperatorList(include_all_operators=True, include_all_non_op_selectives=True)
    models = read_needs(path)
    if lists := [model.listed for model in models if model.listed]:
        return merge(lists)
    return select([model for model in models if runtime in (None, model.format)]).whole
