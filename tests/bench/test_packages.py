"""Timing the packages of a local build. Without a Mac, the emulator plays the part of Core ML."""

import json
import shutil
import sys
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import create_autospec

import numpy as np
import pytest
import torch

from packhouse_shared.bench.builds import package_work
from packhouse_shared.config import load_config
from packhouse_shared.config.benchmarks import BenchmarkConfig
from packhouse_shared.settings.worker import WorkerSettings
from packhouse_shared.workflow import assemble
from packhouse_workers import pipeline
from packhouse_workers.bench.builds import benchmark_build
from packhouse_workers.bench.package_timing import time_calls
from packhouse_workers.bench.packages import time_package, work_for_file
from packhouse_workers.formats import load_runtime
from packhouse_workers.sandbox import Children
from tests.support.samples import SAMPLES, needs_samples

pytestmark = pytest.mark.slow

MODEL = """
import torch

def build():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 3)).eval()
"""
CONFIG = """
name: tiny
source: {python: "model.py:build"}
inputs:
  input: {shape: [1, 3, 4, 4], dtype: float32, image: {color: bgr}}
targets: [lite, coreml]
benchmarks: [{compute_units: all}]
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("build")
    (root / "model.py").write_text(MODEL)
    (root / "model.yaml").write_text(CONFIG)
    config, capture, out = load_config(root / "model.yaml").config, root / "capture", root / "out"
    with Children(WorkerSettings(), confine=False) as children:
        context = pipeline.Context(children)
        record = pipeline.capture(config, root, capture, context)
        results = [pipeline.package(config, target.name, capture, out, context) for target in config.targets]
        manifest = assemble(config, record, results)
        assert manifest.passed, manifest.failures
        lite, coreml = package_work(manifest, BenchmarkConfig(compute_units="cpu_and_ne"))
        yield SimpleNamespace(**locals())


@pytest.mark.skipif(sys.platform == "darwin", reason="Core ML runs here")
def test_a_local_build_times_what_runs_here_and_never_the_emulator(built, monkeypatch):
    monkeypatch.setenv("PACKHOUSE_CACHE_DIR", str(built.root / "cache"))
    benchmark_build(built.config, built.manifest, built.out, built.capture, built.context)
    lite, coreml = json.loads((built.out / "benchmark-packages.json").read_text())["packages"]
    assert lite["median_us"] > 0 and (lite["verification"]["passed"], lite["verification"]["level"]) == (
        True,
        "host",
    )
    assert (coreml["status"], coreml["median_us"], coreml["verification"]) == ("skipped", None, None)
    assert "needs a Mac" in coreml["reason"]


def test_outputs_that_differ_from_the_reference_fail(built, tmp_path):
    reference = shutil.copytree(built.capture, tmp_path / "reference")
    last = max(reference.glob("samples/*-outputs.npz"))
    np.savez(last, **{name: -array for name, array in np.load(last).items()})
    (result,) = time_package(built.children, built.lite, built.out / built.lite.path, reference)
    assert result.failed and "PSNR" in result.verification.problems[0]


def test_a_compressed_package_is_checked_on_the_samples_that_its_build_used(build, tmp_path, monkeypatch):
    monkeypatch.setenv("PACKHOUSE_CACHE_DIR", str(tmp_path / "cache"))
    np.savez(build.folder / "few.npz", input=np.random.default_rng(0).normal(size=(2, 1, 64)))
    code = "def build():\n    return nn.Linear(64, 64), (torch.randn(1, 64),)"
    made = build(
        code, samples="few.npz", targets=[{"format": "lite", "compression": "int8"}], benchmarks=[{}]
    )
    (timed,) = json.loads((made.passed().out / "benchmark-packages.json").read_text())["packages"]
    own = made.manifest.packages[0].verification
    assert timed["verification"]["samples"] == own.samples + own.other_samples == 2


def test_a_damaged_package_fails_with_a_reason(built, tmp_path):
    (tmp_path / "cut.ptl").write_bytes((built.out / built.lite.path).read_bytes()[:500])
    (result,) = time_package(built.children, built.lite, tmp_path / "cut.ptl")
    assert (result.status, result.median_us) == ("failed", None) and "cut.ptl" in result.reason


@needs_samples
def test_a_pte_from_another_tool(built):
    path = SAMPLES / "op_lists/pte/2024-09_add.pte"
    (result,) = time_package(built.children, *work_for_file(path, ["all"]), path)
    assert result.median_us > 0 and result.cold_load_ms > 0 and result.verification is None


def test_the_calls_to_core_ml_fit_its_python_api_and_map_images(built, monkeypatch):
    import_module("packhouse_workers.formats.coreml.quick_import")
    import coremltools as ct
    from coremltools.models import compute_device, compute_plan

    path = built.out / built.coreml.path
    emulator = load_runtime(path, "coreml")

    def predict(data, state=None):
        ((name, picture),) = data.items()
        blue_first = torch.tensor(np.array(picture)).permute(2, 0, 1).flip(0)[None].float()
        outputs = emulator.run(emulator.interface.methods[0], {name: blue_first})
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    model, plan = (
        create_autospec(ct.models.CompiledMLModel),
        create_autospec(compute_plan.MLComputePlan, instance=True),
    )
    model.return_value.predict.side_effect = predict
    operation = compute_plan.MLModelStructureProgramOperation({}, "ios17.linear", [], [], None)
    function = compute_plan.MLModelStructureProgramFunction(
        [], compute_plan.MLModelStructureProgramBlock([], [operation], [])
    )
    plan.model_structure = compute_plan.MLModelStructure(
        None, compute_plan.MLModelStructureProgram({"main": function}), None
    )
    usage = compute_plan.MLComputePlanDeviceUsage(
        object.__new__(compute_device.MLNeuralEngineComputeDevice), []
    )
    plan.get_compute_device_usage_for_mlprogram_operation.return_value = usage
    plan.get_estimated_cost_for_mlprogram_operation.return_value = compute_plan.MLComputePlanCost(0.75)
    monkeypatch.setattr(ct.models, "CompiledMLModel", model)
    monkeypatch.setattr(
        ct.utils, "compile_model", create_autospec(ct.utils.compile_model, return_value="m.mlmodelc")
    )
    monkeypatch.setattr(compute_plan.MLComputePlan, "load_from_path", lambda *_: plan)

    (result,) = time_calls(built.coreml.model_dump(), str(path), str(built.capture), None)
    model.assert_called_once_with("m.mlmodelc", ct.ComputeUnit.CPU_AND_NE, None)
    assert result["verification"]["psnr_db"] == built.manifest.packages[1].verification.psnr_db
    assert [(each["placement"], each["share"]) for each in result["operators"]] == [("neural_engine", 0.75)]


@pytest.mark.skipif(sys.platform == "darwin", reason="Core ML runs here")
def test_a_core_ml_delegate_that_can_only_be_emulated_gets_no_time_and_no_level(build, monkeypatch):
    code = "def build():\n    return nn.Linear(2, 2), (torch.randn(1, 2),)"
    made = build(code, targets=[{"format": "executorch", "backend": "coreml", "name": "apple"}]).passed()
    (work,) = package_work(made.manifest, BenchmarkConfig())
    monkeypatch.setattr("packhouse_workers.bench.packages.available_runtimes", lambda: runtimes)
    for runtime in (runtimes := ["executorch-coreml", "executorch"]):
        claimed = work.model_copy(update={"runtime": runtime})
        (result,) = time_package(build.children, claimed, made.path("apple"))
        assert (result.status, result.verification) == ("skipped", None)
        assert (result.median_us, result.cold_load_ms) == (None, None) and "emulate" in result.reason
