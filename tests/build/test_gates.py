"""Verification must be able to fail, and what fails must not pass for a package."""

import json
import shutil

import numpy as np
import pytest
import torch

from packhouse_shared.config import Gates
from packhouse_shared.hashing import hash_path
from packhouse_workers import pipeline
from packhouse_workers.verify.gates import Measured, apply_gates
from tests.support.building import Builder

pytestmark = pytest.mark.slow

TWO_HEADS = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(64, 32), nn.Linear(64, 32)
        nn.init.constant_(self.left.weight[:8], 0.15625)
    def forward(self, x):
        return {"left": self.left(x), "right": self.right(x)}
def build():
    return Model(), (torch.randn(2, 64),)
"""

OVERFLOWING = """
class Model(nn.Module):
    def forward(self, x):
        return (x * 1000).square() / 1e4
def build():
    return Model(), (torch.randn(8, 8),)
"""


@pytest.fixture(scope="module")
def built(warm_children, tmp_path_factory):
    from packhouse_shared.config import load_config

    builder = Builder(warm_children, tmp_path_factory.mktemp("gates"))
    result = builder(TWO_HEADS).passed()
    loaded = load_config(builder.folder / "model.yaml")
    pipeline.capture(loaded.config, loaded.root, builder.folder / "capture", pipeline.Context(warm_children))
    return result


def missed_gates(built, target, damage, tmp_path):
    """Verifies a copy of the package, first whole and then damaged."""
    from packhouse_workers.stages.verify import verify

    path = shutil.copytree(built.path(target).parent, tmp_path / "copy") / built.path(target).name

    def missed():
        measured = Measured.model_validate(
            verify(str(path), target, str(built.out.parent / "capture"), False)
        )
        return [gate.message for gate in apply_gates(measured, 1, Gates(), False) if not gate.passed]

    assert not missed()
    damage(path)
    return " ".join(missed())


def edit_spec(path, change):
    from coremltools.proto import Model_pb2

    file = path / "Data/com.apple.CoreML/model.mlmodel"
    spec = Model_pb2.Model.FromString(file.read_bytes())
    change(next(iter(spec.mlProgram.functions["main"].block_specializations.values())).operations)
    file.write_bytes(spec.SerializeToString())


@pytest.mark.parametrize(("target", "dtype"), [("coreml", np.float16), ("executorch", np.float32)])
def test_one_damaged_weight_is_caught(built, tmp_path, target, dtype):
    def damage(path):
        file = path / "Data/com.apple.CoreML/weights/weight.bin" if path.is_dir() else path
        file.write_bytes(file.read_bytes().replace(dtype(0.15625).tobytes(), dtype(9).tobytes(), 1))

    assert "'left' has a PSNR" in missed_gates(built, target, damage, tmp_path)


def test_swapped_outputs_are_caught(built, tmp_path):
    def swap(operations):
        first, second = (op.outputs[0] for op in operations if op.outputs[0].name in ("left", "right"))
        first.name, second.name = second.name, first.name

    assert "PSNR" in missed_gates(built, "coreml", lambda path: edit_spec(path, swap), tmp_path)


def test_an_operator_that_the_executor_lacks_is_not_verified(built, tmp_path):
    def rename(operations):
        next(op for op in operations if op.type == "linear").type = "from_the_future"

    message = missed_gates(built, "coreml", lambda path: edit_spec(path, rename), tmp_path)
    assert "not verified" in message and "from_the_future" in message


def test_overflow_is_caught_and_the_package_is_set_aside(build):
    targets = [{"format": "coreml", "skip_repairs": "keep-fp32"}, "executorch"]
    result = build(OVERFLOWING, targets=targets)
    manifest = json.loads((result.out / "manifest.json").read_text())
    assert not manifest["passed"]
    assert [(each["target"], each["stage"]) for each in manifest["failures"]] == [("coreml", "verify")]
    assert "NaN or infinite" in manifest["failures"][0]["message"]
    assert sorted(each.name for each in result.out.iterdir()) == [
        "executorch",
        "manifest.json",
        "rejected",
        "report.html",
    ]
    assert result.package("executorch").verification.passed


def test_a_repaired_package_is_verified_on_samples_that_did_not_guide_it(build):
    verification = build(OVERFLOWING, targets=["coreml"]).passed().package("coreml").verification
    assert (verification.samples, verification.calibration_samples) == (4, 4)


def test_a_target_has_gates_of_its_own(build):
    targets = [{"format": "coreml", "gates": {"max_size": "1 kB"}}, "executorch"]
    result = build(TWO_HEADS, targets=targets, gates={"max_size": "1 MB"})
    assert [failure.target for failure in result.manifest.failures] == ["coreml"]
    assert "1,000 are allowed" in result.manifest.failures[0].message


def test_the_manifest_states_what_is_on_disk_and_the_true_psnr(built):
    capture = built.out.parent / "capture/samples"
    for package in built.manifest.packages:
        assert package.sha256 == hash_path(built.out / package.path)
    scores = []
    for name in ("left", "right"):
        references = [np.load(capture / f"forward-{index}-outputs.npz")[name] for index in range(8)]
        inputs = [
            torch.from_numpy(np.load(capture / f"forward-{index}-inputs.npz")["x"]) for index in range(8)
        ]
        errors = [
            built.run("coreml", x=x)[name].numpy() - each for x, each in zip(inputs, references, strict=True)
        ]
        scores.append(
            20 * np.log10(np.abs(references).max() / max(np.sqrt((each**2).mean()) for each in errors))
        )
    assert built.package("coreml").verification.psnr_db == pytest.approx(min(scores), abs=0.02)
    assert [package.verification.level for package in built.manifest.packages] == ["emulated", "host"]
    assert (built.out / built.package("executorch").operator_list).is_file()


def test_two_builds_give_the_same_bytes(build):
    targets = [
        {"format": each, "compression": scheme}
        for each in ("coreml", "executorch")
        for scheme in ("none", "int8")
    ]
    targets += [{"format": "executorch", "backend": backend} for backend in ("portable", "coreml")]
    first, second = (build(TWO_HEADS, targets=targets, samples="generated").passed() for _ in range(2))
    assert hash_path(first.out) == hash_path(second.out)


def test_int8_layers_with_a_few_huge_input_channels_are_balanced(build):
    code = """
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.gain = nn.Linear(64, 64), torch.ones(64)
            self.gain[0] = 300
            self.layer.weight.data /= self.gain
        def forward(self, x):
            return self.layer(x * self.gain)
    def build():
        return Model(), (torch.randn(8, 64),)
    """
    target = {"format": "executorch", "compression": "int8"}
    result = build(
        code,
        targets=[target | {"name": "on"}, target | {"name": "off", "skip_repairs": "balance-activations"}],
        samples="generated",
    )
    assert [failure.target for failure in result.manifest.failures] == ["off"]
    assert [(each.name, each.operators) for each in result.package("on").repairs] == [
        ("balance-activations", ["layer.weight"]),
        ("correct-weights", ["bias"]),
    ]
    assert result.package("on").verification.calibration_samples == 4
