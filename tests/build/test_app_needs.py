"""Flexible shapes, images, labels, several methods, state, and the Core ML backend."""

import pytest
import torch

from packhouse_shared.errors import InputError

pytestmark = pytest.mark.slow

EVERY_RUNTIME = [
    {"format": "coreml", "name": "coreml"},
    {"format": "executorch", "name": "xnnpack"},
    {"format": "executorch", "name": "delegate", "backend": "coreml"},
]

SEQUENCE = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.place = nn.Embedding(50, 16), nn.Embedding(64, 16)
        self.attend = nn.MultiheadAttention(16, 2, batch_first=True)
        self.mix = nn.Conv1d(16, 4, 3, padding=1)

    def forward(self, ids, attention_mask):
        x = self.embed(ids) + self.place(torch.arange(ids.shape[1]))
        x = self.attend(x, x, x, key_padding_mask=attention_mask == 0, need_weights=False)[0]
        return {"tags": self.mix(x.transpose(1, 2)), "pooled": x.sum(1) / ids.shape[1]}

def build():
    return Model(), (torch.randint(50, (1, 8)), torch.ones(1, 8, dtype=torch.int64))
"""


def spec_of(path):
    from coremltools.proto import Model_pb2

    return Model_pb2.Model.FromString((path / "Data/com.apple.CoreML/model.mlmodel").read_bytes())


def test_a_range_is_verified_at_its_ends_and_between(build):
    ranged = {"shape": [1, "1..40"]}
    built = build(SEQUENCE, inputs={"ids": ranged, "attention_mask": ranged}, targets=EVERY_RUNTIME).passed()
    for length in (1, 7, 40):
        ones = torch.ones(1, length, dtype=torch.int64)
        tags = [built.run(each["name"], ids=ones, attention_mask=ones)["tags"] for each in EVERY_RUNTIME]
        assert tags[0].shape == (1, 4, length)
        torch.testing.assert_close(tags[0], tags[1], atol=5e-3, rtol=0)
        torch.testing.assert_close(tags[0], tags[2])
    sizes = spec_of(built.path("coreml")).description.input[0].type.multiArrayType.shapeRange.sizeRanges
    assert (sizes[1].lowerBound, sizes[1].upperBound) == (1, 40)
    with pytest.raises(InputError, match=r"\[1, 41\].*1\.\.40"):
        built.run("xnnpack", ids=torch.ones(1, 41), attention_mask=torch.ones(1, 41))


def test_lists_of_sizes_become_enumerated_shapes(build):
    listed = {"shape": [1, [4, 8, 16]]}
    built = build(SEQUENCE, inputs={"ids": listed, "attention_mask": listed}).passed()
    assert built.package("coreml").details["min_os"] == "ios18"
    for feature in spec_of(built.path("coreml")).description.input:
        shapes = feature.type.multiArrayType.enumeratedShapes.shapes
        assert sorted(each.shape[1] for each in shapes) == [4, 8, 16]


def test_a_range_that_the_model_branches_within_is_refused(build):
    code = """
    class Model(nn.Module):
        def forward(self, x):
            return x * 2 if x.shape[1] > 4 else x + 1
    def build():
        return Model()
    """
    built = build(code, inputs={"x": {"shape": [1, "2..16"]}})
    assert not built.manifest.packages
    assert "flexible shapes" in built.manifest.failures[0].message


def test_an_image_classifier_takes_pixels_and_carries_its_labels_and_metadata(build):
    code = """
    def build():
        return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2),
                             nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))
    """
    image = {"scale": [0.01, 0.02, 0.03], "bias": -1}
    built = build(
        code,
        version="1.10",
        inputs={"photo": {"shape": [1, 3, "8..32", "8..32"], "image": image}},
        labels=["cat", "dog", "héron"],
        metadata={"license": "MIT", "team": "camera"},
    ).passed()
    description = spec_of(built.path("coreml")).description
    assert description.input[0].type.imageType.imageSizeRange.widthRange.upperBound == 32
    assert description.predictedFeatureName == "classLabel"
    assert (description.metadata.license, description.metadata.versionString) == ("MIT", "1.10")
    assert description.metadata.userDefined["team"] == "camera"
    assert (built.out / "executorch/assets/labels.txt").read_text("utf-8") == "cat\ndog\nhéron\n"

    namespace = {"nn": torch.nn}
    torch.manual_seed(0)
    exec(code.replace("\n    ", "\n"), namespace)
    pixels = torch.randint(256, (1, 3, 9, 20)).float()
    model = (torch.manual_seed(0), namespace["build"]().eval())[1]
    expected = model(pixels * torch.tensor(image["scale"]).view(3, 1, 1) - 1)
    for target in ("coreml", "executorch"):
        torch.testing.assert_close(built.run(target, photo=pixels)["output"], expected, atol=5e-3, rtol=0)


def test_several_methods_share_one_package_and_its_weights(build):
    code = """
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.shared = nn.Linear(256, 256)
        def encode(self, x):
            return self.shared(x)
        def decode(self, code):
            return self.shared(code).tanh()
    def build():
        return Model(), {"encode": (torch.randn(1, 256),), "decode": (torch.randn(2, 256),)}
    """
    built = build(code, targets=EVERY_RUNTIME).passed()
    for target in EVERY_RUNTIME:
        assert [method.name for method in built.package(target["name"]).methods] == ["encode", "decode"]
        assert built.run(target["name"], "decode", code=torch.ones(2, 256))["output"].abs().max() <= 1
    assert built.package("coreml").size_bytes < 1.2 * 256 * 256 * 2


COUNTER = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.full((3,), 10.0))
    def forward(self, x):
        self.total += x
        return self.total * 2
def build():
    return Model(), (torch.randn(3),)
"""


def test_state_starts_at_the_models_value_and_lasts_between_calls(build):
    built = build(COUNTER, targets=EVERY_RUNTIME)
    for target in ("coreml", "xnnpack"):
        step = built.session(target)
        assert [step(x=torch.ones(3))["output"][0].item() for _ in range(3)] == [22, 24, 26]
    (refusal,) = built.manifest.failures
    assert refusal.target == "delegate" and "can't pass state to Core ML: total" in refusal.message


def test_an_os_too_old_for_state_fails_alone(build):
    built = build(COUNTER, targets=[{"format": "coreml", "min_os": "ios17"}, "executorch"])
    assert "state needs ios18" in built.manifest.failures[0].message
    assert built.package("executorch").verification.passed
