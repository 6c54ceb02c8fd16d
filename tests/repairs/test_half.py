"""fp16: the search keeps few operators in fp32, and they hold on samples that it never saw."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from packhouse_workers.bench.cases.capture import Capture
from tests.repairs.harness import HALF, build

pytestmark = pytest.mark.slow
torch.manual_seed(0)


def harmless(depth=3):
    return nn.Sequential(
        *(layer for _ in range(depth) for layer in (nn.Linear(6, 6), nn.LayerNorm(6), nn.GELU()))
    )


def own_norm(x):
    return x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


def own_softmax(scores):
    weights = scores.exp()
    return weights / weights.sum(-1, keepdim=True)


def variance(x):
    return (x * x).mean(-1) - x.mean(-1) ** 2


# Each comes after layers that need no help, with the most operators that it should take.
HAZARDS = {
    "overflow": (lambda x: own_norm(x * 900), 5),
    "underflow": (lambda x: (x * 1e-5).square().sum(-1).sqrt() * 1e5, 5),
    "exp": (lambda x: own_softmax(x * 20), 3),
    "long_sum": (lambda x: (x.abs() * 40).repeat(1, 1, 2000).sum(-1) / 12000, 2),
    "variance": (lambda x: variance(x + 60), 6),
    "big_logits": (lambda x: ((x * 300) @ (x * 300).mT / 9e4).softmax(-1), 2),
    "phase": (lambda x: (x.round() * 3001 + torch.arange(6) * 0.37).sin(), 3),
}


@pytest.mark.parametrize("name", HAZARDS)
def test_keeps_few_operators_in_fp32(name):
    hazard, most = HAZARDS[name]
    capture = Capture({"case": lambda seq, *, before=harmless(): hazard(before(seq))}, samples=12)
    assert build(capture, HALF, skip=["keep-fp32", "steady-norms"], diagnose=True).wrong(30)

    built = build(capture, HALF, skip=["steady-norms"], diagnose=True)
    assert built.wrong(33) == {}
    assert 1 <= len(built.repairs["keep-fp32"]) <= most
    assert all("test_half.py:" in each and "before" not in each for each in built.repairs["keep-fp32"])
    assert any("Neural Engine" in warning for warning in built.converted.warnings)


def test_finds_the_one_bad_block_of_a_deep_stack():
    blocks = nn.ModuleList(harmless(1) for _ in range(24))

    def stack(seq, *, blocks=blocks):
        for number, block in enumerate(blocks):
            seq = seq + block(seq)
            seq = own_norm(seq * 500) if number == 17 else seq
        return seq

    built = build(Capture({"case": stack}, samples=8), HALF, skip=["steady-norms"], diagnose=True)
    assert built.wrong(36) == {}
    assert not any("blocks" in each for each in built.repairs["keep-fp32"])


def test_a_residual_sum_that_overflows_late_is_safe_from_its_start():
    """As in T5, where a rare token makes it overflow many blocks earlier."""
    first, second = nn.Linear(6, 6), nn.Linear(6, 6)

    def stack(seq, *, layers=nn.ModuleList([first, second])):
        early = seq + layers[0](seq)
        return own_norm(early + layers[1](seq) * 1e5)

    built = build(Capture({"case": stack}, samples=8), HALF, diagnose=True)
    assert built.wrong(36) == {}
    assert any("aten.linear" in each and "layers.0" in each for each in built.repairs["keep-fp32"])


def test_an_rms_norm_needs_no_fp32_however_it_is_spelled():
    def model(seq):
        x = seq * 900
        power = x.pow(2).mean(-1, keepdim=True)
        tiny = F.rms_norm(seq * 1e-3, [6], eps=1e-6)
        return (
            x / (power + 1e-5).sqrt(),
            x * ((x * x).mean(-1, keepdim=True) + 1e-6) ** -0.5,
            F.rms_norm(x, [6]),
            tiny,
        )

    capture = Capture({"case": model})
    assert build(capture, HALF).wrong(50) == {}
    assert len(build(capture, HALF, skip=["steady-norms"]).wrong(30)) >= 3


@pytest.mark.parametrize(("gain", "is_steadied"), [(1, False), (90, True), (900, True), (9000, True)])
def test_only_a_layer_norm_that_nears_the_end_of_fp16_is_steadied(gain, is_steadied):
    built = build(Capture({"case": lambda seq: F.layer_norm(seq * gain, [6])}), HALF)
    assert built.wrong(50) == {} and ("steady-norms" in built.repairs) == is_steadied


def test_a_steadied_first_norm_leaves_its_table_in_fp16():
    def model(ids, *, table=nn.Embedding(64, 6)):
        return F.layer_norm(table(ids) * 900, [6])

    assert set(build(Capture({"case": model}), HALF).repairs) == {"narrow-dtypes", "steady-norms"}


def test_clamps_masks_and_epsilons():
    def model(x, keep):
        mask = (1 - keep.float()[:, None]) * torch.finfo(torch.float32).min
        return (x + mask).softmax(0), F.normalize(x * keep[:, None], eps=1e-12)

    capture = Capture({"case": model})
    built = build(capture, HALF)
    assert built.wrong() == {}
    assert "clamp-constants" in built.repairs
    assert len(build(capture, HALF, skip=["clamp-constants"]).wrong(30)) == 2


def test_decides_in_fp32():
    capture = Capture({"case": lambda wave: (wave * 700).floor().long()})
    built = build(capture, HALF)
    assert built.wrong() == {}
    assert "exact-decisions" in built.repairs
    assert build(capture, HALF, skip=["exact-decisions"]).wrong()
