"""Names for packages that are safe as identifiers and as folders."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from packhouse_shared.release.pinned import PinnedModel, PinnedPackage
from packhouse_shared.rest import Blob

NOTICE = "Written by `packhouse release fetch`. Do not edit."

# By path: a generated text, or a pinned file.
Tree = dict[str, str | Blob]


@dataclass(frozen=True)
class Entry:
    model: PinnedModel
    package: PinnedPackage
    words: list[str]

    @property
    def folder(self) -> str:
        return "_".join(self.words)

    def files(self, under: str) -> Tree:
        return {f"{under}/{self.folder}/{path}": file for path, file in self.package.shipped_files().items()}


def words_of(name: str, filler: str) -> list[str]:
    """Small ASCII words, of which the first starts with a letter."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    words = re.findall("[a-z0-9]+", re.sub("(?<=[a-z0-9])(?=[A-Z])", " ", plain).lower())
    return words if words and words[0][0].isalpha() else [filler, *words]


def entries(carried: Sequence[tuple[PinnedModel, PinnedPackage]]) -> list[Entry]:
    """A package goes by its model's name, and by its target's too where the model has several."""
    packages = Counter(model.name for model, _ in carried)
    taken: set[str] = set()
    found = []
    for model, package in carried:
        base = words_of(
            model.name if packages[model.name] == 1 else f"{model.name} {package.target}", "model"
        )
        words, number = base, 1
        while "".join(words) in taken:
            number += 1
            words = [*base, str(number)]
        taken.add("".join(words))
        found.append(Entry(model, package, words))
    return found
