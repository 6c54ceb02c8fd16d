"""The lite target, built by the command and run in PyTorch's own lite interpreter."""

import json
import shutil

import numpy as np
import pytest
import torch
import yaml
from torch.jit.mobile import _get_model_bytecode_version, _get_model_ops_and_info, _load_for_lite_interpreter
from torchgen.selective_build.selector import SelectiveBuilder

from packhouse_shared.manifest import Manifest
from packhouse_shared.operators.app import select
from packhouse_shared.operators.manifests import package_needs, recorded_needs
from packhouse_shared.operators.needs import Needs
from packhouse_shared.operators.writing import list_text
from tests.lite import models
from tests.operators.helpers import missing, ops
from tests.support.cli import packhouse

pytestmark = pytest.mark.slow


class Built:
    def __init__(self, folder, source, targets, expect=0, **more):
        shutil.copy(models.__file__, folder)
        targets = [{"format": "lite", "name": name} | options for name, options in targets.items()]
        more = {"samples": "generated"} | more
        (folder / "c.yaml").write_text(
            yaml.safe_dump({"name": "m", "source": source, "targets": targets, **more}, sort_keys=False)
        )
        self.out = folder / "out"
        cache = {"PACKHOUSE_CACHE_DIR": str(folder / "cache")}
        packhouse("build", folder / "c.yaml", "--out", self.out, env=cache, expect=expect)
        self.manifest = Manifest.model_validate_json((self.out / "manifest.json").read_text())
        self.packages = {package.target: package for package in self.manifest.packages}

    def path(self, target):
        return self.out / self.packages[target].path


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    int8 = {"compression": "int8"}
    targets = {
        "plain": {},
        "int8": int8,
        "v4": {"bytecode_version": 4},
        "v7": int8 | {"bytecode_version": 7},
        "v7-again": int8 | {"bytecode_version": 7},
        "v9": int8 | {"bytecode_version": 9},
    }
    inputs = {"ids": {"shape": [1, "2..32"], "dtype": "int64"}}
    return Built(tmp_path_factory.mktemp("mixed"), {"python": "models.py:mixed"}, targets, inputs=inputs)


@pytest.fixture(scope="module")
def branching(tmp_path_factory):
    folder = tmp_path_factory.mktemp("branching")
    torch.jit.script(models.seeded(models.Branching)).save(folder / "model.pt")
    np.savez(folder / "samples.npz", x=np.linspace(-1, 1, 8 * 64, dtype="float32").reshape(8, 1, 64))
    targets = {"plain": {}, "int8": {"compression": "int8"}}
    return Built(
        folder, {"file": "model.pt"}, targets, inputs={"x": {"shape": [1, 64]}}, samples="samples.npz"
    )


@pytest.fixture
def phone_kernels():
    """The default int8 kernels overflow on an x86 processor without VNNI, and no phone uses them."""
    usual, torch.backends.quantized.engine = torch.backends.quantized.engine, "qnnpack"
    yield
    torch.backends.quantized.engine = usual


def test_every_bytecode_version_runs_at_sizes_that_it_never_saw(mixed, phone_kernels):
    model = models.seeded(models.Mixed)
    for target, version in {"plain": 8, "v4": 4, "v7": 7, "v9": 9}.items():
        package = mixed.packages[target]
        assert (
            _get_model_bytecode_version(mixed.path(target)) == package.details["bytecode_version"] == version
        )
        assert package.verification.level == "host"
        ids = torch.randint(500, (1, 45))
        results = _load_for_lite_interpreter(mixed.path(target))(ids)
        tolerance = 1e-4 if package.compression == "none" else 0.15
        torch.testing.assert_close(results, tuple(model(ids).values()), atol=tolerance, rtol=0)


def test_the_manifest_says_what_was_done(mixed):
    plain, int8 = mixed.packages["plain"], mixed.packages["int8"]
    assert plain.operators == sorted(_get_model_ops_and_info(mixed.path("plain")))
    assert not any("batch_norm" in name for name in plain.operators)
    assert plain.details["optimization"] == (
        "optimize_for_mobile" if torch._C._is_xnnpack_enabled() else "freeze"
    )
    assert int8.details["int8_layers"] == {"embeddings": 1, "int8_weights": 1, "int8_compute": 1}
    assert int8.details["custom_classes"] == ["LinearPackedParamsBase"]
    assert list(int8.details["traced_operators"]) == ["CPU", "QuantizedCPU"]
    assert (int8.details["traced_on"], int8.details["kernel_dtypes"]) == ("worker", "all")
    assert int8.size_bytes < 0.4 * plain.size_bytes


def test_a_backport_is_no_larger_repeats_and_says_what_it_still_needs(mixed):
    packages = mixed.packages
    assert packages["v4"].size_bytes < 1.05 * packages["plain"].size_bytes
    assert packages["v7"].sha256 == packages["v7-again"].sha256
    assert "needs PyTorch Mobile 1.12" in packages["v7"].warnings[0]
    assert missing(mixed.path("v7"), "--runtime-version", "1.10") == {("operator_version", "10")}


def test_a_manifest_tells_what_its_packages_do(mixed):
    for package in mixed.packages.values():
        read = package_needs(mixed.manifest, package, mixed.out)
        assert recorded_needs(mixed.manifest, package, None) == Needs(**vars(read) | {"md5": None})
    listed = ops("list", mixed.out, "--json").json()
    assert {(each["name"], each["version"]) for each in listed["packages"]} == {("m", "1")}


def dispatched(path, inputs):
    config = torch._C._profiler._ExperimentalConfig(capture_overload_names=True)
    with torch.profiler.profile(experimental_config=config) as profile:
        module = _load_for_lite_interpreter(path)
        for each in inputs:
            module(each)
    return {
        f"{event.name}.{event.overload_name}".rstrip(".") for event in profile.events() if "::" in event.name
    }


@pytest.mark.parametrize("target", ["plain", "int8"])
def test_a_list_has_every_operator_dispatched_on_unseen_inputs(mixed, branching, target, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    monkeypatch.setattr(torch.backends.quantized, "engine", "qnnpack")
    ids = [torch.randint(500, shape) for shape in ((1, 1), (1, 100), (20, 7))] + [
        torch.randint(500, (9, 3)).t()
    ]
    floats = [sign * torch.rand(64, rows).t() for sign in (1, -1) for rows in (1, 30)]
    for built, inputs in ((mixed, ids), (branching, floats)):
        package = built.packages[target]
        seen = dispatched(built.path(target), inputs)
        assert len(seen) > len(package.operators)
        untraced = list_text(select([Needs("lite", "m", package.operators)]).lite)
        for text in ((built.out / package.operator_list).read_text(), untraced):
            selector = SelectiveBuilder.from_yaml_str(text)
            assert {name for name in seen if not selector.is_operator_selected(name)} == set()


def test_torchscript_keeps_its_branches_and_its_signature(branching, tmp_path):
    model, module = models.seeded(models.Branching), _load_for_lite_interpreter(branching.path("plain"))
    for x in (torch.rand(1, 64), -torch.rand(1, 64)):
        torch.testing.assert_close(module(x), model(x))
    assert "SparseCPU" in branching.packages["plain"].details["traced_operators"]
    assert branching.packages["int8"].details["int8_layers"] == {"int8_compute": 1}
    np.savez(tmp_path / "in.npz", x.double().numpy())
    renamed = shutil.copy(branching.path("plain"), tmp_path / "model.bin")
    packhouse("run", renamed, "--inputs", tmp_path / "in.npz", "--out", tmp_path / "out.npz")
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], x.tanh(), atol=1e-6)
    assert json.loads(packhouse("inspect", branching.path("plain"), "--json").stdout)["inputs"][0][
        "shape"
    ] == [1, 64]


def test_methods_share_weights_and_keep_state_and_control_flow(tmp_path):
    methods = {"forward": {}, "choose": {"inputs": {"x": {"shape": [64]}}}}
    built = Built(tmp_path, {"python": "models.py:stepper"}, {"plain": {}}, methods=methods)
    model, module = models.seeded(models.Stepper), _load_for_lite_interpreter(built.path("plain"))
    with torch.no_grad():
        for x in (torch.rand(64), -100 * torch.rand(64)):
            torch.testing.assert_close(module(x), model(x), atol=1e-3, rtol=1e-4)
            y = model.linear(x).cos() if x.sum() > 0 else model.linear(x) * 3
            while y.abs().max() > 0.1:
                y = y / 2
            torch.testing.assert_close(module.run_method("choose", x), y)
    assert built.packages["plain"].size_bytes < 2 * 64 * 64 * 4


def test_int8_activations_that_miss_the_gate_go_back_to_float(tmp_path):
    int8 = {"compression": "int8"}
    targets = {"repaired": int8, "strict": int8 | {"skip_repairs": ["float-activations"]}}
    built = Built(tmp_path, {"python": "models.py:outlier"}, targets, expect=1)
    repaired, strict = built.packages.values()
    assert repaired.verification.passed and [each.name for each in repaired.repairs] == ["float-activations"]
    assert not strict.verification.passed and strict.path.startswith("rejected/")
