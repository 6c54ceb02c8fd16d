"""k-means in one dimension, on a histogram of the weights and not on the weights themselves.

Dynamic programming over a few coarse cells finds the right basin, and Lloyd's steps on the fine bins settle
in it. Each weight is touched only to be counted and to be looked up, and all groups are solved at once.
"""

from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

Array = np.ndarray[Any, Any]

_BINS_PER_CLUSTER = (48, 120)
_CELLS_PER_CLUSTER = 4
_WIDEST_CLUSTER = 16  # in cells
_LLOYD_STEPS = 12
# Elements at a time, so that the temporaries stay in the processor's cache.
_CHUNK = 2**16
_BINS_AT_ONCE = 2**17


def cluster(groups: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """For each row: `count` centres in rising order, and the index of the centre nearest to each element."""
    fewest, most = (each * max(count, 16) for each in _BINS_PER_CLUSTER)
    bins = min(max(groups.shape[1] // 32, fewest), most)
    centres = torch.empty(len(groups), count)
    indices = torch.empty(groups.shape, dtype=torch.uint8)
    step = max(_BINS_AT_ONCE // bins, 1)
    for start in range(0, len(groups), step):
        rows = slice(start, start + step)
        histogram = _Histogram(groups[rows], bins)
        found = histogram.settle(histogram.best_cuts(count))
        histogram.assign(found, indices[rows].numpy())
        centres[rows] = torch.from_numpy(found)
    return centres, indices


def _root(values: Array) -> Array:
    return np.copysign(np.sqrt(np.abs(values)), values)  # type: ignore[no-any-return]


class _Histogram:
    """Bins are even in the signed square root, so that a few outliers leave the bulk enough of them."""

    def __init__(self, groups: torch.Tensor, bins: int) -> None:
        self._bins = bins
        self._rows = np.arange(len(groups))[:, None]
        low, high = (_root(end.double().numpy()) for end in (groups.amin(1, True), groups.amax(1, True)))
        # Half a bin is left at each end, and the width never nears what float32 can tell apart.
        self._width = np.maximum((high - low) / (bins - 1), np.maximum(np.abs(low) * 2e-6, 1e-18))
        self._low = low - self._width / 2
        self._places = torch.empty(groups.shape, dtype=torch.int16)
        self._counts = self._count(groups)
        roots = self._low + self._width * (np.arange(bins) + 0.5)
        self._values = roots * np.abs(roots)
        self._sizes = _running(self._counts)
        self._sums = _running(self._counts * self._values)

    def _chunks(self) -> list[tuple[slice, slice]]:
        rows, length = self._places.shape
        step = max(_CHUNK // length, 1)
        return [
            (slice(row, row + step), slice(column, column + _CHUNK))
            for row in range(0, rows, step)
            for column in range(0, length, _CHUNK)
        ]

    def _count(self, groups: torch.Tensor) -> Array:
        counts = np.zeros((len(groups), self._bins))
        low, density = torch.from_numpy(self._low).float(), torch.from_numpy(1 / self._width).float()
        for rows, columns in self._chunks():
            part = groups[rows, columns].float()
            self._places[rows, columns] = (
                part.abs().sqrt_().copysign_(part).sub_(low[rows]).mul_(density[rows])
            )
            for row, places in enumerate(self._places[rows, columns], rows.start):
                counts[row] += places.bincount(minlength=self._bins).numpy()
        return counts

    def _cells(self, count: int) -> Array:
        """Edges, spaced as the best quantizer's are: by the cube root of the density."""
        filled = self._counts > 0
        last = np.maximum.accumulate(np.where(filled, self._values, self._values[:, :1]), axis=1)
        gaps = np.diff(last, axis=1).astype(np.float32)
        mass = np.cbrt(self._counts[:, 1:].astype(np.float32) * gaps * gaps, dtype=np.float32).astype(float)
        for _ in range(3):  # However wide a gap is, one edge in it is enough.
            mass = np.minimum(mass, 1.5 * mass.sum(1, keepdims=True) / count)
        running = torch.from_numpy(_running(mass))
        steps = running[:, -1:] * (torch.arange(count + 1) / count)
        edges = torch.searchsorted(running, steps).numpy()
        edges[:, 0], edges[:, -1] = 0, self._bins
        return edges

    def best_cuts(self, count: int) -> Array:
        """The best way to join neighbouring cells into `count` clusters, as bin numbers."""
        cells = _CELLS_PER_CLUSTER * max(count, 16)
        widest = min(cells, _WIDEST_CLUSTER * cells // (_CELLS_PER_CLUSTER * count))
        edges = self._cells(cells)

        def spans(running: Array) -> Array:
            """[row, s, end]: the total of the cells from `end - widest + s` up to `end`."""
            at_edges = running[self._rows, edges]
            padded = np.concatenate([np.zeros((len(edges), widest)), at_edges], axis=1)
            return at_edges[:, None] - sliding_window_view(padded, cells + 1, axis=1)  # type: ignore[no-any-return]

        # The squared error is a constant less this, summed over the clusters.
        gains = spans(self._sums) ** 2 / np.maximum(spans(self._sizes), 1)
        best = np.full((count + 1, len(edges), widest + cells + 1), -np.inf)
        best[0, :, widest] = 0
        windows = sliding_window_view(best, cells + 1, axis=2)
        for used in range(count):
            np.max(windows[used] + gains, axis=1, out=best[used + 1, :, widest:])
        rows, ends = self._rows[:, 0], np.full((count + 1, len(edges)), cells)
        for used in reversed(range(count)):
            end = ends[used + 1]
            ends[used] = end - widest + (windows[used, rows, :, end] + gains[rows, :, end]).argmax(1)
        return np.take_along_axis(edges, ends.T, axis=1)

    def settle(self, cuts: Array) -> Array:
        centres: Array = self._values[self._rows, np.minimum(cuts[:, :-1], self._bins - 1)]
        for _ in range(_LLOYD_STEPS):
            sizes, sums = self._sizes[self._rows, cuts], self._sums[self._rows, cuts]
            sizes, sums = sizes[:, 1:] - sizes[:, :-1], sums[:, 1:] - sums[:, :-1]
            centres = np.sort(np.where(sizes > 0, sums / np.maximum(sizes, 1), centres))
            cuts, before = self._cuts_between(centres), cuts
            if (cuts == before).all():
                break
        return centres

    def _cuts_between(self, centres: Array) -> Array:
        cuts = np.full((len(centres), centres.shape[1] + 1), self._bins)
        cuts[:, 0] = 0
        cuts[:, 1:-1] = (_root((centres[:, 1:] + centres[:, :-1]) / 2) - self._low) / self._width + 0.5
        return cuts

    def assign(self, centres: Array, indices: Array) -> None:
        numbers = np.tile(np.arange(centres.shape[1], dtype=np.uint8), len(centres))
        nearest = np.repeat(numbers, np.diff(self._cuts_between(centres)).ravel()).reshape(len(centres), -1)
        for rows, columns in self._chunks():
            for row, places in enumerate(self._places[rows, columns].numpy(), rows.start):
                nearest[row].take(places, out=indices[row, columns], mode="clip")


def _running(values: Array) -> Array:
    totals = np.zeros((len(values), values.shape[1] + 1))
    np.cumsum(values, axis=1, out=totals[:, 1:])
    return totals
