"""`init`, `build`, `run` and `doctor`, as a user types them."""

import json
import subprocess
import sys

import numpy as np
import pytest

from tests.support.cli import packhouse
from tests.support.samples import SAMPLES, needs_samples

MODEL = """
import torch
class Model(torch.nn.Module):
    def forward(self, x, counts, unused):
        return {"scaled": x * 2, "parts": (counts // 3, x > 0), "total": x.sum()}
def build():
    return Model(), (torch.randn(2, 3), torch.randint(-9, 9, (4,)), torch.zeros(1))
"""


@pytest.mark.slow
def test_init_build_and_run(tmp_path):
    (tmp_path / "my model.py").write_text(MODEL)
    packhouse("init", "my model.py:build", cwd=tmp_path)
    assert "--force" in packhouse("init", "my model.py:build", cwd=tmp_path, expect=2).stderr
    result = packhouse("build", "packhouse.yaml", "--out", "dist", cwd=tmp_path)
    assert "coreml/MyModel.mlpackage" in result.stdout and " dB" in result.stdout
    assert all(line.startswith(("...", "ok")) for line in result.stderr.splitlines()), result.stderr

    x, counts = np.array([[1, -2, 3], [4, 5, -6]], dtype=np.float64), np.array([-7, 7, 0, 9], dtype=np.int16)
    np.savez(tmp_path / "named.npz", counts=counts, x=x, unused=[0])
    np.savez(tmp_path / "ordered.npz", x, counts, [0])
    packages = json.loads((tmp_path / "dist/manifest.json").read_text())["packages"]
    for package, inputs in zip(packages, ("named.npz", "ordered.npz"), strict=True):
        packhouse("run", f"dist/{package['path']}", "--inputs", inputs, "--out", "out.npz", cwd=tmp_path)
        outputs = dict(np.load(tmp_path / "out.npz"))
        assert list(outputs) == ["scaled", "parts_0", "parts_1", "total"]
        for found, expected in zip(outputs.values(), (x * 2, counts // 3, x > 0, x.sum()), strict=True):
            np.testing.assert_array_equal(found, expected)
        assert [(each.dtype.name, each.ndim) for each in outputs.values()][1:] == [
            ("int64", 1),
            ("bool", 2),
            ("float32", 0),
        ]

    np.savez(tmp_path / "short.npz", x=x)
    wrong = packhouse(
        "run",
        f"dist/{packages[0]['path']}",
        "--inputs",
        "short.npz",
        "--out",
        "out.npz",
        cwd=tmp_path,
        expect=2,
    )
    assert "'counts' is missing" in wrong.stderr

    again = packhouse(
        "build", "packhouse.yaml", "--out", "dist", cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert "cached" in again.stderr and "| torch" not in again.stderr


@pytest.mark.slow
def test_a_refused_model_exits_1_and_a_wrong_input_2_with_its_line(tmp_path):
    (tmp_path / "model.py").write_text(MODEL.replace("x * 2", "x * x.max().item() if x.sum() > 0 else x"))
    config = "name: m\nsource: {python: 'model.py:build'}\ntargets: [coreml]\n"
    (tmp_path / "model.yaml").write_text(config)
    assert "model.py:5" in packhouse("build", "model.yaml", cwd=tmp_path, expect=1).stdout
    (tmp_path / "model.yaml").write_text(config + "inputs:\n  count: {shape: [4]}\n")
    result = packhouse("build", "model.yaml", cwd=tmp_path, expect=2)
    assert "model.yaml:5: inputs.count" in result.stderr and "did you mean 'counts'" in result.stderr


@pytest.mark.slow
@needs_samples
def test_run_reproduces_the_neural_engine_recording(tmp_path):
    folder = SAMPLES / "coreml_packages/ane_attention"
    given, recorded = (
        np.fromfile(next(folder.glob(f"*{word}*")), np.float32).reshape(1, 768, 1, 64)
        for word in ("input", "output")
    )
    np.savez(tmp_path / "in.npz", given)
    packhouse("run", folder, "--inputs", tmp_path / "in.npz", "--out", tmp_path / "out.npz")
    np.testing.assert_allclose(
        next(iter(np.load(tmp_path / "out.npz").values())), recorded, atol=2e-3, rtol=0
    )


@pytest.mark.slow
def test_doctor_finds_every_format():
    findings = json.loads(packhouse("doctor", "--json").stdout)
    assert [findings[name].startswith("no") for name in ("coreml", "executorch", "lite", "server")] == [
        False
    ] * 4


def test_starting_imports_nothing_heavy():
    heavy = "{'torch', 'numpy', 'sqlalchemy', 'fastapi', 'pydantic', 'httpx'}"
    code = f"import sys, packhouse.cli; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
