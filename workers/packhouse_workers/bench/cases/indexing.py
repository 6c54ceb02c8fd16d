"""Reading and writing parts of tensors, and tensors of high rank."""

# A case holds its layers as default arguments.
# ruff: noqa: B008

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from packhouse_workers.bench.cases.models import Cases

UPPER = torch.ones(4, 6).triu().bool()


def assigned(x: Tensor, where: Any, update: Any) -> Tensor:
    x = x.clone()
    x[where] = update
    return x


def added(x: Tensor, where: Any, update: Any) -> Tensor:
    x = x.clone()
    x[where] += update
    return x


def through_views(x: Tensor, y: Tensor) -> Tensor:
    x = x.clone()
    x.view(2, 12)[0].mul_(2)
    x.t()[1:3].add_(y.t()[:2])
    x.diagonal().fill_(7)
    x.chunk(2, 1)[1].clamp_(min=0)
    x.unbind(0)[2].zero_()
    return x


def filled(x: Tensor) -> Tensor:
    out = x.new_empty(3, 6)
    for row in range(3):
        out[row] = x[row] * x[row + 1]
    return out


S = slice
READING: Cases = {
    "advanced": lambda img, rows: (
        img[:, rows],
        img[:, rows, :, rows],
        img[..., rows[:, None], rows],
        img[0, -rows],
    ),
    "lists": lambda x: (x[[0, -1]], x[:, [2, 1]], x[1::2, -5:-1:3], x[None, ..., None], x[-1, -2], x[2:99]),
    "scalar_index": lambda x, at: (x[at], x[:, at], x.index_select(1, at)),
    "item": lambda x, at: (x[at.item()], x[:, at.item() + 1], x * at.item()),
    "span": lambda x, at: x[:, at : at + 2],
    "narrow": lambda x, at: x.narrow(1, at.item(), 2),
    "float_item": lambda x: x / x.abs().max().item(),
    "gather": lambda x, ids: (
        x.gather(0, ids),
        x.gather(-1, ids[:2, :3]),
        x.take(ids),
        x.take_along_dim(ids, 1),
    ),
    "bools": lambda m, ids, rows: (
        m.gather(0, ids),
        m[rows],
        m.flip(0),
        m.repeat(2, 1),
        torch.cat([m, m]),
        m.T,
    ),
    "one_hot": lambda ids: F.one_hot(ids, 5),
    "triangles": lambda x, m: (x.tril(), x.triu(1), m.tril(-1), x.diag_embed(), x[0].diag(), x.diagonal(1)),
    "repeat": lambda x: (x.repeat_interleave(2, 1), x.repeat_interleave(2), x.tile(2, 1, 2), x.rot90()),
    "repeat_counts": lambda x: x.repeat_interleave(torch.tensor([1, 0, 2, 3]), 0),
    "repeat_given": lambda x, keep: x.repeat_interleave(keep + 1, 0, output_size=6),
    "constant_mask": lambda x: (x[UPPER] * 2, x.masked_select(UPPER).softmax(0), x[:, UPPER[2]]),
    "masked_mean": lambda x, m, keep: (x[m].mean(), x[keep].square().sum(0), x[m].max()),
    "windows": lambda img: (
        img.unfold(2, 3, 2).unfold(3, 2, 2),
        F.unfold(img, 3, 1, 1, 2),
        img.roll((1, -2), (1, 3)),
    ),
    "fold": lambda seq: F.fold(seq, (3, 4), 2),
    "strided": lambda x: (x.as_strided((3, 3), (2, 1), 1), x.roll(5), x.narrow(1, -3, 2)),
    "splits": lambda x: (
        x.tensor_split(4, 1),
        x.split([1, 3]),
        x.chunk(3),
        torch.meshgrid(x[0], x[1], indexing="xy"),
    ),
    "empty_parts": lambda x: (torch.cat([x[:0], x, x[4:] * 2]), torch.cat([torch.tensor([]), x], 1)),
    "embedding_bag": lambda ids, *, bag=torch.nn.EmbeddingBag(4, 3): bag(ids),
    "bag_offsets": lambda ids, x: F.embedding_bag(ids[0], x, torch.tensor([0, 2, 2]), mode="max"),
    "bag_weights": lambda ids, x: F.embedding_bag(ids, x, mode="sum", per_sample_weights=x, padding_idx=1),
    "cond": lambda x: torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t * 2, (x,)),
    "as_given": lambda x, i: (x, x, i, torch.ones(2), x.detach(), torch.zeros_like(i), torch.arange(3)),
}
WRITING: Cases = {
    "slices": lambda x, y: (assigned(x, (S(1, 3), S(None, None, 2)), y[:2, :3]), assigned(x, (-1, -2), 5)),
    "broadcast": lambda img, v: (assigned(img, (..., 0), v), added(img, (S(None), S(-2, None)), 1)),
    "mask": lambda x, m, one: (assigned(x, m, 0), assigned(x, x > 0, one), x.masked_fill(m[0], one)),
    "mask_rows": lambda x, keep, v: (
        assigned(x, keep, v),
        assigned(x, (keep, 2), 1),
        assigned(x, (keep, S(2)), 1),
    ),
    "mask_update": lambda x, y, m, keep: (
        added(x, m, 1),
        assigned(x, m, y[m].exp()),
        added(x, keep, y[keep]),
    ),
    "mask_values": lambda x, y, m: (assigned(x, m, y.flatten()[:11]), x.masked_scatter(m, y)),
    "mask_constant": lambda x, y: assigned(x, UPPER, y.flatten()[:18]),
    "rows": lambda x, y, rows: (
        assigned(x, rows, y[:3]),
        added(x, (rows, rows), 2),
        assigned(x, (..., rows), 0),
    ),
    "position": lambda x, v, at: (assigned(x, at, v), assigned(x, (S(None), at), 3)),
    "span": lambda x, y, at: assigned(x, (S(None), S(at, at + 2)), y[:, :2]),
    "experts": lambda x, keep, *, a=torch.nn.Linear(6, 6): added(x, keep, F.gelu(a(x[keep]))),
    "apart": lambda img, rows: assigned(img, (S(None), rows, S(None), rows), img[:, 0, :, 0]),
    "bools": lambda m, rows, i: (assigned(m, rows, True), assigned(m, (0, S(2)), False), assigned(i, m, -1)),
    "accumulate": lambda x, ids, y: (x.index_put((ids, ids), y, True), x.put(ids, y, True)),
    "index_add": lambda x, y, ids, rows: (x.index_add(1, ids[0], y, alpha=2), x.index_copy(0, rows, y[:3])),
    "index_fill": lambda x, y, ids, rows: (x.index_fill(-1, rows, 2), x.index_reduce(1, ids[0], y, "amax")),
    "scatter": lambda x, y, ids, rows: (x.scatter(1, ids, 1), x.scatter_add(0, ids[:2, :3], y)),
    "scatter_modes": lambda x, y, ids: [
        x.scatter_reduce(1, ids, y, mode) for mode in ("prod", "mean", "amin")
    ],
    "scatter_alone": lambda x, y, ids: x.scatter_reduce(0, ids, y, "amax", include_self=False),
    "scatter_bool": lambda m, ids, i: (m.scatter(1, ids, True), i.scatter_add(1, ids, i)),
    "views": through_views,
    "loop": filled,
    "diagonal": lambda x: x[:, :4].clone().fill_diagonal_(0),
}
RANK: Cases = {
    "pointwise": lambda six: (
        six * six[:, :1, :, :1] + 1,
        torch.where(six > 0, six, six.sum(2, True)).half(),
    ),
    "reduce": lambda six: (
        six.mean((1, 3)),
        six.amax(-1),
        six.var(2),
        six.sum(),
        six.norm(dim=1),
        six.max(4),
    ),
    "axis": lambda six: (
        six.softmax(2),
        six.cumsum(1),
        six.flip(0, 3),
        six.roll(1, 4),
        six.sort(1),
        six.prod(0),
    ),
    "rank_eight": lambda six: (
        six.view(2, 3, 2, 2, 3, 2, 2, 1).permute(6, 4, 2, 0, 7, 5, 3, 1).relu().flatten(3)
    ),
    "rank_seven": lambda six: (
        torch.stack([six, -six], 3).logsumexp(1),
        six[..., None].expand(*six.shape, 2),
    ),
    "products": lambda six, x: (
        six @ six.mT,
        six @ x,
        F.linear(six, x.T),
        torch.einsum("abcdef,abcdgf->abeg", six, six),
    ),
    "norms": lambda six: (F.layer_norm(six, (3, 4)), F.group_norm(six, 3), F.normalize(six, dim=2)),
    "attention": lambda six: F.scaled_dot_product_attention(six, six, six),
    "index": lambda six, rows: (six[..., rows], six.gather(1, six.argsort(1)), six.tril(), six.topk(2)),
    "write": lambda six: (assigned(six, (..., 0, S(None, None, 2)), 1), assigned(six, six > 0, 0)),
    "pad": lambda six: (F.pad(six, (1, 0, 0, 2)), six.repeat(1, 2, 1, 1, 1, 2), six.chunk(2, 2), six.any(1)),
    "patches": lambda vol: vol.unfold(2, 2, 2).unfold(3, 3, 3).unfold(4, 2, 2).mean((-1, -2)),
    "shuffle": lambda img: (F.pixel_shuffle(img, 2), F.pixel_unshuffle(img, 2), F.channel_shuffle(img, 2)),
    "embedding": lambda ids, x: F.embedding(ids.view(2, 2, 1, 3, 2), x).sum(1),
}
GROUPS = {"reading": READING, "writing": WRITING, "rank": RANK}
