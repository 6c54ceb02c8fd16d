"""The LU and QR factors of small matrices, unrolled, with LAPACK's signs and order."""

from typing import Any

import torch
from torch import Tensor

from packhouse_workers.repairs.rewrites.matrices import rewrites, row_count, solve_triangular
from packhouse_workers.repairs.rewrites.registry import Unsuited

aten = torch.ops.aten


def _steps(a: Tensor) -> int:
    return min(row_count(a), row_count(a.mT))


def _swapped(rows: Tensor, step: int, other: Tensor) -> Tensor:
    """`other` is the number of a row in each matrix, as [..., 1, 1]."""
    numbers = torch.arange(rows.shape[-2])[:, None]
    row = torch.where(numbers == other, rows, 0).sum(-2, True)
    return torch.where(
        numbers == step, row, torch.where(numbers == other, rows[..., step : step + 1, :], rows)
    )


@rewrites(aten.linalg_lu_factor_ex.default, aten._lu_with_info.default)
def lu_factor(a: Tensor, pivots_rows: bool, _: bool) -> tuple[Tensor, Tensor, Tensor]:
    if not pivots_rows:
        raise Unsuited
    rows, columns, pivots = torch.arange(a.shape[-2])[:, None], torch.arange(a.shape[-1]), []
    for step in range(_steps(a)):
        pivots.append(a[..., step:, step : step + 1].abs().argmax(-2, keepdim=True) + step)
        a = _swapped(a, step, pivots[-1])
        row = a[..., step : step + 1, :]
        pivot = row[..., step : step + 1]
        factors = a[..., step : step + 1] / torch.where(pivot == 0, 1, pivot)
        below = torch.where(columns == step, factors, torch.where(columns > step, a - factors * row, a))
        a = torch.where(rows > step, below, a)
    is_zero = (a.diagonal(0, -2, -1) == 0).to(a.dtype)
    first_zero = (is_zero.argmax(-1) + 1) * is_zero.amax(-1).long()
    return a, (torch.cat(pivots, -1)[..., 0, :] + 1).int(), first_zero.int()


@rewrites(aten.lu_unpack.default)
def lu_unpack(a: Tensor, pivots: Tensor, gives_data: bool, gives_pivots: bool) -> tuple[Tensor, ...]:
    if not (gives_data and gives_pivots):
        raise Unsuited
    count, steps = a.shape[-2], _steps(a)
    order = torch.eye(count, dtype=a.dtype).expand(*a.shape[:-1], count)
    for step in range(steps):
        order = _swapped(order, step, pivots[..., step, None, None] - 1)
    return (
        order.mT,
        a[..., :steps].tril(-1) + torch.eye(count, steps, dtype=a.dtype),
        a[..., :steps, :].triu(),
    )


@rewrites(aten.linalg_lu_solve.default)
def lu_solve(a: Tensor, pivots: Tensor, b: Tensor, left: bool, adjoint: bool) -> Tensor:
    if adjoint or not left:
        raise Unsuited
    moved = lu_unpack(a, pivots, True, True)[0].mT @ b
    return solve_triangular(a, solve_triangular(a, moved, False, True, True), True, True, False)


def _reflected(x: Tensor, packed: Tensor, step: int, weight: Tensor) -> Tensor:
    """By the Householder vector that lies under the diagonal in that column."""
    rows = torch.arange(packed.shape[-2])[:, None]
    vector = torch.where(rows > step, packed[..., step : step + 1], (rows == step).to(x.dtype))
    return x - weight * vector * (vector * x).sum(-2, True)


@rewrites(aten.geqrf.default)
def householder_factors(a: Tensor) -> tuple[Tensor, Tensor]:
    rows, columns, weights = torch.arange(a.shape[-2])[:, None], torch.arange(a.shape[-1]), []
    for step in range(_steps(a)):
        column = a[..., step : step + 1]
        first, rest = (
            column[..., step : step + 1, :],
            torch.where(rows > step, column, 0).square().sum(-2, True),
        )
        length = (first * first + rest).sqrt()
        top = torch.where(rest == 0, first, torch.where(first < 0, length, -length))
        weights.append((top - first) / torch.where(top == 0, 1, top))
        under = column / torch.where(rest == 0, 1, first - top)
        own = torch.where(rows > step, under, torch.where(rows == step, top, column))
        a = torch.where(columns == step, own, a)
        a = torch.where(columns > step, _reflected(a, a, step, weights[-1]), a)
    return a, torch.cat(weights, -1)[..., 0, :]


@rewrites(aten.ormqr.default)
def times_q(packed: Tensor, weights: Tensor, x: Tensor, left: bool, transposed: bool) -> Tensor:
    if not left:
        return times_q(packed, weights, x.mT, True, not transposed).mT
    steps = range(row_count(weights))
    for step in steps if transposed else reversed(steps):
        x = _reflected(x, packed, step, weights[..., step, None, None])
    return x


@rewrites(aten.linalg_qr.default)
def qr(a: Tensor, mode: str) -> Any:
    if mode == "r":
        raise Unsuited
    packed, weights = householder_factors(a)
    width = a.shape[-2] if mode == "complete" else _steps(a)
    identity = torch.eye(a.shape[-2], width, dtype=a.dtype).expand(*a.shape[:-1], width)
    return times_q(packed, weights, identity, True, False), packed[..., :width, :].triu()
