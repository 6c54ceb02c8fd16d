"""A loaded model, whatever it came from: named methods over named tensors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch

from packhouse_shared.config import Image
from packhouse_shared.interface import Dimension
from packhouse_workers.ir.tensors import Tensors

# What an input means, which decides how valid values are generated.
Role = Literal["values", "tokens", "mask", "picture", "number"]


@dataclass
class InputSpec:
    name: str
    dtype: torch.dtype | None = None
    shape: list[Dimension] | None = None
    role: Role = "values"
    range: tuple[float, float] | None = None
    example: torch.Tensor | None = None
    padding_value: int = 0
    # Inputs of one sequence share its length and its padding.
    sequence: str = ""
    # Axes whose default size is only a guess, so that the config or the samples may choose another.
    free_axes: tuple[int, ...] = ()
    # The input and axis that a vector's length follows.
    follows: tuple[str, int] | None = None
    image: Image | None = None
    # A token that stands for a part of a picture, and how many of it a text must hold.
    placeholders: tuple[int, int] | None = None


Steps = Iterator[tuple[Tensors, list[torch.Tensor]]]


@dataclass
class SourceMethod:
    name: str
    call: Callable[[Tensors], Any]
    inputs: list[InputSpec]
    # Inputs that are passed only if the config or the samples name them.
    optional: list[InputSpec] = field(default_factory=list)
    # Inputs for the Python numbers among the examples. A call that lacks one gets the example's number.
    numbers: list[InputSpec] = field(default_factory=list)
    # Other arguments that aren't tensors, which keep the example's value.
    fixed: dict[str, Any] = field(default_factory=dict)
    # Where arguments have no meaningful names, the config's names replace them in order.
    renamable: bool = False
    # For a stateful method whose steps depend on each other: one run of inputs with their true outputs.
    episode: Callable[[list[InputSpec], torch.Generator], Steps] | None = None
    # Its steps are a task's real inputs, and the first is the example to capture with.
    episode_is_real: bool = False
    # For inputs that only make sense as another method's results: completes a generated sample.
    complete: Callable[[Tensors, torch.Generator], Tensors] | None = None


@dataclass
class SourceModel:
    module: torch.nn.Module
    methods: list[SourceMethod]
    labels: list[str] = field(default_factory=list)
    assets: list[Path] = field(default_factory=list)
    # Set where the source is itself a TorchScript file.
    script: Path | None = None
    # Set where the source is a Core ML package, which has no graph to capture.
    package: Path | None = None
    # A Hugging Face model's own, with its preprocessors.
    folder: Path | None = None
    warnings: list[str] = field(default_factory=list)


def judges_pairs(model: Any) -> bool:
    """Whether a Hugging Face model's answer is about two texts: a ranker's, or a question's."""
    kind = type(model).__name__
    if not kind.endswith("ForSequenceClassification"):
        return kind.endswith(("ForQuestionAnswering", "ForNextSentencePrediction"))
    labels = model.config.id2label.values()
    return len(labels) < 2 or any("entail" in str(label).lower() for label in labels)
