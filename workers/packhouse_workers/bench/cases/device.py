"""What would break a device rule if it were lowered to the nearest Core ML operator."""

# A case holds its layers as default arguments.
# ruff: noqa: B008

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from packhouse_workers.bench.cases.indexing import S, assigned
from packhouse_workers.bench.cases.models import Cases

torch.manual_seed(0)


def masked_mean(text: Tensor, tokens: Tensor) -> Tensor:
    mask = (tokens + 1).unsqueeze(-1).expand(text.shape).float()
    return (text * mask).sum(1) / mask.sum(1).clamp(min=1e-9)


DEVICE: Cases = {
    "large_softplus": lambda x: (F.softplus(10 * x), F.mish(10 * x), F.softplus(x * 4, 2), F.softplus(x - 8)),
    "large_logsumexp": lambda wave, x: (
        (10 * wave).logsumexp(1),
        x.masked_fill(x < 1, -torch.inf).logsumexp(0, True).clamp(min=-9),
    ),
    "grouped_dilation": lambda seq, *, a=nn.Conv1d(4, 2, 3, dilation=2, groups=2): a(seq),
    "wide_padding": lambda seq, img: (F.pad(seq, (7, 2), "replicate"), F.pad(img, (0, 0, 0, 9), "replicate")),
    "padded_average": lambda img: F.avg_pool2d(img, 7, 4, 3),
    "powers_of_two": lambda x, i: (2**x, torch.exp2(x), 2 ** i.abs(), torch.full((3, 1, 1), 2.0) ** x),
    "volume_norm": lambda img, *, a=nn.BatchNorm3d(1).eval(): a(img[:, None]),
    "extra_output": lambda img: [
        F.conv_transpose2d(img, torch.ones(img.shape[1], 2, 3, 3), torch.ones(2), 3, pad, extra)
        for pad, extra in (((1, 2), (1, 1)), ((1, 0), (2, 1)))
    ],
    "ties": lambda i: ((i / 2).round(), (i / 4).round()),
    "floor_by_one": lambda x: (x * 3 // 1, x * 3 % 1),
    "nothing": lambda x, y: (
        x + (y[:0] * 2).sum(0),
        x[:, :0] @ y[:, :0].T + 1,
        assigned(x, S(2, 2), y[:0]),
        F.pad(x[:, 6:], (0, 2), value=3),
    ),
    "masked_fill": lambda text, tokens: (
        text.masked_fill(tokens[..., None] == 0, -9),
        torch.where(tokens[..., None] > 1, text[:, :1], 0),
        torch.where(text > 0, tokens[..., None], 7),
    ),
    "masked_mean": masked_mean,
}
GROUPS = {"device": DEVICE}
