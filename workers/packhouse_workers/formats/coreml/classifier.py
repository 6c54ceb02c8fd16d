"""Makes a package a Core ML classifier, whose labels Vision and Xcode's preview read."""

from collections import Counter
from typing import Any

import coremltools as ct
from coremltools.converters.mil import Builder as mb

from packhouse_shared.interface import Method
from packhouse_workers.formats.backend import Conversion
from packhouse_workers.ir.converted import Converted


def add_classifier(job: Conversion, program: Any, methods: list[Method], converted: Converted) -> Any:
    """The scores stay an output too."""
    task = job.config.task
    if not (task.name in ("image-classification", "text-classification") if task else job.config.labels):
        return None
    names = [port.name for port in methods[0].outputs]
    place = names.index("probabilities") if task else 0
    scores = methods[0].outputs[place].feature
    assert scores
    if len(methods) > 1 or any(size != 1 for size in scores.shape[:-1]):
        converted.warnings.append(
            "the labels are only in assets/: a Core ML classifier needs one method and one row of scores"
        )
        return None
    # The classifier takes the place of the output that it reads, so it gets a copy.
    with program.functions["main"] as function:
        output = next(each for each in function.outputs if each.name == scores.name)
        copy = mb.identity(x=output, name=f"{scores.name}_by_label")
        function.set_outputs([*function.outputs, copy])
    return ct.ClassifierConfig(_distinct(job.capture.index.labels), predicted_probabilities_output=copy.name)


def _distinct(labels: list[str]) -> list[str]:
    """They key a dictionary, and ImageNet has both a bird and a machine called "crane"."""
    seen, names = Counter[str](), []
    for label in labels:
        seen[label] += 1
        names.append(f"{label} ({seen[label]})" if seen[label] > 1 else label)
    return names


def preview_metadata(spec: Any) -> dict[str, str]:
    kinds = [each.type.WhichOneof("Type") for each in spec.description.input]
    is_for_pictures = spec.description.predictedFeatureName and kinds == ["imageType"]
    return {"com.apple.coreml.model.preview.type": "imageClassifier"} if is_for_pictures else {}
