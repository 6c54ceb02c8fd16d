"""Each repair mends its kind of model, is listed, and can be switched off.

Those that follow a missed gate are in test_half.py and test_faults.py.
"""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from packhouse_shared.errors import RefusedError
from packhouse_workers.bench.cases.capture import Capture
from packhouse_workers.bench.cases.indexing import added
from tests.repairs.harness import CORE_ML, PORTABLE, XNNPACK, build

pytestmark = pytest.mark.slow

# A model, a target, and the other repairs that could stand in.
MODELS = {
    "fold-constants": (lambda x: x * torch.special.zeta(torch.ones(6) + 1, torch.ones(6)), CORE_ML, []),
    "decompose": (lambda x: F.mish(x), CORE_ML, []),
    "rewrite-arithmetic": (lambda x: x.logcumsumexp(1), PORTABLE, []),
    "rewrite-indexing": (lambda x, ids, y: x.scatter_reduce(1, ids, y, "amax"), XNNPACK, []),
    "rewrite-layers": (lambda vol: F.conv3d(vol, vol[..., :2]), XNNPACK, []),
    "rewrite-resampling": (
        lambda vol: F.grid_sample(vol, vol[..., :3], align_corners=True),
        CORE_ML,
        ["decompose"],
    ),
    "rewrite-matrices": (lambda x: torch.linalg.inv(x[:2, :2]), CORE_ML, []),
    "unroll-recurrent": (lambda seq, *, layer=nn.LSTM(6, 3): layer(seq), XNNPACK, []),
    "inline-branches": (
        lambda x: torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t.cos(), (x,)),
        CORE_ML,
        [],
    ),
    "unmask": (lambda x, m: added(x, m, 1), CORE_ML, ["pad-to-bound"]),
    "pad-to-bound": (lambda x: x[x > 0].softmax(0).amax(), CORE_ML, []),
    "keep-in-tensors": (lambda x, at: x[at.item()], XNNPACK, []),
    "real-pairs": (lambda x, y: (torch.complex(x, y) ** 2).real, XNNPACK, []),
    "real-fourier": (lambda x: torch.fft.rfft(x).abs(), CORE_ML, []),
    "lower-rank": (lambda img: img.view(2, 2, 2, 3, 2, 8).permute(0, 2, 4, 1, 3, 5).flatten(1), CORE_ML, []),
    "narrow-dtypes": (lambda i, m: (i + 1, ~m), CORE_ML, []),
}


@pytest.mark.parametrize("name", MODELS)
def test_mends_is_listed_and_can_be_switched_off(name):
    function, target, others = MODELS[name]
    capture = Capture({"case": function})
    built = build(capture, target)
    assert built.wrong() == {}
    assert built.repairs[name]

    with pytest.raises(RefusedError) as refusal:
        build(capture, target, skip=[name, *others])
    if name != "fold-constants":
        assert f"take {name} out of skip_repairs" in str(refusal.value)


@pytest.mark.parametrize("target", [CORE_ML, XNNPACK], ids=["coreml", "executorch"])
def test_a_plain_model_needs_no_repair(target):
    net = nn.Sequential(
        nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU6(), nn.MaxPool2d(2), nn.Dropout(),
        nn.SiLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 6, bias=False), nn.LayerNorm(6),
        nn.GELU(), nn.Softmax(1),
    )  # fmt: skip

    def model(img, *, net=net):
        first, second = net(img).chunk(2, 1)
        return torch.stack([1 - first, second.square()]).transpose(0, 1).contiguous().view(2, -1)

    built = build(Capture({"case": model}), target, skip=["all"])
    assert (built.wrong(), built.repairs) == ({}, {})


def test_core_ml_keeps_long_and_flexible_sequences_whole():
    cases = {
        "lstm": lambda text, *, layer=nn.LSTM(4, 3, batch_first=True): layer(text),
        "gru": lambda wave, *, layer=nn.GRU(2, 3): layer(wave.T[:, None]),
    }
    assert build(Capture(cases), CORE_ML, skip=["unroll-recurrent"]).wrong() == {}


def test_a_selection_that_reaches_an_output_unpadded_is_refused_at_its_root():
    with pytest.raises(RefusedError) as refusal:
        build(Capture({"case": lambda x: x[x > 0].sin() * 2}), CORE_ML)
    assert [cause.operator for cause in refusal.value.causes] == ["aten.index.Tensor"]
