"""Convolutions, pools, resizing, recurrent layers and attention."""

# A case holds its layers as default arguments.
# ruff: noqa: B008

from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from packhouse_workers.bench.cases.models import Cases

torch.manual_seed(0)
attend = F.scaled_dot_product_attention


def trained(norm: Any) -> Any:
    for tensor in (*norm.parameters(), norm.running_mean, norm.running_var):
        tensor.data.uniform_(0.5, 2)
    return norm


CONVOLUTIONS: Cases = {
    "same": lambda img, *, a=nn.Conv2d(4, 4, (2, 3), padding="same", groups=2): a(img),
    "circular": lambda seq, *, a=nn.Conv1d(4, 2, 3, padding=2, dilation=2, padding_mode="circular"): a(seq),
    "unbatched": lambda seq, *, a=nn.Conv2d(2, 3, 3, 2, 1, bias=False): a(seq),
    "transposed": lambda img, *, a=nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2): a(img),
    "transposed_extra": lambda seq, *, a=nn.ConvTranspose1d(4, 2, 3, 3, 0, 2, dilation=2): a(seq),
    "volume": lambda vol, *, a=nn.Conv3d(4, 4, 3, (2, 1, 2), 1, groups=2): a(vol),
    "volume_up": lambda vol, *, a=nn.ConvTranspose3d(4, 2, 3, 2, 1, 1): a(vol),
    "given_kernel": lambda img, seq: (
        F.conv2d(img, img[..., :3, :3], img[:, 0, 0, 0]),
        F.conv1d(seq, seq[..., :2]),
    ),
    "given_kernel_up": lambda img, vol: (
        F.conv_transpose2d(img, img.transpose(0, 1)),
        F.conv3d(vol, vol[..., :2]),
    ),
    "batch_norm": lambda x, vol, *, a=trained(nn.BatchNorm1d(6)), b=trained(nn.BatchNorm3d(4)): (
        a(x),
        b(vol),
    ),
    "batch_statistics": lambda img, *, a=nn.BatchNorm2d(4, track_running_stats=False): a(img),
    "norms": lambda img, v: (F.instance_norm(img), F.group_norm(img, 2, v[:4], v[2:]), F.rms_norm(img, (8,))),
    "more_norms": lambda img, x, v: (F.local_response_norm(img, 3), F.layer_norm(x, (6,), v, v)),
    "spectral_norm": lambda x, *, a=nn.utils.parametrizations.spectral_norm(nn.Linear(6, 3)): a(x),
}
POOLING: Cases = {
    "max": lambda img, seq: (
        F.max_pool2d(img, 3, 2, 1, ceil_mode=True),
        F.max_pool1d(seq, 2),
        F.max_pool2d(seq, 2),
    ),
    "max_dilated": lambda img, seq: (
        F.max_pool2d(img, 2, 1, 0, 2),
        F.max_pool1d(seq, 3, 2, return_indices=True),
    ),
    "max_volume": lambda vol: (F.max_pool3d(vol, 2), F.max_pool3d(vol, (1, 3, 3), 2, ceil_mode=True)),
    "unpool": lambda seq: F.max_unpool1d(*F.max_pool1d(seq, 2, return_indices=True), [2]),
    "average": lambda img: (F.avg_pool2d(img, 3, 2, 1, True), F.avg_pool2d(img, 3, 2, 1, False, False)),
    "average_odd": lambda img, seq: (F.avg_pool2d(img, 2, divisor_override=3), F.avg_pool2d(seq, 2)),
    "average_more": lambda seq, vol: (
        F.avg_pool1d(seq, 3, 2, 1),
        F.avg_pool3d(vol, 3, 2, 1, True),
        F.lp_pool1d(seq, 2, 2),
    ),
    "adaptive": lambda img, seq, vol: (
        F.adaptive_avg_pool2d(img, (4, 3)),
        F.adaptive_avg_pool1d(seq, 4),
        F.adaptive_avg_pool3d(vol, (1, 4, 2)),
    ),
    "adaptive_max": lambda img, seq, vol: (
        F.adaptive_max_pool2d(img, (4, 3), True),
        F.adaptive_max_pool1d(seq, 1),
        F.adaptive_max_pool3d(vol, 3),
    ),
    "pad": lambda img: [F.pad(img, (2, 1, 0, 3), mode) for mode in ("reflect", "replicate", "circular")],
    "pad_more": lambda vol, x: (
        F.pad(vol, (1,) * 6, "reflect"),
        F.pad(x, (-1, 2), value=3),
        F.pad(x, (2, 0), "replicate"),
    ),
    "nearest": lambda img, seq: (
        F.interpolate(img, scale_factor=2),
        F.interpolate(img, (5, 11)),
        F.interpolate(seq, scale_factor=1.5),
    ),
    "bilinear": lambda img: [
        F.interpolate(img, size, mode="bilinear", align_corners=c)
        for size, c in (((12, 16), True), ((12, 16), False), ((4, 9), False))
    ],
    "scaled": lambda img: [
        F.interpolate(img, scale_factor=0.7, mode=mode)
        for mode in ("bilinear", "bicubic", "area", "nearest-exact")
    ],
    "antialias": lambda img: [
        F.interpolate(img, (3, 5), mode=mode, antialias=True) for mode in ("bilinear", "bicubic")
    ],
    "linear": lambda seq, vol: (
        F.interpolate(seq, 9, mode="linear"),
        F.interpolate(vol, scale_factor=2, mode="trilinear"),
    ),
    "labels": lambda u8: F.interpolate(u8[None, None], scale_factor=2),
    "sample": lambda img, grid: [
        F.grid_sample(img, grid, *how)
        for how in (
            ("bilinear", "zeros", False),
            ("nearest", "border", True),
            ("bilinear", "reflection", False),
        )
    ],
    "sample_cubic": lambda img, grid: F.grid_sample(img, grid, "bicubic", align_corners=False),
    "affine": lambda img, seq: F.grid_sample(
        img, F.affine_grid(seq[:, :2, :3], [2, 4, 3, 3], False), align_corners=False
    ),
}
SEQUENCES: Cases = {
    "lstm": lambda seq, *, a=nn.LSTM(6, 3, 2, batch_first=True, bidirectional=True): a(seq),
    "lstm_state": lambda seq, *, a=nn.LSTM(6, 6, bias=False): a(seq, (seq[:1], seq[1:])),
    "lstm_projected": lambda seq, *, a=nn.LSTM(6, 4, proj_size=2): a(seq),
    "gru": lambda seq, *, a=nn.GRU(6, 3, 2, bidirectional=True): a(seq),
    "gru_long": lambda wave, *, a=nn.GRU(2, 3, 2, bidirectional=True): a(wave.T[:18, None]),
    "gru_unbatched": lambda x, *, a=nn.GRU(6, 3, bias=False): a(x),
    "rnn": lambda seq, *, a=nn.RNN(6, 3, bidirectional=True), b=nn.RNN(6, 3, nonlinearity="relu"): (
        a(seq),
        b(seq),
    ),
    "cells": lambda x, *, a=nn.LSTMCell(6, 3), b=nn.GRUCell(6, 6), c=nn.RNNCell(6, 2): (a(x), b(x, x), c(x)),
    "attention": lambda seq, m, x: (
        attend(seq, seq, seq, is_causal=True),
        attend(seq, seq, seq, m[:, :4]),
        attend(seq, seq, seq, x[:, :4], scale=0.3),
    ),
    "grouped": lambda img: attend(img, img[:, :2], img[:, 2:], enable_gqa=True),
    "heads": lambda seq, keep, *, a=nn.MultiheadAttention(6, 2, batch_first=True): a(
        seq, seq, seq, keep.expand(2, 4)
    ),
    "decoder": lambda seq, *, a=nn.TransformerDecoderLayer(6, 2, 8): a(
        seq, seq, nn.Transformer.generate_square_subsequent_mask(2)
    ),
}
GROUPS = {"convolutions": CONVOLUTIONS, "pooling": POOLING, "sequences": SEQUENCES}
