"""Names for packages that are safe as identifiers and as folders."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from packhouse.release.loading import lowest_system
from packhouse.release.pinned import PinnedModel, PinnedPackage
from packhouse.release.policy import PlatformName
from packhouse_shared.operators.versions import system_level
from packhouse_shared.rest import Blob

NOTICE = "Written by `packhouse release fetch`. Do not edit."
_OLDEST = {"ios": 15, "android": 21}

# By path: a generated text, or a pinned file.
Tree = dict[str, str | Blob]
Carried = Sequence[tuple[PinnedModel, PinnedPackage]]


@dataclass(frozen=True)
class Entry:
    model: PinnedModel
    package: PinnedPackage
    words: list[str]

    @property
    def folder(self) -> str:
        return "_".join(self.words)

    @property
    def identifier(self) -> str:
        """The suffix keeps it clear of keywords, and of the other generated names."""
        return self.words[0] + "".join(word.capitalize() for word in self.words[1:]) + "Model"

    def files(self, under: str) -> Tree:
        return {f"{under}/{self.folder}/{path}": file for path, file in self.package.shipped_files().items()}


def lowest_level(platform: PlatformName, min_os: str | None, entries: Sequence[Entry]) -> int:
    """What the app states, which the check held its packages to; or else the most that one of them needs."""
    if min_os:
        return system_level(min_os)
    return max([_OLDEST[platform], *(lowest_system(each.package, platform) or 0 for each in entries)])


def words_of(name: str, filler: str) -> list[str]:
    """Small ASCII words, of which the first starts with a letter."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    words = re.findall("[a-z0-9]+", re.sub("(?<=[a-z0-9])(?=[A-Z])", " ", plain).lower())
    return words if words and words[0][0].isalpha() else [filler, *words]


def _own_words(name: str) -> list[str]:
    """Where letters of another script are lost, a hash of the name stands in for them."""
    lost = any(each.isalnum() and not each.isascii() for each in unicodedata.normalize("NFKD", name))
    return [*words_of(name, "model"), *([_short_hash(name)] if lost else [])]


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _named(carried: Carried) -> list[Entry]:
    """A package goes by its model's name, and by its target's too where the model has several."""
    packages = Counter(model.name for model, _ in carried)
    return [
        Entry(
            model,
            each,
            _own_words(model.name if packages[model.name] == 1 else f"{model.name} {each.target}"),
        )
        for model, each in carried
    ]


def namesakes(carried: Carried) -> list[list[Entry]]:
    """Groups whose names differ only in case, accents or punctuation."""
    groups: dict[str, list[Entry]] = {}
    for entry in _named(carried):
        groups.setdefault("".join(entry.words), []).append(entry)
    return [group for group in groups.values() if len(group) > 1]


def entries(carried: Carried) -> list[Entry]:
    """A check blocks namesakes. In a lock that has some all the same, none gets the plain name."""
    alike = [entry for group in namesakes(carried) for entry in group]
    return [
        replace(each, words=[*each.words, _short_hash(f"{each.model.name}/{each.package.target}")])
        if each in alike
        else each
        for each in _named(carried)
    ]
