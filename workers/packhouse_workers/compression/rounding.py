"""Rounds each weight so as to make up for the errors of those before it in its row.

A layer's inputs are correlated, so one weight can undo much of another's error. This is GPTQ (Frantar et al.,
2022) in the form that QuIP calls LDLQ. Scales and palettes stay, and so does the package's size and speed.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.fx import Node
from torch.nn import functional

from packhouse_workers.compression.bias import BiasCorrection
from packhouse_workers.compression.calibration import Calibration
from packhouse_workers.compression.probing import watch_gradients
from packhouse_workers.compression.stored import Integers, Palette, Stored, in_blocks, per_block
from packhouse_workers.compression.weights import GraphWeight
from packhouse_workers.ir.nodes import arguments, value

aten = torch.ops.aten
Array = np.ndarray[Any, Any]
# Takes a column's number and its wanted values. Gives the codes, and the values that they stand for.
Nearest = Callable[[int, Array], tuple[Array, Array]]

# Longer rows are cut, which keeps memory linear in the model.
_LONGEST_RUN = 2048
_COLUMNS_AT_ONCE = 64
_MOST_ROWS_OF_A_SAMPLE = 2048
# Of each row's importance, the part that doesn't rest on one noisy gradient.
_EVEN_SHARE = 0.25
# Correlations are trusted less where there are few rows for their number.
_LEAST_DOUBT, _DOUBT = 0.01, 0.25


@dataclass(frozen=True)
class _Run:
    """Columns in the order that they are rounded in. `carry[i, j]` of the i-th's error goes to the j-th."""

    columns: torch.Tensor
    carry: torch.Tensor
    # Of each column, the scatter that the later ones can't make up for.
    spreads: torch.Tensor


class RoundingCorrection:
    def __init__(
        self, calibration: Calibration, weights: Sequence[GraphWeight], biases: BiasCorrection
    ) -> None:
        owners = {layer: each for each in weights if _is_correctable(each) for layer in each.layers}
        moments = {layer: Moments(weight.tensor[0].numel()) for layer, weight in owners.items()}

        def see(layer: Node, x: torch.Tensor, gradient: torch.Tensor | None) -> None:
            rows = _operands(layer, x.float())
            # An odd step, so as not to stay in the same few columns of an image.
            step = (len(rows) // _MOST_ROWS_OF_A_SAMPLE) | 1
            moments[layer].add(rows[::step], _importance(layer, gradient, len(rows))[::step])

        if owners:
            watch_gradients(calibration, owners, see)
        self._runs: dict[GraphWeight, list[_Run]] = {}
        for weight in dict.fromkeys(owners.values()):
            own = {layer: moments.pop(layer) for layer in weight.layers}
            rows = sum(each.rows for each in own.values())
            parts = zip(
                *(each.scatters(biases.mean_operand(layer)) for layer, each in own.items()), strict=True
            )
            spans = _spans(weight.tensor[0].numel())
            runs = [
                _plan(span, torch.stack(each).sum(0), rows) for span, each in zip(spans, parts, strict=True)
            ]
            self._runs[weight] = [run for run in runs if run]

    def covers(self, weight: GraphWeight) -> bool:
        return bool(self._runs.get(weight))

    def correct(self, weight: GraphWeight, stored: Stored) -> Stored:
        return _corrected(weight.tensor, stored, self._runs.get(weight, []))


class Plan:
    """How to round the weights that take one input, once that is divided by `factor`."""

    def __init__(self, scatters: Sequence[torch.Tensor], rows: int, factor: torch.Tensor) -> None:
        runs = (
            _plan(span, scatter / factor[span].outer(factor[span]), rows)
            for span, scatter in zip(_spans(len(factor)), scatters, strict=True)
        )
        self._runs = [run for run in runs if run]
        # What a squared error in each column adds to an output's.
        self.spreads = torch.zeros(len(factor))
        for run in self._runs:
            self.spreads[run.columns] = run.spreads / rows

    def correct(self, weight: torch.Tensor, stored: Stored) -> Stored:
        return _corrected(weight, stored, self._runs)


def _corrected(weight: torch.Tensor, stored: Stored, runs: Sequence[_Run]) -> Stored:
    if not isinstance(stored, Integers | Palette) or not runs:
        return stored
    exact, nearest = _on_the_grid(weight.float(), stored)
    codes = stored.data.flatten(1).T.clone(memory_format=torch.contiguous_format)
    for run in runs:
        _round(run, exact[run.columns], nearest, codes.numpy())
    return replace(stored, data=codes.T.reshape(stored.data.shape).contiguous())


def _is_correctable(weight: GraphWeight) -> bool:
    def is_dense(layer: Node) -> bool:
        _, kernel, _, *options = arguments(layer)
        return not options or (value(kernel).dim() in (3, 4) and not options[3] and options[5] == 1)

    return len(weight.layers) == len(weight.node.users) and all(map(is_dense, weight.layers))


def _spans(length: int) -> list[slice]:
    step = math.ceil(length / math.ceil(length / _LONGEST_RUN))
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def _operands(layer: Node, x: torch.Tensor) -> torch.Tensor:
    """A row for each vector that the weight's rows are multiplied with."""
    if layer.target is aten.linear.default:
        rows = x.reshape(-1, x.shape[-1])
    else:
        _, kernel, _, stride, padding, dilation, *_ = arguments(layer)
        size, flat = list(value(kernel).shape[2:]), x.dim() == 3
        if flat:
            x, size, stride, padding, dilation = (
                x[:, :, None],
                [1, *size],
                [1, *stride],
                [0, *padding],
                [1, *dilation],
            )
        rows = functional.unfold(x, tuple(size), dilation, padding, stride).transpose(1, 2).flatten(0, 1)
    return rows


def _importance(layer: Node, gradient: torch.Tensor | None, rows: int) -> torch.Tensor:
    """How much the outputs mind each row, with a mean of 1. A class token may outweigh all the others."""
    if gradient is None:
        return torch.ones(rows)
    harms = gradient.float().square().sum(-1 if layer.target is aten.linear.default else 1).flatten()
    return _EVEN_SHARE + (1 - _EVEN_SHARE) * (harms / harms.mean()).nan_to_num(1, 1, 1)


class Moments:
    """Sums are taken around the first rows' mean, or a large mean would swallow the spread in float32."""

    def __init__(self, length: int) -> None:
        self.rows, self._mass = 0, 0.0
        self._spans = _spans(length)
        self._origin, self._weighted_sum = torch.zeros(length), torch.zeros(length)
        self._products = [torch.zeros(2 * [span.stop - span.start]) for span in self._spans]

    def add(self, rows: torch.Tensor, importance: torch.Tensor) -> None:
        if not len(rows) or not rows.sum().isfinite():
            return
        if not self.rows:
            self._origin = rows.mean(0)
        rows = rows - self._origin
        weighted = rows * importance[:, None]
        self.rows, self._mass = self.rows + len(rows), self._mass + float(importance.sum())
        self._weighted_sum += weighted.sum(0)
        for span, products in zip(self._spans, self._products, strict=True):
            products.addmm_(weighted[:, span].T, rows[:, span])

    def scatters(self, centre: torch.Tensor | None) -> Iterator[torch.Tensor]:
        offset = self._weighted_sum / (self._mass or 1)
        away = self._origin + offset - (0 if centre is None else centre.flatten())
        for span, products in zip(self._spans, self._products, strict=True):
            products.addr_(offset[span], offset[span], alpha=-self._mass)
            yield products.addr_(away[span], away[span], alpha=self._mass)


def _plan(span: slice, scatter: torch.Tensor, rows: int) -> _Run | None:
    spreads = scatter.diagonal().clamp(min=0)
    if not 0 < spreads.mean() < math.inf:
        return None
    # The columns that matter most go first, as the last one's error is left whole.
    backwards = spreads.argsort(stable=True)
    doubt = _LEAST_DOUBT + _DOUBT * (len(scatter) / rows) ** 2
    usual = spreads.median().clamp(min=1e-3 * spreads.mean())
    damped = scatter + doubt * (spreads + usual).diag()
    factor, failed = torch.linalg.cholesky_ex(damped[backwards][:, backwards])
    if failed:
        return None
    return _Run(
        backwards.flip(0) + span.start,
        (factor / factor.diagonal()).flip(0, 1),
        factor.diagonal().flip(0).square(),
    )


def _on_the_grid(weight: torch.Tensor, stored: Integers | Palette) -> tuple[torch.Tensor, Nearest]:
    """The weight by columns, and how a column is rounded."""
    if isinstance(stored, Integers):
        blocks = per_block(stored.scale.float()).expand(in_blocks(weight, stored.scale.shape).shape)
        steps = blocks.reshape(len(weight), -1).T.contiguous().numpy()
        low, high = stored.limits

        def nearest_integer(column: int, wanted: Array) -> tuple[Array, Array]:
            codes = np.rint(wanted / steps[column]).clip(low, high)
            return codes, codes * steps[column]

        return weight.flatten(1).T, nearest_integer

    tables = stored.tables.float()
    edges, entries = ((tables[:, 1:] + tables[:, :-1]) / 2).contiguous(), tables.numpy()

    def nearest_entry(_: int, wanted: Array) -> tuple[Array, Array]:
        if len(entries) == 1:
            codes = edges[0].numpy().searchsorted(wanted)
            return codes, entries[0][codes]
        codes = torch.searchsorted(edges, torch.from_numpy(wanted).reshape(len(edges), -1)).numpy()
        return codes.ravel(), np.take_along_axis(entries, codes, 1).ravel()

    return (weight if stored.scale is None else weight / stored.scale.float()).flatten(1).T, nearest_entry


def _round(run: _Run, exact: torch.Tensor, nearest: Nearest, codes: Array) -> None:
    errors = torch.zeros_like(exact)
    columns, carry, weights, made = run.columns.tolist(), run.carry.numpy(), exact.numpy(), errors.numpy()
    for start in range(0, len(columns), _COLUMNS_AT_ONCE):
        part = slice(start, start + _COLUMNS_AT_ONCE)
        wanted = torch.addmm(exact[part], run.carry[:start, part].T, errors[:start]).numpy()
        for place, column in enumerate(columns[part], start):
            own = wanted[place - start] + np.einsum("i,ij", carry[start:place, place], made[start:place])
            codes[column], rounded = nearest(column, own)
            made[place] = weights[place] - rounded
