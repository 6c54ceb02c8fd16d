"""Every scheme, saved and run. Its size is held to its bits, and its error to what those bits can give."""

import coremltools as ct
import numpy as np
import pytest
import torch
from coremltools.converters.mil.frontend.milproto.load import load

from packhouse_shared.config.schemes import parse_scheme
from packhouse_shared.errors import InputError
from packhouse_shared.hashing import size_of
from packhouse_shared.readers.mil import read_model, rules
from packhouse_workers.compression.encode import encode
from packhouse_workers.formats.coreml import package
from tests.compression import models
from tests.compression.harness import Captured
from tests.support.samples import SAMPLES, needs_samples

pytestmark = pytest.mark.slow
WEIGHTS = sum(each.numel() for each in models.Layers().parameters() if each.dim() > 1)


def bits_a_weight(built):
    return 8 * built.size / WEIGHTS


def operators(built):
    return [operation.type for operation in read_model(built.path).function().block.walk()]


@pytest.mark.parametrize(
    ("scheme", "given_os", "min_os", "bits", "psnr_db"),
    [
        ("int8", "ios16", "ios16", 8, 47), ("int8", "ios18", "ios18", 8, 47),
        ("int8-block32", None, "ios18", 8.5, 47),
        ("int4", None, "ios18", 4.5, 24), ("int4-channel", None, "ios18", 4, 24),
        ("palette1", None, "ios17", 1, 5),
        ("palette2", "ios16", "ios16", 2, 12), ("palette3-group16", None, "ios18", 3, 18),
        ("palette4", "ios18", "ios18", 4, 24), ("palette4-scaled", None, "ios18", 4, 24),
        ("palette6", None, "ios17", 6, 36), ("palette8", None, "ios17", 8, 47),
        ("prune25", None, "ios17", 13, 18),
        ("prune25", "ios18", "ios18", 13, 18), ("prune25-int8", None, "ios18", 7, 18),
        ("prune25-palette4", None, "ios18", 4, 17),
    ],
)  # fmt: skip
def test_core_ml(captured, scheme, given_os, min_os, bits, psnr_db):
    built = captured("layers").build("coreml", compression=scheme, min_os=given_os)
    assert bits - 0.3 < bits_a_weight(built) < bits + 1.1
    assert built.verification.psnr_db > psnr_db
    assert (built.converted.details["min_os"], built.converted.calibrated) == (min_os, False)

    # coremltools must read from the file the very weight that we meant.
    spec = package.read_spec(built.path)
    program = load(spec, spec.specificationVersion, str(package.weights_folder(built.path)))
    theirs = program.functions["main"].find_ops(op_type="linear")[-1].weight.op.materialized_val_inference()
    torch.manual_seed(0)
    ours = encode(models.Layers().head.weight.detach(), 0, parse_scheme(scheme), torch.float16)
    # A palette's scales come after the layer.
    scale = ours.scale.numpy() if "scaled" in scheme else 1
    np.testing.assert_allclose(theirs * scale, ours.expanded(), rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize(
    ("backend", "scheme", "bits", "psnr_db"),
    [
        ("xnnpack", "int8-dynamic", 8, 44), ("xnnpack", "int8-static", 8, 40), ("xnnpack", "int4", 5.4, 24),
        ("xnnpack", "fp16", 20, 60), ("portable", "int4-block16", 5.8, 24), ("portable", "fp16", 16, 70),
    ],
)  # fmt: skip
def test_executorch(captured, backend, scheme, bits, psnr_db):
    built = captured("layers").build("executorch", compression=scheme, backend=backend)
    assert bits - 0.3 < bits_a_weight(built) < bits + 1.3
    assert built.verification.psnr_db > psnr_db
    left = " ".join(built.converted.operators)
    assert "quantized" not in left
    assert ("addmm" in left, "convolution" in left) == (backend == "portable",) * 2


@pytest.mark.parametrize(
    ("target", "scheme", "psnr_db"),
    [
        ({"format": "coreml"}, "int4", 25),
        ({"format": "coreml"}, "palette6-group16-scaled", 36),
        ({"format": "coreml"}, "int8-static", 40),
        ({"format": "coreml", "precision": "fp32"}, "fp16", 70),
        ({"format": "executorch"}, "int4", 25),
        ({"format": "executorch"}, "int8-static", 40),
    ],
)
def test_awkward_layers(captured, target, scheme, psnr_db):
    built = captured("awkward").build(**target, compression=scheme)
    assert built.verification.psnr_db > psnr_db
    assert target["format"] != "coreml" or rules.check(read_model(built.path)) == []


def test_static_activations_are_calibrated_and_say_on_what(captured):
    built = captured("layers").build("coreml", compression="int8-static")
    assert operators(built).count("quantize") == 7
    assert built.verification.calibration_samples == 4
    assert "calibrated on generated inputs only" in built.converted.warnings[0]


def test_real_samples_silence_the_warning(tmp_path):
    np.savez(tmp_path / "s.npz", x=np.random.default_rng(0).normal(size=(6, 16, 64)))
    built = Captured(tmp_path, "uneven", samples="s.npz").build("coreml", compression="int8-static")
    assert (built.converted.warnings, built.verification.samples) == ([], 3)


def test_correcting_biases_gains_on_unseen_samples(captured):
    plain, corrected = (
        captured("layers").build("coreml", compression="int4", correct_bias=each) for each in (0, 1)
    )
    assert corrected.converted.calibrated
    assert corrected.verification.psnr_db > plain.verification.psnr_db + 2


def test_overrides(captured):
    overrides = {"body": "palette4", "body.2": "none", "pix*": "int8"}
    built = captured("layers").build("coreml", compression="prune50", overrides=overrides)
    assert built.converted.details["layers"] == {"int8": 2, "none": 1, "palette4": 1, "prune50": 2}
    counts = [
        operators(built).count(f"constexpr_{each}")
        for each in ("affine_dequantize", "lut_to_dense", "sparse_to_dense")
    ]
    assert counts == [2, 1, 2]
    with pytest.raises(InputError, match="did you mean 'head'"):
        captured("layers").build("coreml", overrides={"haed": "int8"})


def test_an_existing_package_keeps_all_but_its_weights(tmp_path):
    traced = torch.jit.trace(
        torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.Linear(256, 3)), torch.ones(1, 64)
    )
    model = ct.convert(
        traced,
        inputs=[ct.TensorType("x", ct.Shape([1, 64]))],
        classifier_config=ct.ClassifierConfig(["a", "b", "c"]),
        minimum_deployment_target=ct.target.iOS15,
        skip_model_load=True,
    )
    model.author = "The app team"
    model.save(str(tmp_path / "Old.mlpackage"))
    captured, before = Captured(tmp_path, {"file": "Old.mlpackage"}), model.get_spec().description
    assert captured.build("coreml").verification.psnr_db == 200
    for scheme, min_os, share in (("int8", "ios16", 0.7), ("int4", "ios18", 0.5)):
        built = captured.build("coreml", compression=scheme)
        after = package.read_spec(built.path).description
        assert (after.input, after.output, after.metadata.author) == (
            before.input,
            before.output,
            "The app team",
        )
        assert built.converted.details["min_os"] == min_os
        assert (
            built.size
            < share * package.weights_folder(tmp_path / "Old.mlpackage").joinpath("weight.bin").stat().st_size
        )
        assert 15 < built.verification.psnr_db < 200
        assert {(each["scheme"], 0 < each["error"] < 0.2) for each in built.converted.details["weights"]} == {
            (scheme, True)
        }
    assert captured.build("coreml", compression="int4").sha256 == built.sha256


def test_a_scaled_palette_is_safe_in_a_layer_whose_result_cant_be_scaled(tmp_path):
    torch.manual_seed(0)
    traced = torch.jit.trace(torch.nn.LSTM(64, 64), torch.randn(4, 1, 64))
    model = ct.convert(traced, inputs=[ct.TensorType("x", [4, 1, 64])], skip_model_load=True)
    model.save(str(tmp_path / "Old.mlpackage"))
    built = Captured(tmp_path, {"file": "Old.mlpackage"}).build("coreml", compression="palette6-scaled")
    assert operators(built).count("constexpr_lut_to_dense") == 2
    assert rules.check(read_model(built.path)) == []
    assert built.verification.psnr_db > 30
    assert built.size < size_of(tmp_path / "Old.mlpackage") / 2


@needs_samples
def test_a_real_package_is_compressed_to_a_budget(tmp_path):
    captured = Captured(tmp_path, {"file": str(SAMPLES / "coreml_packages/silero/fp16.mlpackage")})
    built = captured.build("coreml", compression="auto", gates={"max_size": "500 kB"})
    assert 400_000 < built.size <= 500_000


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    methods = {
        "forward": {"inputs": {"tokens": {"shape": [1, "4..16"], "dtype": "int64"}}},
        "look": {"inputs": {"picture": {"shape": [1, 3, 8, 8]}}},
    }
    return Captured(tmp_path_factory.mktemp("blocks"), "blocks", methods=methods)


@pytest.mark.parametrize(
    ("target", "scheme", "psnr_db"),
    [
        ({"format": "coreml"}, "auto", 30),
        ({"format": "coreml"}, "int8-static", 30),
        ({"format": "executorch"}, "int4", 24),
        ({"format": "executorch"}, "int8-static", 30),
        ({"format": "executorch", "backend": "coreml", "overrides": {"stem": "none"}}, "palette6", 35),
    ],
)
def test_two_methods_that_share_a_layer_with_a_flexible_length(blocks, target, scheme, psnr_db):
    assert blocks.build(**target, compression=scheme).verification.psnr_db > psnr_db


def test_a_model_with_nothing_to_compress_says_so(captured):
    for scheme in ("int8", "auto"):
        built = captured("plain").build("coreml", compression=scheme)
        assert built.passed
        assert "no weight is large enough to compress" in built.converted.warnings
