"""Places bars and points. Templates draw them as SVG, which needs neither scripts nor inline styles."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

_MARGIN = 0.07
_TICKS = 4
_MOST_LABELS = 6

Writer = Callable[[float], str]


@dataclass
class Bar:
    label: str
    value: float
    text: str
    note: str = ""
    # In percent of the longest.
    length: float = 0


def bars(rows: Iterable[Bar], most: int = 10, full: float = 0) -> list[Bar]:
    """The longest first. It fills its row, unless it is shorter than `full`."""
    kept = sorted((row for row in rows if math.isfinite(row.value)), key=lambda row: -row.value)[:most]
    full = max([full, *(row.value for row in kept)])
    for row in kept:
        row.length = round(100 * max(row.value, 0) / full, 1) if full > 0 else 0
    return kept


@dataclass
class Dot:
    x: float
    y: float
    title: str = ""
    # A class of the style sheet.
    kind: str = ""


@dataclass
class Series:
    name: str
    dots: list[Dot] = field(default_factory=list)
    joined: bool = True
    marked: bool = True
    # By default its place among the series.
    color: int | None = None


@dataclass(frozen=True)
class Axis:
    title: str
    write: Writer = str
    logarithmic: bool = False
    from_zero: bool = False
    # What stands at 0, 1, 2 and so on, in place of numbers.
    labels: Sequence[str] = ()

    def admits(self, value: float) -> bool:
        return abs(value) < 1e30 and (value > 1e-30 or not self.logarithmic)


class Scale:
    """From values to percent of the axis."""

    def __init__(self, axis: Axis, values: Sequence[float]) -> None:
        self.axis = axis
        ends = [0, len(axis.labels) - 1] if axis.labels else [self._straight(each) for each in values]
        low, high = 0 if axis.from_zero else min(ends), max(ends)
        is_flat = high - low <= 1e-6 * max(abs(high), 1e-3)
        margin = _MARGIN * (max(abs(high), 1) if is_flat else high - low)
        self._low, self._high = 0 if axis.from_zero else low - margin, high + margin

    def _straight(self, value: float) -> float:
        return math.log10(value) if self.axis.logarithmic else value

    def place(self, value: float) -> float:
        return round(100 * (self._straight(value) - self._low) / (self._high - self._low), 2)

    def ticks(self) -> list[tuple[float, str]]:
        if labels := self.axis.labels:
            every = math.ceil(len(labels) / _MOST_LABELS)
            return [(self.place(index), labels[index]) for index in range(len(labels))[::-every]]
        rough = (self._high - self._low) / (_TICKS + 1)
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * each for each in (1, 2, 5, 10) if power * each >= rough)
        step = max(step, 1) if self.axis.logarithmic else step
        steps = range(math.ceil(self._low / step), math.floor(self._high / step) + 1)
        values = [10.0 ** (each * step) if self.axis.logarithmic else each * step for each in steps]
        return [(self.place(value), self.axis.write(value)) for value in values]


@dataclass
class Plot:
    """Its dots are in percent from the top left."""

    x: Scale
    y: Scale
    series: list[Series]


def plot(x: Axis, y: Axis, series: Sequence[Series]) -> Plot | None:
    """None if there is nothing to show."""
    usable = [[dot for dot in each.dots if x.admits(dot.x) and y.admits(dot.y)] for each in series]
    dots = [dot for each in usable for dot in each]
    if not dots:
        return None
    across, up = Scale(x, [dot.x for dot in dots]), Scale(y, [dot.y for dot in dots])

    def placed(dot: Dot) -> Dot:
        return Dot(across.place(dot.x), round(100 - up.place(dot.y), 2), dot.title, dot.kind)

    drawn = [
        replace(each, dots=list(map(placed, own)), color=index if each.color is None else each.color)
        for index, (each, own) in enumerate(zip(series, usable, strict=True))
    ]
    return Plot(across, up, drawn)
