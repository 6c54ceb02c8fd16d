"""Corrected rounding is more accurate on samples that it never saw, at the same size."""

import numpy as np
import pytest

from tests.compression.harness import Captured

pytestmark = pytest.mark.slow


def smooth_samples(path, count):
    walks = np.random.default_rng(0).normal(size=(count, 1, 8, 16, 16)).cumsum(2).cumsum(3).cumsum(4)
    np.savez(path, x=(walks / walks.std((2, 3, 4), keepdims=True)).astype(np.float32))


@pytest.fixture(scope="module")
def smooth(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smooth")
    smooth_samples(folder / "s.npz", 24)
    return Captured(folder, "smooth", samples="s.npz")


@pytest.mark.parametrize(
    ("format", "scheme", "bias"),
    [
        ("coreml", "int4", False),
        ("coreml", "palette4", True),
        ("coreml", "palette4-group16", False),
        ("coreml", "palette3-scaled", True),
        ("executorch", "int4", True),
    ],
)
def test_it_gains_at_the_same_size(smooth, format, scheme, bias):
    plain, corrected = (
        smooth.build(format, compression=scheme, correct_bias=bias, correct_rounding=each) for each in (0, 1)
    )
    assert corrected.verification.calibration_samples == 12
    assert corrected.size == plain.size
    assert corrected.verification.psnr_db > plain.verification.psnr_db + 4


def test_auto_uses_it_given_enough_real_samples_and_can_be_pinned(smooth):
    built = smooth.build("coreml", compression="auto", gates={"min_psnr_db": 42})
    recipe = built.converted.details["recipe"]
    assert built.passed and recipe["correct_rounding"]
    assert smooth.build("coreml", **recipe).sha256 == built.sha256
    without = smooth.build("coreml", **recipe | {"correct_rounding": False}, gates={"min_psnr_db": 42})
    assert not without.passed


def test_auto_fits_no_rounding_to_generated_inputs(captured):
    assert (
        "correct_rounding"
        not in captured("uneven").build("coreml", compression="auto").converted.details["recipe"]
    )


@pytest.mark.parametrize("model", ["awkward", "layers", "deciding", "remembering"])
def test_other_layers_state_and_outputs_without_gradients_come_through(captured, model):
    plain, corrected = (
        captured(model).build("coreml", compression="int8", correct_rounding=each) for each in (0, 1)
    )
    assert corrected.passed == plain.passed
    for before, after in zip(plain.verification.outputs, corrected.verification.outputs, strict=True):
        assert after.psnr_db > before.psnr_db - 3 if before.psnr_db else after.agreement > 0.98
    assert any("generated inputs only" in each for each in corrected.converted.warnings)
