"""The word error rate: the words to change, add or drop, over the true words."""

import re
import unicodedata

from packhouse_workers.tasks.protocol import Observed

# These scripts put no spaces between words, so each character counts as one.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|[^\s\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]+")


def word_error_rate(observed: Observed) -> float | None:
    """Case and punctuation don't count. None where the source heard no word."""
    pairs = [(_words(case.truth["text"]), _words(found["text"])) for case, found in observed]
    count = sum(len(true) for true, _ in pairs)
    return sum(_edits(*pair) for pair in pairs) / count if count else None


def _words(text: str) -> list[str]:
    kept = (each for each in text.casefold() if not unicodedata.category(each).startswith("P"))
    return _WORD.findall("".join(kept))


def _edits(true: list[str], found: list[str]) -> int:
    row = list(range(len(found) + 1))
    for done, word in enumerate(true, 1):
        above, row = row, [done]
        for place, other in enumerate(found):
            row.append(min(above[place] + (word != other), above[place + 1] + 1, row[place] + 1))
    return row[-1]
