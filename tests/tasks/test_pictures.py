"""The tasks that take a picture, against transformers' pipelines and the textbook's suppression."""

import textwrap

import pytest
import torch
import transformers
from PIL import Image

from packhouse_shared.config import Image as ImageKey
from packhouse_shared.errors import InputError, RefusedError
from packhouse_shared.task_file import ImageSettings
from packhouse_workers.formats.coreml.package import read_spec
from packhouse_workers.sources.model import SourceModel
from packhouse_workers.sources.samples.image_processors import find_processor
from packhouse_workers.sources.samples.resizing import prepared_pixels
from packhouse_workers.tasks.parts import boxes
from tests.compression.harness import Captured
from tests.support.building import HEADER
from tests.tasks import checkpoints
from tests.tasks.running import asker, captured, missed, photograph

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


@pytest.mark.slow
def test_a_picture_classifier_is_a_core_ml_classifier_with_the_pipelines_answer(tmp_path):
    folder = checkpoints.picture_classifier(tmp_path / "model")
    capture = captured(folder, task="image-classification")
    built = capture.build("coreml")
    assert built.passed and built.verification.task.examples[0].picture
    true = transformers.pipeline("image-classification", str(folder))(Image.open(photograph(tmp_path)))
    assert asker(capture, built)(photograph(tmp_path))["labels"] == [
        {"label": each["label"], "score": pytest.approx(each["score"], abs=0.02)} for each in true
    ]
    described = read_spec(built.path).description
    assert described.input[0].type.WhichOneof("Type") == "imageType"
    assert described.predictedFeatureName == "classLabel"
    assert described.metadata.userDefined["com.apple.coreml.model.preview.type"] == "imageClassifier"

    stretched = captured(folder, task={"name": "image-classification", "resize": "stretch"})
    assert "max_score_error" in missed(stretched.build("coreml"))


@pytest.mark.slow
@pytest.mark.parametrize("task", [None, "image-classification"])
def test_an_image_that_contradicts_the_processor_fails(tmp_path, task):
    folder = checkpoints.picture_classifier(tmp_path / "model")
    for image in ({"scale": 0.00392}, IMAGENET | {"color": "bgr"}, {"mean": 0.5, "std": 0.5}):
        with pytest.raises(RefusedError, match=r"write image: \{mean: \[0.485, 0.456, 0.406\], std: \[0.229"):
            captured(folder, task=task, inputs={"pixel_values": {"image": image}})
    rounded = {"scale": [0.0171, 0.0175, 0.0174], "bias": [-2.118, -2.036, -1.804]}
    assert captured(folder, task=task, inputs={"pixel_values": {"image": rounded}}).index.is_stock


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"image_processor_type": "ConvNextImageProcessor", "size": 32, "crop_pct": 0.875},
        {"image_processor_type": "ConvNextImageProcessor", "size": 384},
        {"image_processor_type": "ViTImageProcessor", "size": {"height": 24, "width": 40}},
        {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 37}, "crop_size": 32},
        {"image_processor_type": "DeiTImageProcessor", "size": 41, "crop_size": 32},
        {"image_processor_type": "MobileViTImageProcessor", "size": 36, "crop_size": 32},
    ],
    ids=lambda settings: settings["image_processor_type"],
)
def test_our_steps_give_the_processors_values(tmp_path, settings):
    folder = checkpoints.picture_classifier(tmp_path / "model", **settings)
    processor = find_processor(SourceModel(torch.nn.Identity(), [], folder=folder))
    image, (height, width) = processor.normalization, processor.size
    fitted = processor.fitted(ImageSettings(input="x", width=width, height=height, color=image.color))
    wide = Image.open(photograph(tmp_path))
    # Pillow may resize a tall picture along its height first. Apps never do, and so round one level apart.
    for picture, levels in ((wide, 0), (wide.crop((0, 0, 123, 311)), 1)):
        pixels = torch.from_numpy(prepared_pixels(picture, fitted))
        ours = (pixels * torch.tensor(image.gain) + torch.tensor(image.offset)).permute(2, 0, 1)
        torch.testing.assert_close(
            ours, processor.process(picture)[0], atol=1e-4 + levels * max(image.gain), rtol=0
        )


def test_mean_and_std_are_for_values_up_to_one_unless_a_scale_says_otherwise():
    usual, raw = ImageKey(mean=0.5, std=0.25), ImageKey(scale=1, mean=127.5, std=63.75)
    assert usual.gain == pytest.approx(raw.gain) and usual.offset == raw.offset == [-2, -2, -2]
    with pytest.raises(ValueError, match="add `scale: 1`"):
        ImageKey(mean=127.5, std=63.75)


@pytest.mark.slow
def test_a_detectors_boxes_are_the_pipelines_in_the_pictures_pixels(tmp_path):
    folder = checkpoints.detector(tmp_path / "model")
    capture = captured(folder, task="object-detection")
    built = capture.build("coreml")
    assert built.passed and built.verification.task.examples[0].package.boxes
    picture = Image.open(photograph(tmp_path))
    detect = transformers.pipeline("object-detection", str(folder))
    detect.image_processor = type(detect.image_processor)(
        size={"height": 32, "width": 32}, **checkpoints.NORMALIZATION
    )
    true = sorted(detect(picture, threshold=0.5), key=lambda each: -each["score"])
    found = asker(capture, built)(photograph(tmp_path))["detections"]
    assert true and [each["label"] for each in found] == [each["label"] for each in true]
    assert found[0]["box"] == pytest.approx(list(true[0]["box"].values()), abs=4)


@pytest.mark.parametrize("seed", range(5))
def test_suppression_in_the_graph_is_the_textbooks(seed):
    generator = torch.Generator().manual_seed(seed)
    corners = torch.rand(120, 2, generator=generator) * 0.6
    corners = torch.cat([corners, corners + 0.15 + torch.rand(120, 2, generator=generator) * 0.2], dim=1)
    scores = torch.rand(120, 3, generator=generator)
    found = boxes.best(boxes.Candidates(corners, scores), threshold=0.3, iou=0.4, most=200)
    every = [
        {"label": kind, "score": float(scores[row, kind]), "box": corners[row].tolist()}
        for row, kind in (scores > 0.3).nonzero().tolist()
    ]
    true, count = boxes.suppressed_one_by_one(every, 0.4), int(found["count"])
    assert 10 < count == len(true) < len(every)
    assert found["boxes"][0, :count].tolist() == [each["box"] for each in true]
    assert found["classes"][0, :count].tolist() == [each["label"] for each in true]
    assert not found["boxes"][0, count:].any() and not found["scores"][0, count:].any()


def test_suppression_follows_a_long_chain_of_boxes():
    left = torch.arange(99.0)[:, None] / 128
    corners = torch.cat([left, left * 0, left + 4 / 128, left * 0 + 1], 1)
    found = boxes.best(boxes.Candidates(corners, 1 - left), threshold=0.1, iou=0.5, most=99)
    assert found["boxes"][0, : int(found["count"])].tolist() == corners[::2].tolist()


GRID_DETECTOR = """
    class Detector(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Conv2d(3, 6, 8, stride=8)

        def forward(self, x):
            cells = self.head(x).flatten(2).transpose(1, 2)
            corners = torch.cartesian_prod(torch.arange(4.0), torch.arange(4.0)) * 4 + cells[..., :2]
            return torch.cat([corners, corners + 18 + cells[..., 2:4]], -1), (cells[..., 4:] * 6).sigmoid()

    def build():
        return Detector(), torch.zeros(1, 3, 32, 32)
"""


@pytest.mark.slow
def test_a_python_detector_gets_suppression_in_both_formats(tmp_path):
    (tmp_path / "model.py").write_text(HEADER + textwrap.dedent(GRID_DETECTOR))
    keys = {"task": "object-detection", "labels": ["cat", "dog"], "samples": None}
    with pytest.raises(InputError, match="give `mean` and `std`"):
        Captured(tmp_path, {"python": "model.py:build"}, **keys)
    (tmp_path / "capture").rename(tmp_path / "refused")
    capture = Captured(tmp_path, {"python": "model.py:build"}, inputs={"x": {"image": IMAGENET}}, **keys)
    for format in ("coreml", "executorch"):
        built = capture.build(format)
        assert built.passed, built.gates
        assert 1 < len(asker(capture, built, format)(photograph(tmp_path))["detections"]) < 16


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["moved", "unsuppressed"])
def test_wrong_boxes_fail(tmp_path, monkeypatch, fault):
    def best(candidates, threshold, iou, most, right=boxes.best):
        found = right(candidates, threshold, 1.0 if fault == "unsuppressed" else iou, most)
        return found | {"boxes": found["boxes"] + 0.15 * (fault == "moved")}

    monkeypatch.setattr(boxes, "best", best)
    (tmp_path / "model.py").write_text(HEADER + textwrap.dedent(GRID_DETECTOR))
    keys = {"task": "object-detection", "labels": ["cat", "dog"], "samples": None}
    capture = Captured(tmp_path, {"python": "model.py:build"}, inputs={"x": {"image": IMAGENET}}, **keys)
    assert "min_box_agreement" in missed(capture.build("executorch"))


@pytest.mark.slow
def test_pixels_are_scaled_before_an_int8_convolution_in_xnnpack(tmp_path):
    code = "def build(): return nn.Conv2d(3, 16, 7), torch.zeros(1, 3, 12, 16)"
    (tmp_path / "model.py").write_text(HEADER + code)
    capture = Captured(tmp_path, {"python": "model.py:build"}, inputs={"input": {"image": IMAGENET}})
    assert capture.build("executorch", compression="int8").verification.psnr_db > 40


@pytest.mark.slow
def test_a_traced_file_can_have_a_task(tmp_path):
    layers = torch.nn.Conv2d(3, 3, 3), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()
    torch.jit.trace(torch.nn.Sequential(*layers), torch.zeros(1, 3, 16, 24)).save(tmp_path / "model.pt")
    keys = {"task": "image-classification", "labels": list("abc"), "inputs": {"input": {"image": IMAGENET}}}
    built = Captured(tmp_path, {"file": "model.pt"}, **keys).build("coreml")
    assert built.passed and built.verification.task.reference == "the model"
