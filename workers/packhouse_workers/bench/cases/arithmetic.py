"""Elementwise functions, reductions and products."""

# A case holds its layers as default arguments.
# ruff: noqa: B008

import torch
from torch import linalg, special
from torch.nn import functional as F

from packhouse_workers.bench.cases.models import Cases

ACTIVATIONS: Cases = {
    "celu": lambda x: (F.celu(x, 0.7), F.selu(x), F.elu(x, 0.5)),
    "mish": lambda x: (F.mish(x), F.hardswish(x), F.hardsigmoid(x), F.relu6(x * 5), F.silu(x)),
    "shrink": lambda x: (F.softshrink(x), F.hardshrink(x), F.tanhshrink(x), F.softsign(x)),
    "softplus": lambda x: (F.softplus(x, 2, 3), F.softplus(x), F.logsigmoid(x), F.threshold(x, 0.1, 2)),
    "prelu": lambda img, v: (F.prelu(img, v[:4]), F.rrelu(img), F.leaky_relu(img, 0.3)),
    "glu": lambda x: (F.glu(x), F.gelu(x, approximate="tanh"), F.softmin(x, 0), F.log_softmax(x, -2)),
    "logs": lambda pos: (pos.log2(), pos.log10(), pos.log1p(), pos.expm1(), pos.exp2(), pos.logit(0.1)),
    "hyperbolic": lambda x, pos: (x.asinh(), (pos + 1).acosh(), pos.atanh(), x.sinh(), x.sinc()),
    "rounding": lambda x: ((x * 3).trunc(), x.frac(), x.round(decimals=1), (x * 4).round(), x.sgn()),
    "two": lambda x, y: (x.atan2(y), x.hypot(y), x.copysign(y), x.logaddexp(y), x.logaddexp2(y), x.fmax(y)),
    "fused": lambda x, y, pos: (x.lerp(y, pos), x.lerp(y, 0.3), x.addcmul(y, y, value=2), x.addcdiv(y, pos)),
    "modulo": lambda x, pos: (x % 0.7, x % -pos, x.fmod(0.7), x // pos, x.div(pos, rounding_mode="trunc")),
    "powers": lambda x, pos: (2**x, pos**x, x**3, pos**-0.5, 1 - x, 2 / pos, x.sub(pos, alpha=2), 3 % pos),
    "not_finite": lambda x: (x.log().nan_to_num(1), x.log().isnan(), (1 / x.relu()).isfinite()),
    "entropy": lambda x, pos: (x.xlogy(pos), special.entr(pos), special.xlog1py(x, pos), x.heaviside(pos)),
    "normal": lambda x, pos: (x.erfc(), special.ndtr(x), pos.erfinv(), special.ndtri(pos)),
    "gamma": lambda pos: ((pos * 9).lgamma(), (pos * 9).digamma(), (pos * 5).i0(), pos.deg2rad()),
    "clamp": lambda x, y, one: (x.clamp(min=y), x.clamp(-one.abs(), one.abs()), x.clamp_max(0), x.isclose(y)),
}
REDUCTIONS: Cases = {
    "variance": lambda seq: (
        seq.var(),
        seq.std((0, -1)),
        torch.std_mean(seq, 1, keepdim=True),
        seq.var(0, False),
    ),
    "norm": lambda x: (
        x.norm(),
        x.norm(3, 1),
        x.norm(float("inf"), 0),
        x.norm(1, -1, True),
        linalg.matrix_norm(x),
    ),
    "extremes": lambda x: (
        x.max(),
        x.min(0),
        x.aminmax(dim=1),
        x.argmax(),
        x.argmin(-1, True),
        x.amax((0, 1)),
    ),
    "sums": lambda x, one: (
        x.sum(),
        x.mean(),
        x.prod(1),
        x.prod(),
        x.logsumexp((0, 1)),
        one.sum(),
        one.mean(),
    ),
    "running": lambda x: (x.cumsum(-2), x.cumprod(1), x.cummax(1), x.cummin(0), x.logcumsumexp(0), x.diff()),
    "sort": lambda x: (x.sort(0, True), x.argsort(), x.topk(2, 0, False), x.kthvalue(2), x.msort()),
    "stable_sort": lambda ids: (ids.sort(stable=True), ids.argsort(dim=0, descending=True, stable=True)),
    "median": lambda x: (x.median(), x.median(0, True), x.quantile(0.3, 1), x.log().nanmedian()),
    "mode": lambda ids: ids.mode(1).values,
    "nans": lambda x: (x.log().nansum(1), x.log().nanmean()),
    "truth": lambda m, x: (
        m.any(),
        m.all(0),
        m.any((0, 1)),
        m.sum(1),
        m.cumsum(1),
        x.relu().count_nonzero(1),
    ),
    "bool_extremes": lambda m: (m.amax(0), m.max(), m.int().argmax(1), m.max(1).values),
    "histogram": lambda x: (x.histc(5, -2, 2), x.histc(4)),
    "search": lambda x, v: (
        torch.bucketize(x, v.sort()[0], right=True),
        torch.searchsorted(x.sort()[0], x + 0.1),
    ),
    "isin": lambda i, rows: torch.isin(i, rows),
    "losses": lambda x, y, pos: (F.mse_loss(x, y), F.smooth_l1_loss(x, y), F.binary_cross_entropy(pos, pos)),
    "cross_entropy": lambda x, ids: F.cross_entropy(x, ids[:, 0]),
}
PRODUCTS: Cases = {
    "einsum": lambda seq, x: (torch.einsum("bij,kj->bki", seq, x), torch.einsum("ii->i", x[:, :4])),
    "einsum_three": lambda img, x: torch.einsum("bchw,ch,dh->bdw", img, x, x),
    "vectors": lambda x, v: (x @ v, v @ v, v @ x.T, v.outer(v), x.addr(x[:, 0], v), x[:, 0].addmv(x, v)),
    "batched": lambda seq, x: (seq @ x.T, x @ seq.mT, (x @ x.T).baddbmm(seq, seq.mT, beta=0.5, alpha=2)),
    "addmm": lambda x, y: (x[:, :4].addmm(x, y.T, alpha=2), torch.tensordot(x, y), torch.kron(x, y)),
    "distances": lambda x, y: (
        torch.cdist(x, y),
        torch.cdist(x, y, 1),
        F.pdist(x),
        F.pairwise_distance(x, y),
    ),
    "many_distances": lambda wave: torch.cdist(wave.view(2, 32, 3), wave.view(2, 32, 3) + 1),
    "cosine": lambda x, y: (F.cosine_similarity(x, y), F.normalize(x, 1), x.renorm(2, 0, 1), x.dist(y)),
    "cross": lambda x, y: (linalg.cross(x[:, :3], y[:, :3]), x[:, :4].trace(), x[:, :4].matrix_power(3)),
    "bilinear": lambda x, y, *, layer=torch.nn.Bilinear(6, 6, 3): layer(x, y),
    "inverse": lambda seq: (linalg.inv(seq[..., :4]), seq[..., :3, :3].det(), linalg.slogdet(seq[..., :4])),
    "solve": lambda x, y: (linalg.solve(x[:, :4], y), linalg.solve(x[:, :4], y[:, 0])),
    "cholesky": lambda x, y: linalg.solve_triangular(linalg.cholesky(x @ x.T), y, upper=False),
    "triangular": lambda wave: linalg.solve_triangular(
        wave.view(-1)[:21, None] * wave.view(-1)[21:42] / 9,
        wave.view(-1)[:42].view(2, 21),
        upper=True,
        left=False,
        unitriangular=True,
    ),
}
GROUPS = {"activations": ACTIVATIONS, "reductions": REDUCTIONS, "products": PRODUCTS}
