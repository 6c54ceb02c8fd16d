"""What converts, and is then wrong or won't run. Most tests hide a known fault from the dialect."""

import os

import pytest
import torch
from torch.nn import functional as F

from packhouse_shared.errors import RefusedError
from packhouse_workers.bench.cases.capture import Capture
from packhouse_workers.formats.coreml.ops import LOWERINGS, registry
from packhouse_workers.formats.executorch import dialect, run
from packhouse_workers.repairs.rewrites import REWRITES
from tests.repairs.harness import CORE_ML, XNNPACK, build

pytestmark = pytest.mark.slow
aten = torch.ops.aten


def test_a_kernel_with_a_wrong_result_is_rewritten(monkeypatch):
    monkeypatch.delitem(dialect._CONDITIONS, aten.remainder.Scalar)
    capture = Capture({"case": lambda i: (i + 1) % 4})
    assert build(capture, XNNPACK).wrong()

    built = build(capture, XNNPACK, diagnose=True)
    assert built.wrong() == {}
    assert built.repairs["avoid-faults"] == ["aten.remainder.Scalar"]
    with pytest.raises(RefusedError, match="take avoid-faults out of skip_repairs"):
        build(capture, XNNPACK, diagnose=True, skip=["avoid-faults"])


def test_a_kernel_that_will_not_run_is_rewritten(monkeypatch):
    monkeypatch.delitem(dialect._CONDITIONS, aten.convolution.default)
    capture = Capture({"case": lambda vol: F.conv3d(vol.sin(), vol[..., :2]).relu()})
    with pytest.raises(RefusedError, match="can't run forward"):
        build(capture, XNNPACK)
    built = build(capture, XNNPACK, diagnose=True)
    assert built.wrong() == {}
    assert built.repairs["avoid-faults"] == ["aten.conv3d.default"]


def test_what_xnnpack_gets_wrong_stays_portable(monkeypatch):
    monkeypatch.delitem(dialect._CONDITIONS, aten.upsample_bilinear2d.vec)
    capture = Capture({"case": lambda img: F.interpolate(img.relu(), scale_factor=0.7, mode="bilinear")})
    assert build(capture, XNNPACK).wrong()
    built = build(capture, XNNPACK, diagnose=True)
    assert built.wrong() == {}
    assert built.repairs == {"keep-portable": ["aten.upsample_bilinear2d.vec"]}
    assert built.converted.backends == ["XnnpackBackend"]
    assert "keep-portable" not in build(capture, XNNPACK, diagnose=True, skip=["keep-portable"]).repairs


def test_a_crash_in_the_lowering_is_mended_at_once(monkeypatch):
    monkeypatch.delitem(dialect._CONDITIONS, aten.constant_pad_nd.default)
    built = build(Capture({"case": lambda x: F.pad(x, (1, 1), value=-torch.inf).softmax(1)}), XNNPACK)
    assert built.wrong() == {}
    assert built.repairs["keep-portable"] == ["aten.pad.default"]


def test_a_runtime_that_dies_names_the_operator(monkeypatch):
    real = run.load

    def load(path):
        return os._exit(134) if b"aten::erf" in path.read_bytes() else real(path)

    monkeypatch.setattr("packhouse_workers.formats.executorch.diagnose.load_saved", load)
    with pytest.raises(RefusedError, match="crashes the process") as refusal:
        build(Capture({"case": lambda x: x.sin().erf()}), XNNPACK, diagnose=True)
    assert [cause.operator for cause in refusal.value.causes] == ["aten.erf.default"]


def test_what_mil_turns_down_is_rewritten(monkeypatch):
    def rejected(*_):
        raise ValueError("not in this opset")

    monkeypatch.setitem(LOWERINGS, aten.silu.default, registry.Lowering(rejected, None, ()))
    built = build(Capture({"case": lambda x: F.silu(x + 1)}), CORE_ML)
    assert built.wrong() == {}
    assert built.repairs["avoid-faults"] == ["aten.silu.default"]


def test_integers_past_32_bits_are_refused_with_their_line():
    def hashed(i):
        wide = i * 2_000_000_011
        return wide % 97

    with pytest.raises(RefusedError) as refusal:
        build(Capture({"case": hashed}), CORE_ML, diagnose=True)
    cause = refusal.value.causes[0]
    assert (cause.operator, cause.module) == ("aten.mul.Tensor", "cases.case")
    assert cause.source.endswith("wide = i * 2_000_000_011")
    assert "32 bits" in cause.hint


def test_a_wrong_rewrite_is_refused_with_its_line(monkeypatch):
    monkeypatch.setitem(REWRITES, aten.log2.default, [("rewrite-arithmetic", torch.log)])
    with pytest.raises(RefusedError) as refusal:
        build(Capture({"case": lambda pos: pos.sqrt().log2() + 1}), CORE_ML, diagnose=True)
    (cause,) = refusal.value.causes
    assert cause.operator == "aten.log2.default"
    assert "test_faults.py" in cause.source
