"""Packages that coremltools converts from PyTorch and saves, with the eager model as the oracle."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from packhouse_shared.interface import Range
from packhouse_shared.readers.describe import describe
from packhouse_shared.readers.mil import read_model
from packhouse_shared.readers.mil.report.constants import Constants
from packhouse_shared.readers.mil.report.sizes import Sizes
from packhouse_workers.mil import Executor

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module")
def ct():
    import coremltools

    return coremltools


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Wrapped(nn.Module):
    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, x):
        return self.function(x, *self.parts)


def convert(ct, module, x, path, *, target="iOS17", half=False, inputs=None, **options):
    package = ct.convert(
        torch.jit.trace(module.eval(), x),
        inputs=inputs or [ct.TensorType("x", x.shape, np.float32)],
        minimum_deployment_target=ct.target[target],
        compute_precision=ct.precision.FLOAT16 if half else ct.precision.FLOAT32,
        **options,
    )
    package.save(str(path))
    return package


def only_output(path, x, **options):
    (result,) = Executor(read_model(path), **options).run({"x": x}).values()
    return result


def _attention(x, projection, norm):
    query, key, value = projection(x).reshape(x.shape[0], x.shape[1], 6, 4).transpose(1, 2).chunk(3, 1)
    mixed = functional.scaled_dot_product_attention(query, key, value).transpose(1, 2)
    return functional.gelu(norm(x + mixed.reshape(x.shape[0], -1, 8))).mean(1)


_MODELS = {
    "two-way LSTM": (lambda: Wrapped(lambda x, rnn: rnn(x)[0], nn.LSTM(4, 3, bidirectional=True)), (5, 2, 4)),
    "GRU as a loop": (lambda: Wrapped(lambda x, rnn: rnn(x)[0], nn.GRU(4, 3, bidirectional=True)), (5, 2, 4)),
    "attention": (lambda: Wrapped(_attention, nn.Linear(8, 24), nn.LayerNorm(8)), (2, 5, 8)),
    "pools that round up": (
        lambda: nn.Sequential(
            nn.MaxPool2d(3, 2, 1, ceil_mode=True),
            nn.AvgPool2d(3, 2, 1, ceil_mode=True),
            nn.AvgPool2d(2, 3, 1, ceil_mode=True, count_include_pad=False),
        ),
        (1, 2, 22, 17),
    ),
    "transposed convolution": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), (1, 4, 5, 6)),
    "prelu": (lambda: nn.PReLU(3), (1, 3, 4, 4)),
    "resizing": (
        lambda: nn.Sequential(
            nn.Upsample((9, 11), mode="bilinear"),
            nn.Upsample((13, 7), mode="bilinear", align_corners=True),
            nn.Upsample((20, 15)),
        ),
        (1, 2, 5, 6),
    ),
    "grid sampling": (
        lambda: Wrapped(lambda x: functional.grid_sample(x, x.permute(0, 2, 3, 1), align_corners=False)),
        (1, 2, 5, 6),
    ),
}


@pytest.mark.parametrize("name", _MODELS)
def test_matches_the_eager_model(ct, tmp_path, name):
    build, shape = _MODELS[name]
    module, path = build(), tmp_path / "m.mlpackage"
    convert(ct, module, torch.randn(shape), path, target="iOS18" if name == "attention" else "iOS17")
    x = torch.randn(shape)
    torch.testing.assert_close(only_output(path, x), module(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("target", ["iOS16", "iOS18"])
def test_compressed_weights_expand_as_coremltools_expands_them(ct, tmp_path, target):
    from coremltools.optimize import coreml as cto

    x = torch.randn(1, 16, 4, 4)
    plain = convert(ct, nn.Conv2d(16, 24, 3), x, tmp_path / "plain.mlpackage", target=target, half=True)
    schemes = [
        (cto.linear_quantize_weights, cto.OpLinearQuantizerConfig(mode="linear")),
        (cto.palettize_weights, cto.OpPalettizerConfig(mode="uniform", nbits=6)),
        (cto.prune_weights, cto.OpMagnitudePrunerConfig(target_sparsity=0.6)),
    ]
    if target == "iOS18":
        grouped = {"granularity": "per_grouped_channel", "group_size": 8}
        schemes += [
            (
                cto.linear_quantize_weights,
                cto.OpLinearQuantizerConfig(dtype="int4", granularity="per_block", block_size=4),
            ),
            (cto.palettize_weights, cto.OpPalettizerConfig(mode="uniform", nbits=3, **grouped)),
        ]
    for compress, config in schemes:
        compressed = compress(plain, cto.OptimizationConfig(global_config=config))
        assert describe_bytes(compressed) < 0.7 * describe_bytes(plain)
        expanded = cto.decompress_weights(compressed)
        ours, theirs = (only_output(each.package_path, x) for each in (compressed, expanded))
        torch.testing.assert_close(ours, theirs, atol=2e-3, rtol=0)
        assert not torch.equal(ours, only_output(plain.package_path, x))


def describe_bytes(package):
    return describe(Path(package.package_path)).weight_bytes


def test_a_classifier_of_images_gives_its_top_index_and_scores(ct, tmp_path):
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Softmax(1))
    x, path = torch.rand(1, 3, 6, 8) * 255, tmp_path / "m.mlpackage"
    image = ct.ImageType("x", x.shape, scale=1 / 255, bias=[-1, 0, 1], color_layout=ct.colorlayout.BGR)
    convert(ct, module, x, path, inputs=[image], classifier_config=ct.ClassifierConfig(list("abcd")))
    model = read_model(path)
    (feature,) = model.function().inputs
    assert (feature.image, feature.shape, model.function().class_labels) == (
        "BGR",
        [1, 3, 6, 8],
        list("abcd"),
    )
    index, scores = Executor(model).run({"x": x}).values()
    expected = module(x / 255 + torch.tensor([-1, 0, 1]).reshape(3, 1, 1))
    torch.testing.assert_close(scores, expected)
    assert index == expected.argmax()


def test_functions_of_one_package_run_apart_and_share_their_weights(ct, tmp_path):
    layer, descriptor = nn.Linear(16, 16), ct.utils.MultiFunctionDescriptor()
    modules, x = {"plain": layer, "rectified": nn.Sequential(layer, nn.ReLU())}, torch.randn(1, 16)
    for name, module in modules.items():
        convert(ct, module, x, tmp_path / f"{name}.mlpackage", target="iOS18")
        descriptor.add_function(str(tmp_path / f"{name}.mlpackage"), "main", name)
    descriptor.default_function_name = "rectified"
    ct.utils.save_multifunction(descriptor, str(tmp_path / "both.mlpackage"))
    executor = Executor(read_model(tmp_path / "both.mlpackage"))
    for name, module in (modules | {None: modules["rectified"]}).items():
        torch.testing.assert_close(*executor.run({"x": x}, name).values(), module(x))
    assert describe(tmp_path / "both.mlpackage").weight_bytes < 1.1 * 4 * (16 * 16 + 16)


def _speech(x, down, up, projection, norm):
    x = functional.pad(functional.max_pool1d(down(x.transpose(1, 2)), 2, ceil_mode=True), (1, 2))
    return _attention(torch.cat([up(x), x], 2)[:, :, 1:-1].transpose(1, 2), projection, norm)


def test_flexible_shapes_run_and_are_costed_at_the_default(ct, tmp_path):
    parts = nn.Conv1d(8, 8, 3, 2, 1), nn.ConvTranspose1d(8, 8, 4, 2), nn.Linear(8, 24), nn.LayerNorm(8)
    module, x, path = Wrapped(_speech, *parts), torch.randn(2, 21, 8), tmp_path / "m.mlpackage"
    convert(ct, module, x, path, inputs=[ct.TensorType("x", (2, ct.RangeDim(8, 64, default=21), 8))])
    model = read_model(path)
    function = model.function()
    assert function.inputs[0].shape == [2, Range(min=8, max=64), 8]
    longest = torch.randn(2, 64, 8)
    torch.testing.assert_close(only_output(path, longest), module(longest))

    sizes, wrong = Sizes(function, Constants(function.block)), []

    def compare(operation, _, outputs):
        wrong.extend(
            each.name for each in operation.outputs if sizes.shape(each) != list(outputs[each.name].shape)
        )

    Executor(model).run({"x": x}, observer=compare)
    assert wrong == []
    with FlopCounterMode(display=False) as counter, nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        module(x)
    described = describe(path)
    products = [
        each
        for each in described.heaviest_layers
        if each.operator in ("conv", "conv_transpose", "linear", "matmul")
    ]
    assert sum(layer.flops for layer in products) == counter.get_total_flops()
    assert not described.functions["main"].costs_are_lower_bounds


def test_rounding_an_fp32_program_predicts_its_fp16_conversion(ct, tmp_path):
    module, x = Wrapped(_attention, nn.Linear(8, 24), nn.LayerNorm(8)), torch.randn(2, 5, 8)
    convert(ct, module, x, tmp_path / "wide.mlpackage")
    convert(ct, module, x, tmp_path / "half.mlpackage", half=True)
    converted = only_output(tmp_path / "half.mlpackage", x)
    assert torch.equal(only_output(tmp_path / "wide.mlpackage", x, as_fp16=True), converted)
    assert 0 < (converted - module(x)).abs().max() < 5e-3
