"""Models that Apple's own compiler and hardware have handled."""

import json

import numpy as np
import pytest
import torch

from packhouse_shared.readers.mil import read_model
from packhouse_workers.mil import Executor
from tests.support.samples import SAMPLES, needs_samples

pytestmark = needs_samples
PACKAGES = SAMPLES / "coreml_packages"


def test_reproduces_a_recording_from_the_neural_engine():
    folder = PACKAGES / "ane_attention"
    x, recorded = (
        torch.tensor(np.fromfile(folder / f"{n}_f32le.bin", "<f4")).reshape(1, 768, 1, 64)
        for n in ("input", "output")
    )
    assert (Executor(read_model(folder)).run({"x": x})["out"] - recorded).abs().max() < 2e-3


def _speech_detector(name):
    model = read_model(PACKAGES / "silero" / name)
    generator = torch.Generator().manual_seed(0)
    inputs = {
        each.name: 0.1 * torch.randn(each.shape, generator=generator) for each in model.function().inputs
    }
    return model, Executor(model).run(inputs)


@pytest.mark.parametrize("name", ["fp16", "int8", "palette_4bit", "pruned_int8"])
def test_a_package_and_its_compiled_twin_agree(name):
    (package, expected), (compiled, outputs) = (
        _speech_detector(f"{name}.{kind}") for kind in ("mlpackage", "mlmodelc")
    )
    assert list(outputs) == list(expected)
    assert all(torch.equal(outputs[key], expected[key]) for key in expected)
    (apple,) = json.loads((PACKAGES / "silero" / f"{name}.mlmodelc/metadata.json").read_text())
    assert package.metadata == compiled.metadata == apple["userDefinedMetadata"]
    assert [each.name for each in compiled.function().inputs] == [
        each["name"] for each in apple["inputSchema"]
    ]
    original = _speech_detector("fp16.mlpackage")[1]["new_hidden_state"]
    assert torch.cosine_similarity(outputs["new_hidden_state"], original) > 0.8


def test_the_spectrogram_package_peaks_at_a_tones_frequency():
    model = read_model(PACKAGES / "silero/stft.mlpackage")
    (feature,) = model.function().inputs
    tone = torch.sin(2 * torch.pi * 20 / 256 * torch.arange(feature.shape[-1])).reshape(feature.shape)
    (spectrum,) = Executor(model).run({feature.name: tone}).values()
    assert spectrum[0, :, 1].argmax() == 20


@pytest.mark.parametrize("path", sorted((SAMPLES / "mil").glob("*.[mt][ix][lt]")), ids=lambda path: path.name)
def test_real_programs_use_nothing_that_the_emulator_lacks(path):
    model = read_model(path)
    assert Executor(model).model is model
