"""What only a device, a long run or an unusual input would show."""

import math

import pytest
import torch

from packhouse_shared.bench.builds import package_work
from packhouse_shared.config.benchmarks import BenchmarkConfig
from packhouse_shared.errors import InputError
from packhouse_shared.readers.describe import describe
from packhouse_shared.readers.mil import read_model
from packhouse_workers.mil import Executor
from tests.build.test_app_needs import spec_of
from tests.support.building import HEADER

pytestmark = pytest.mark.slow


def source_of(code):
    namespace = {}
    exec(HEADER + code, namespace)
    return namespace["build"]()[0]


COUNTERS = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(3, 3, 4)
        self.register_buffer("history", torch.full((1, 3, 3), 0.5))
        self.register_buffer("seen", torch.tensor([0, -70_001, 2**30 + 1]))
        self.register_buffer("calls", torch.tensor(250, dtype=torch.uint8))
        self.register_buffer("is_odd", torch.tensor([True]))
        self.register_buffer("seconds", torch.tensor([4000.0, -0.001]))
        self.register_buffer("is_started", torch.zeros(2))
    def forward(self, chunk):
        joined = torch.cat([self.history, chunk], 2)
        self.history.copy_(joined[:, :, -3:])
        self.seen += torch.tensor([5, -3, 4099])
        self.calls += 1
        self.is_odd.copy_(~self.is_odd)
        self.seconds += torch.tensor([0.01, -0.001])
        was_started = self.is_started.clone()
        self.is_started.fill_(1)
        exact = [each.clone() for each in (self.seen, self.calls, self.is_odd, self.seconds)]
        return *exact, was_started, (self.seen[:2] * 0.5).sin(), self.conv(joined)
def build():
    torch.manual_seed(0)
    return Model(), (torch.randn(1, 3, 5),)
"""


def test_counters_stay_exact_and_state_takes_a_form_that_loads(build):
    built = build(COUNTERS, targets=["coreml"]).passed()
    step, model, chunk = built.session("coreml"), source_of(COUNTERS), torch.ones(1, 3, 5)
    with torch.no_grad():
        for _ in range(600):
            (*found, layer), (*expected, expected_layer) = step(chunk=chunk).values(), model(chunk)
    assert found[0].tolist() == [3000, -71_801, 2**30 + 1 + 600 * 4099]
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=0)
    torch.testing.assert_close(layer, expected_layer, atol=2e-3, rtol=0)
    described = describe(built.path("coreml"))
    assert described.device_rules == [] and {state.shape[-1] for state in described.states} == {32}


LOG_MEL = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        angles = torch.outer(torch.arange(33.0), torch.arange(64.0)) * (torch.pi / 32)
        self.basis = nn.Parameter((torch.cat([angles.cos(), angles.sin()]) * torch.hann_window(64))[:, None])
        distance = (torch.arange(0, 33, 4)[:, None] - torch.arange(33)).abs()
        self.register_buffer("bank", (1 - distance / 4).relu())
        self.head = nn.Conv1d(9, 2, 3)
    def forward(self, wave):
        spectrum = torch.stft(wave, 64, 16, window=torch.hann_window(64), return_complex=True).abs() ** 2
        by_hand = (F.conv1d(wave[:, None], self.basis, stride=16) ** 2).unflatten(1, (2, 33)).sum(1)
        levels = [10 * (self.bank @ each).clamp(min=1e-10).log10() for each in (spectrum, by_hand)]
        levels = [torch.maximum(each, each.amax() - 80) for each in levels]
        return *levels, self.head(levels[0])
def build():
    return Model(), (torch.randn(1, 400) * 0.1,)
"""


def test_a_spectrogram_is_right_on_tones_and_on_quiet_sound(build):
    built = build(LOG_MEL, inputs={"wave": {"shape": [1, "200..800"]}}, targets=["coreml"]).passed()
    model, tone = source_of(LOG_MEL), (torch.arange(700) * (2 * math.pi * 440 / 16000)).sin()[None]
    for wave in (tone, tone * 1e-4, torch.randn(1, 333) * 1e-5, torch.zeros(1, 200)):
        found = list(built.run("coreml", wave=wave).values())
        torch.testing.assert_close(found[:2], list(model(wave)[:2]), atol=0.1, rtol=0)
    layers = [
        each for each in read_model(built.path("coreml")).function().block.walk() if each.type == "conv"
    ]
    assert sorted(each.outputs[0].type.dtype for each in layers) == ["fp16", "fp32", "fp32"]


def test_listed_shapes_pair_up_by_index_in_every_combination(build):
    code = """
    class Model(nn.Module):
        def forward(self, photo, mask, other):
            return photo.masked_fill(mask > 0.5, 0).mean() + other
    def build():
        return Model()
    """
    inputs = {
        "photo": {"shape": [1, 3, [8, 16], 4], "image": {"scale": 0.01}},
        "mask": {"shape": [1, 1, [8, 16], 4]},
        "other": {"shape": [[2, 3]]},
    }
    path = build(code, inputs=inputs, targets=["coreml"]).passed().path("coreml")
    photo, mask, other = (each.type for each in spec_of(path).description.input)
    lists = (
        [size.height for size in photo.imageType.enumeratedSizes.sizes],
        [each.shape[2] for each in mask.multiArrayType.enumeratedShapes.shapes],
        [each.shape[0] for each in other.multiArrayType.enumeratedShapes.shapes],
    )
    assert list(zip(*lists, strict=True)) == [(16, 16, 3), (16, 16, 2), (8, 8, 3), (8, 8, 2)]
    given = {"photo": torch.ones(1, 3, 8, 4), "mask": torch.ones(1, 1, 16, 4), "other": torch.ones(2)}
    with pytest.raises(InputError, match="by index"):
        Executor(read_model(path)).run(given)


def test_state_with_ranges_rules_out_the_neural_engine_and_several_functions_need_no_broadcast(build):
    code = """
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("last", torch.zeros(4))
        def forward(self, x, gain):
            before = self.last.clone()
            self.last.copy_(x[-1])
            return x * gain + before
        def hide(self, y):
            return y.masked_fill(y[0] > 0, 3)
    def build():
        return Model(), {"forward": (torch.randn(3, 4), torch.randn(1)), "hide": (torch.randn(3, 4),)}
    """
    built = build(code, inputs={"x": {"shape": ["1..9", 4]}}, targets=["coreml"]).passed()
    package = built.package("coreml")
    assert [each.rule for each in describe(built.path("coreml")).device_rules] == ["ranged-state"]
    assert package.verification.ruled_out == ["neural_engine"]
    assert any("cpu_and_gpu" in warning for warning in package.warnings)
    timed = package_work(built.manifest, BenchmarkConfig())
    assert [each.compute_units for each in timed] == ["cpu_only", "cpu_and_gpu"]


def test_a_package_that_breaks_a_rule_fails_although_the_emulator_runs_it(build):
    from packhouse_workers.bench.cases.rules import write_case

    write_case("softplus-overflow", build.folder / "given.mlpackage")
    built = build(source={"file": "given.mlpackage"}, targets=["coreml"])
    package = built.package("coreml")
    assert package.verification.psnr_db > 60 and not built.manifest.passed
    assert [gate.name for gate in package.gates if not gate.passed] == ["device_rules"]
    assert "gives wrong results on the Neural Engine" in built.manifest.failures[0].message
