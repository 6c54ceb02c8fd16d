"""Sizes and times as people write them."""

import re
from fractions import Fraction

# Matched in any case. The schemas for editors hold it too.
SIZE_PATTERN = r"(\d{1,18}(?:\.\d{1,18})?) *(?:(k|m|g|t)(i?))?b?"
_PREFIXES = ("", "k", "M", "G", "T")


def parse_size(text: str) -> int | None:
    """Bytes, from `500000`, `70 MB`, `500M` or `1.5 GiB`. None for any other text."""
    match = re.fullmatch(SIZE_PATTERN, " ".join(text.lower().split()))
    if not match:
        return None
    number, prefix, binary = match.groups(" ")
    scale: int = (1024 if binary == "i" else 1000) ** " kmgt".index(prefix)
    return round(Fraction(number) * scale)


def amount_text(amount: float, unit: str) -> str:
    """To three digits, with a metric prefix."""
    for prefix in _PREFIXES:
        if abs(amount) < 999.5:
            return f"{amount:.3g} {prefix}{unit}"
        amount /= 1000
    return f"{amount:.3g} P{unit}"


def size_text(size: float) -> str:
    return amount_text(round(size, 0), "B")


def time_text(microseconds: float, micro: str = "u") -> str:
    if microseconds < 999.5:
        return f"{microseconds:.3g} {micro}s"
    return f"{microseconds / 1e3:.3g} ms" if microseconds < 999_500 else f"{microseconds / 1e6:,.2f} s"
