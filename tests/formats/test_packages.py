"""What an app needs of a package, in each format that its maker's converter writes."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch

from packhouse.difference import compare
from packhouse_shared.errors import InputError, MachineError
from packhouse_shared.formats import FORMATS
from packhouse_shared.readers.describe import describe
from packhouse_workers.bench.packages import time_package, work_for_file
from tests.formats import MAKERS
from tests.operators.helpers import ops
from tests.support.building import Builder
from tests.support.cli import packhouse

pytestmark = pytest.mark.slow

TWO_METHODS = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared = nn.Linear(256, 256)
        self.register_buffer("peak", torch.full((1, 256), -torch.inf))
        self.register_buffer("calls", torch.zeros(1, dtype=torch.int64))
    def encode(self, words):
        return self.shared(words).cumsum(1)
    def track(self, x):
        self.peak.copy_(torch.maximum(self.peak, self.shared(x)))
        self.calls += 1
        return self.peak.clone(), self.calls * 2
def build():
    return Model(), {"encode": (torch.randn(1, 4, 256),), "track": (torch.randn(1, 256),)}
"""
SIZES = {"encode": {"inputs": {"words": {"shape": [1, [4, 9], 256]}}}, "track": {}}

LAYERS = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.conv = nn.Embedding(256, 128), nn.Conv2d(32, 64, 3)
        self.first, self.second = nn.Linear(128, 256), nn.Linear(256, 256)
        self.gain = nn.Parameter(torch.randn(256))
    def forward(self, ids, image):
        return self.second(self.first(self.table(ids)).relu()) * self.gain, self.conv(image).relu()
def build():
    return Model(), (torch.randint(256, (1, 8)), torch.randn(1, 32, 6, 6))
"""
# The most that each may keep of the plain package's size, and the least PSNR.
SCHEMES = {"fp16": (0.56, 60), "int8": (0.32, 40), "int4": (0.24, 22)}


@pytest.fixture(scope="module")
def built(warm_children, tmp_path_factory):
    build = Builder(warm_children, tmp_path_factory.mktemp("two"))
    return build(TWO_METHODS, methods=SIZES, targets=MAKERS).passed()


@pytest.mark.parametrize("name", MAKERS)
def test_methods_share_their_weights_and_take_each_listed_size(built, name):
    package = built.package(name)
    assert (package.verification.level, package.verification.psnr_db > 90) == ("host", True)
    assert package.size_bytes < 1.15 * 256 * 256 * 4
    for size in (9, 4):
        assert built.run(name, "encode", words=torch.ones(1, size, 256))["output"].shape == (1, size, 256)


@pytest.mark.parametrize("name", MAKERS)
def test_state_starts_as_the_models_does_and_is_kept(built, name):
    track, x = built.session(name, "track"), torch.randn(1, 256)
    (first, once), (second, twice) = (track(x=each).values() for each in (x, -x))
    assert (once.item(), twice.item()) == (2, 4)
    assert (first < 0).any()
    assert (second >= first).all() and (second > first).any()


@pytest.mark.parametrize("name", MAKERS)
def test_is_inspected_listed_and_timed(built, warm_children, name):
    path, package = built.path(name), built.package(name)
    description = describe(path)
    assert [method.name for method in description.methods] == ["encode", "track"]
    assert description.inputs[0].shape == [1, [4, 9], 256]
    assert 1 <= description.weight_bytes / (256 * 256 * 4) < 1.05
    assert ops("list", path, "--json").json()["operators"] == package.operators
    assert (package.operator_list is None) == FORMATS[name].is_in_system
    results = time_package(warm_children, *work_for_file(path, []), path)
    assert [(each.method, each.status) for each in results] == [("encode", "ok"), ("track", "ok")]


def test_a_cut_aimodel_is_damaged(built, tmp_path):
    copy = shutil.copytree(built.path("coreai"), tmp_path / "cut.aimodel")
    (copy / "main.mlirb").write_bytes((copy / "main.mlirb").read_bytes()[:9000])
    with pytest.raises(InputError, match="damaged"):
        describe(copy)


def test_a_missing_extra_gives_its_install_line(build, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    with pytest.raises(MachineError, match=r"pip install .*\[litert\].* && python -m \S+litert.environment"):
        build(LAYERS, targets=["tflite"])


def test_the_command_runs_one(built, tmp_path):
    np.savez(tmp_path / "in.npz", x=np.ones((3, 1, 256), np.float32))
    arguments = (
        "--inputs",
        tmp_path / "in.npz",
        "--out",
        tmp_path / "out.npz",
        "--method",
        "track",
        "--steps",
    )
    packhouse("run", built.path("onnx"), *arguments)
    assert np.load(tmp_path / "out.npz")["output_1"].ravel().tolist() == [2, 4, 6]


def test_an_app_with_the_merged_lists_loads_them_unless_its_runtime_is_older(built, tmp_path):
    manifest = built.out / "manifest.json"
    ops("merge", manifest, "--out", tmp_path)
    assert not any(ops("merge", manifest, "--out", tmp_path, "--json").json()["changed"].values())
    for name in MAKERS:
        row, check = FORMATS[name], ("check", manifest, "--format", name)
        if row.is_in_system:
            ops(*check, "--min-os", f"ios{row.floors['ios']}")
            assert "missing opset" in ops(*check, "--min-os", "ios18", expect=1).text
            continue
        verified_in = json.loads(manifest.read_text())["tools"][row.tools[0]]
        ops(*check, "--against", tmp_path, "--runtime-version", verified_in)
        assert "older" in ops(*check, "--against", tmp_path, "--runtime-version", "1.0", expect=1).text


def test_each_int8_scheme_gets_its_integer_kernels_in_onnx_runtime(build):
    kernels = {
        "int8": {"com.microsoft::MatMulIntegerToFloat"},
        "int8-block32": {"com.microsoft::MatMulNBits"},
        "int8-static": {"QLinearConv", "com.microsoft::QGemm"},
    }
    targets = [{"format": "ort", "name": each, "compression": each} for each in kernels]
    built = build(LAYERS, samples="generated", gates={"min_psnr_db": 28}, targets=targets).passed()
    for scheme, expected in kernels.items():
        assert expected <= set(built.package(scheme).operators)


@pytest.mark.parametrize("name", MAKERS)
def test_auto_chooses_a_smaller_package(build, name):
    built = build(LAYERS, samples="generated", targets=[{"format": name, "compression": "auto"}]).passed()
    assert built.package(name).size_bytes < 250_000


@pytest.mark.parametrize("name", MAKERS)
def test_compression_shrinks_the_file_and_gives_the_same_bytes_twice(build, name):
    targets = [
        {"format": name, "name": scheme, "compression": scheme, "gates": {"min_psnr_db": least}}
        for scheme, (_, least) in SCHEMES.items()
    ]
    again = {"format": name, "name": "again", "compression": "int8"}
    built = build(LAYERS, samples="generated", targets=[name, again, *targets]).passed()
    for scheme, (share, _) in SCHEMES.items():
        assert built.package(scheme).size_bytes < share * built.package(name).size_bytes, scheme
    assert compare(built.path("int8"), built.path("again")).same
    changes = {each.what for each in compare(built.path(name), built.path("int8")).changes}
    assert "weight_bytes_by_type.int8" in changes


NORMED = """
def build():
    norm = nn.LayerNorm(128)
    nn.init.uniform_(norm.weight, 0.5, 2)
    return nn.Sequential(norm, nn.Linear(128, 512)), (torch.randn(1, 4, 128),)
"""


def test_litert_compresses_a_weight_that_its_converter_merges_with_a_norm(build):
    built = build(NORMED, samples="generated", targets=[{"format": "litert", "compression": "int8"}]).passed()
    assert built.package("litert").size_bytes < 128 * 512 * 1.2
