"""A missed gate leads to a mended package, or to its cause."""

import numpy as np
import pytest

from tests.tasks import checkpoints

pytestmark = pytest.mark.slow

ONE_DELICATE_LAYER = """
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.delicate = nn.Linear(64, 64)
            self.others = nn.ModuleList(nn.Linear(64, 64) for _ in range(11))

        def forward(self, x, share):
            return self.delicate(x) * share + 0.01 * sum(layer(x) for layer in self.others)

    def build():
        return Model(), (torch.zeros(1, 64), torch.ones(1, 1))
"""


def save_samples(folder, shares):
    x = np.random.default_rng(0).normal(size=(len(shares), 64)).astype("float32")
    np.savez(folder / "samples.npz", x=x, share=np.array(shares, "float32")[:, None])


def test_a_named_scheme_is_mended_or_its_worst_layer_is_named(build, tmp_path):
    save_samples(tmp_path, [1] * 16)
    int4 = {"format": "coreml", "compression": "int4"}
    targets = [int4 | {"name": "mended"}, int4 | {"name": "kept", "skip_repairs": "widen-layers"}]
    built = build(ONE_DELICATE_LAYER, samples="samples.npz", targets=targets, gates={"min_psnr_db": 40})
    mended = built.package("mended")
    repairs = {repair.name: repair.operators for repair in mended.repairs}
    assert mended.verification.passed and mended.verification.calibration_samples == 8
    assert repairs["widen-layers"] == ["delicate to int8"] and "correct-weights" in repairs
    assert "keep-fp32" not in repairs and mended.details["layers"] == {"int4": 11, "int8": 1}

    (failure,) = built.manifest.failures
    assert failure.target == "kept" and len(failure.message.splitlines()) == 3
    assert "Most of its error enters at delicate (100%)" in failure.message
    assert "try: `compression: auto`, or `compression: int8`" in failure.message


def test_auto_passes_where_a_plain_scheme_does_even_if_its_samples_mislead(build, tmp_path):
    # The one sample that needs the layer is not among those for calibration.
    save_samples(tmp_path, [1e-4] * 15 + [0.1])
    targets = [{"format": "coreml", "compression": "auto"}]
    package = build(ONE_DELICATE_LAYER, samples="samples.npz", targets=targets).passed().package("coreml")
    assert package.compression == "auto" and package.details["recipe"]["compression"] == "int8"
    assert any("so this is int8" in warning for warning in package.warnings)


def test_auto_aims_at_a_tasks_measure_and_a_wrong_step_is_not_blamed_on_the_package(build, tmp_path):
    checkpoints.sentence_model(tmp_path / "model")
    keys = {"source": {"huggingface": "model"}, "inputs": {"input_ids": {"shape": [1, 32]}}}
    targets = [{"format": "coreml", "compression": "auto"}]
    package = build(task="sentence-similarity", targets=targets, **keys).passed().package("coreml")
    assert 0.99 < package.verification.task.figures["cosine"] < 0.9999 and not package.warnings
    assert package.verification.samples == 33

    wrong = build(task={"name": "sentence-similarity", "pooling": "max"}, targets=["coreml"], **keys)
    assert "differs from sentence-transformers" in wrong.manifest.failures[0].message
    assert "repair" not in {event.stage for event in wrong.events}
