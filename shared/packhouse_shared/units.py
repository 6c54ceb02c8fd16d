"""Sizes and times as messages write them."""


def size_text(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(size) >= scale:
            return f"{size / scale:.4g} {unit}"
    return f"{size:.0f} bytes"


def time_text(microseconds: float, micro: str = "u") -> str:
    if microseconds < 999.5:
        return f"{microseconds:.3g} {micro}s"
    return f"{microseconds / 1e3:.3g} ms" if microseconds < 999_500 else f"{microseconds / 1e6:,.2f} s"
