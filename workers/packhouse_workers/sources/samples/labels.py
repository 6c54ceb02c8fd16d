"""The true classes of labelled samples."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from packhouse_shared.config import BuildConfig
from packhouse_shared.config.files import locate
from packhouse_shared.config.load import read_labels
from packhouse_shared.config.sample_files import Item
from packhouse_shared.documents import suggestion
from packhouse_shared.errors import Cause, InputError, RefusedError
from packhouse_workers.ir.tensors import Tensors, is_integral
from packhouse_workers.sources.model import SourceModel

# For one sample: the class of each row, by output. FIRST_OUTPUT stands for a name not yet known.
Labels = dict[str, list[int]]
FIRST_OUTPUT = ""
_UNLABELLED = -1


def model_labels(model: SourceModel, config: BuildConfig, root: Path) -> list[str]:
    """The config may rename the checkpoint's classes, but not move them."""
    given, own = config.labels, model.labels
    labels = read_labels(locate(root, given)) if isinstance(given, str) else given or own
    places = {name.casefold(): index for index, name in enumerate(own)}
    for index, (label, name) in enumerate(zip(labels, own, strict=False)):
        if label.casefold() in places and label.casefold() != name.casefold():
            finding = f"class {index} is {name!r}, and {label!r} is class {places[label.casefold()]}"
            hint = "keep the checkpoint's order, or leave `labels` out"
            raise RefusedError("`labels` contradicts the checkpoint", [Cause(finding, hint=hint)])
    return labels


def take_label_arrays(arrays: Tensors, inputs: Sequence[str]) -> Tensors:
    """Removes the arrays `labels` and `labels.OUTPUT`, also without the s."""
    names = [name for name in arrays if re.match(r"labels?(\.|$)", name, re.I) and name not in inputs]
    return {name: arrays.pop(name) for name in names}


def labels_of_arrays(arrays: Tensors, count: int) -> list[Labels]:
    labels: list[Labels] = [{} for _ in range(count)]
    for name, array in arrays.items():
        if array.is_complex() or not (is_integral(array.dtype) or (array == array.round()).all()):
            raise InputError(f"the array {name!r} must hold class numbers")
        if not count or not array.numel() or array.numel() % count:
            raise InputError(f"the array {name!r} has {array.numel()} labels, but there are {count} samples")
        for own, row in zip(labels, array.long().reshape(count, -1), strict=True):
            own[name.partition(".")[2]] = row.tolist()
    return labels


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).strip(" .").casefold()


def labels_of_items(
    batches: Sequence[Sequence[Item]], classes: Sequence[str], warnings: list[str]
) -> list[Labels]:
    """A label is a class's name, in any case, one of its synonyms between commas, or else its number."""
    numbers: dict[str, set[int]] = {}
    for spellings in (lambda name: name.split(","), lambda name: [name]):
        found: dict[str, set[int]] = {}
        for index, name in enumerate(classes):
            for spelling in spellings(name):
                found.setdefault(_plain(spelling), set()).add(index)
        numbers |= found

    def candidates(label: str) -> set[int]:
        digits = re.fullmatch(r"(-?\d{1,9})(\.0+)?", label, re.ASCII)
        return numbers.get(_plain(label)) or ({int(digits[1])} if digits else set())

    def number(item: Item) -> int:
        found = candidates(item.label) if item.label else {_UNLABELLED}
        if len(found) > 1:
            raise InputError(f"{item.place}: {item.label!r} names the classes {sorted(found)}; use a number")
        if not found:
            hint = suggestion(item.label or "", classes)[:300] if classes else "give `labels`, or use numbers"
            raise InputError(f"{item.place}: {item.label!r} is not one of the model's classes; {hint}")
        return min(found)

    named = [item for batch in batches for item in batch if item.label]
    # Subfolders may be no more than an arrangement, and a model without classes has no use for labels.
    if not any(candidates(item.label or "") for item in named) and not (
        classes and named and named[0].kind == "text"
    ):
        if named and classes:
            warnings.append(
                f"no subfolder, such as {named[0].label!r}, is named after a class, so there are no labels"
            )
        return [{} for _ in batches]
    rows = [[number(item) for item in batch] for batch in batches]
    # What fills up the last batch is not counted twice.
    seen = {item.place for batch in batches[:-1] for item in batch}
    for position, item in enumerate(batches[-1]):
        rows[-1][position] = _UNLABELLED if item.place in seen else rows[-1][position]
        seen.add(item.place)
    return [{FIRST_OUTPUT: row} for row in rows]
