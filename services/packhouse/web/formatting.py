"""Figures and times as people read them. Whatever wasn't measured is a dash."""

import math
from collections.abc import Callable
from datetime import UTC, datetime
from functools import wraps
from typing import Any

from packhouse_shared.figures import FIGURES
from packhouse_shared.interface import format_shape
from packhouse_shared.units import size_text, time_text

NOTHING = "\N{EN DASH}"


def _figure(write: Callable[[float], str]) -> Callable[[float | None], str]:
    @wraps(write)
    def written(value: float | None) -> str:
        return NOTHING if value is None or math.isnan(value) else write(value)

    return written


@_figure
def size(value: float) -> str:
    return size_text(value)


@_figure
def decibels(value: float) -> str:
    return f"{value:.1f} dB"


@_figure
def share(value: float) -> str:
    """Only the whole is shown as 100%."""
    return "100%" if value == 1 else f"{min(value, 0.999) if value < 1 else value:.1%}"


@_figure
def growth(ratio: float) -> str:
    return f"{ratio - 1:+.1%}"


@_figure
def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


@_figure
def microseconds(value: float) -> str:
    return time_text(value, "\N{MICRO SIGN}")


@_figure
def seconds(value: float) -> str:
    if value < 59.5:
        return f"{max(value, 0):.1f} s" if value < 10 else f"{value:.0f} s"
    minutes, rest = divmod(round(value), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def moment(value: datetime | float) -> datetime:
    return value.astimezone(UTC) if isinstance(value, datetime) else datetime.fromtimestamp(value, UTC)


def age(value: datetime) -> float:
    return (datetime.now(UTC) - value).total_seconds()


def ago(value: datetime) -> str:
    passed = age(value)
    for unit, length, below in (("min", 60, 60), ("h", 3600, 24), ("d", 86_400, 14)):
        if 1 <= (count := abs(passed) / length) < below:
            return f"{int(count)} {unit} ago" if passed > 0 else f"in {round(count)} {unit}"
    if abs(passed) < 60:
        return "just now" if passed > -1 else f"in {-passed:.0f} s"
    return f"{value:%Y-%m-%d}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def figure_texts(figures: dict[str, float | None]) -> list[str]:
    """A later release's figures are left out."""
    known = ((FIGURES[name], value) for name, value in figures.items() if name in FIGURES)
    return [
        f"{figure.title} not measured" if value is None else figure.text(value) for figure, value in known
    ]


FILTERS: dict[str, Callable[..., Any]] = {"shape": format_shape} | {
    each.__name__: each
    for each in (
        size,
        decibels,
        share,
        growth,
        number,
        microseconds,
        seconds,
        moment,
        age,
        ago,
        counted,
        figure_texts,
    )
}
