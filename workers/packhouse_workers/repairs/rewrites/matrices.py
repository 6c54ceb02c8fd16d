"""Distances, and the linear algebra of small matrices, unrolled."""

from typing import Any

import torch
from torch import Tensor

from packhouse_workers.repairs.rewrites.registry import Unsuited, family, require_static

aten = torch.ops.aten
rewrites = family("rewrite-matrices")
# Each row adds some twenty operators.
_MOST_ROWS = 16
_TAYLOR_TERMS, _MOST_SQUARINGS = 10, 16

rewrites(aten._cdist_forward.default)(
    lambda x, y, order, _: torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), order, -1)
)


@rewrites(aten._pdist_forward.default)
def pdist(x: Tensor, order: float) -> Any:
    require_static(len(x))
    first, second = torch.triu_indices(len(x), len(x), 1)
    return torch.linalg.vector_norm(x.index_select(0, first) - x.index_select(0, second), order, -1)


@rewrites(aten.bilinear.default)
def bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    mixed: Tensor = torch.nn.functional.linear(y, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2])
    result = (mixed * x.unsqueeze(-2)).sum(-1)
    return result if bias is None else result + bias


def row_count(a: Tensor) -> int:
    require_static(a.shape[-1])
    if a.shape[-1] > _MOST_ROWS:
        raise Unsuited
    return a.shape[-1]


def _eliminate(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Gauss-Jordan with partial pivoting. Gives x in `a @ x = b`, and the factors of a's determinant."""
    count = row_count(a)
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows = torch.cat([a.expand(*batch, -1, -1), b.expand(*batch, -1, -1)], -1)
    numbers, factors = torch.arange(count)[:, None], []
    for step in range(count):
        best = rows[..., step:, step : step + 1].abs().argmax(-2, keepdim=True) + step
        row = rows.gather(-2, best.expand(*batch, 1, rows.shape[-1]))
        rows = torch.where(numbers == best, rows[..., step : step + 1, :], rows)
        pivot = row[..., step : step + 1]
        factors.append(torch.where(best == step, pivot, -pivot))
        # A singular matrix then still has the determinant zero.
        row = row / torch.where(pivot == 0, 1, pivot)
        rows = torch.where(numbers == step, row, rows - rows[..., step : step + 1] * row)
    return rows[..., count:], torch.cat(factors, -1).squeeze(-2)


@rewrites(aten.linalg_solve.default)
def solve(a: Tensor, b: Tensor, left: bool) -> Tensor:
    if not left:
        return solve(a.mT, b.mT, True).mT
    is_vector = b.dim() == 1 or (b.dim() == a.dim() - 1 and b.shape == a.shape[:-1])
    return _eliminate(a, b[..., None])[0][..., 0] if is_vector else _eliminate(a, b)[0]


@rewrites(aten.linalg_solve_triangular.default)
def solve_triangular(a: Tensor, b: Tensor, upper: bool, left: bool, unit_diagonal: bool) -> Tensor:
    """By the inverse of the blocks on the diagonal, which double in size at each step."""
    require_static(count := a.shape[-1])
    rows, columns = torch.arange(count)[:, None], torch.arange(count)
    inverse = torch.eye(count, dtype=a.dtype)
    inverse = inverse if unit_diagonal else inverse / a.diagonal(0, -2, -1)[..., None]
    for size in (2**power for power in range((count - 1).bit_length())):
        gap = columns // size - rows // size
        joins = (rows // (2 * size) == columns // (2 * size)) & (gap == (1 if upper else -1))
        inverse = inverse - inverse @ torch.where(joins, a, 0) @ inverse
    inverse = inverse.expand(a.shape)
    return inverse @ b if left else b @ inverse


@rewrites(aten.linalg_slogdet.default, aten.slogdet.default)
def slogdet(a: Tensor) -> tuple[Tensor, Tensor]:
    factors = _eliminate(a, a[..., :1])[1]
    return factors.sign().prod(-1), factors.abs().log().sum(-1)


@rewrites(aten.linalg_cholesky.default, aten.cholesky.default)
def cholesky(a: Tensor, upper: bool) -> Tensor:
    columns = []
    a = a.mT if upper else a
    for step in range(row_count(a)):
        column = a[..., step : step + 1] / a[..., step : step + 1, step : step + 1].sqrt()
        columns.append(column)
        a = a - column * column.mT
    lower = torch.cat(columns, -1).tril()
    return lower.mT if upper else lower


rewrites(aten.linalg_inv.default, aten.inverse.default)(
    lambda a: _eliminate(a, torch.eye(row_count(a), dtype=a.dtype))[0]
)
rewrites(aten.linalg_det.default, aten.det.default)(lambda a: _eliminate(a, a[..., :1])[1].prod(-1))
rewrites(aten.logdet.default)(lambda a: slogdet(a)[0].log() + slogdet(a)[1])
rewrites(aten.addbmm.default)(lambda x, a, b, beta, alpha: (a @ b).sum(0) * alpha + (x * beta if beta else 0))


@rewrites(aten.cholesky_solve.default)
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool) -> Tensor:
    lower = factor.mT if upper else factor
    return solve_triangular(lower.mT, solve_triangular(lower, b, False, True, False), True, True, False)


rewrites(aten.cholesky_inverse.default)(
    lambda factor, upper: cholesky_solve(torch.eye(factor.shape[-1], dtype=factor.dtype), factor, upper)
)


@rewrites(aten.triangular_solve.default)
def triangular_solve(b: Tensor, a: Tensor, upper: bool, transpose: bool, unit: bool) -> tuple[Tensor, Tensor]:
    x = solve_triangular(a.mT if transpose else a, b, upper != transpose, True, unit)
    return x, a.expand(*x.shape[:-2], -1, -1).clone()


@rewrites(aten.linalg_matrix_exp.default)
def matrix_exp(a: Tensor) -> Tensor:
    """Taylor's series of a matrix halved until it is small, then as many squarings."""
    require_static(a.shape[-1])
    norm = a.abs().sum(-1, True).amax(-2, True)
    halvings = (norm.clamp(min=1).log2().ceil()).clamp(max=_MOST_SQUARINGS)
    small, identity = a / 2**halvings, torch.eye(a.shape[-1], dtype=a.dtype)
    result = identity + small / _TAYLOR_TERMS
    for term in range(_TAYLOR_TERMS - 1, 0, -1):
        result = identity + small @ result / term
    for step in range(_MOST_SQUARINGS):
        result = torch.where(halvings > step, result @ result, result)
    return result
