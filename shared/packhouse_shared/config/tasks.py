"""The `task` key."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from packhouse_shared.config.editors import also, text, typed_as, words
from packhouse_shared.config.gates import Portion
from packhouse_shared.config.schema import FilePath, Section, problem, spelled

TaskName = Literal[
    "image-classification",
    "object-detection",
    "text-classification",
    "token-classification",
    "sentence-similarity",
    "text-generation",
    "text2text-generation",
    "automatic-speech-recognition",
]
WRITING_TASKS = ("text-generation", "text2text-generation", "automatic-speech-recognition")
Pooling = Literal["mean", "cls", "max", "lasttoken", "weightedmean", "mean_sqrt_len_tokens"]
Aggregation = Literal["simple", "first"]
Activation = Literal["softmax", "sigmoid", "none"]

_OPTIONS: dict[TaskName, tuple[str, ...]] = {
    "image-classification": ("activation", "resize"),
    "object-detection": ("threshold", "iou", "max_detections"),
    "text-classification": ("activation", "tokenizer"),
    "token-classification": ("tokenizer", "aggregation"),
    "sentence-similarity": ("tokenizer", "pooling", "normalize", "prompt"),
    "text-generation": ("context", "calibration_tokens"),
    "text2text-generation": ("context", "prompt"),
    "automatic-speech-recognition": ("language",),
}


def _resize(value: Any) -> Any:
    if not (found := typed_as(_RESIZE, value)):
        raise problem(f"{value!r} is neither a number of pixels nor `stretch`")
    return int(found[0]) if found[0].isdigit() else "stretch"


_RESIZE = r"[1-9]\d{0,3}|stretch"
_Resize = Annotated[
    int | Literal["stretch"], BeforeValidator(_resize), also(text(_RESIZE, "Write 256, say, or stretch."))
]


class TaskConfig(Section):
    name: Annotated[TaskName, spelled(TaskName)]
    activation: Annotated[Activation, spelled(Activation)] | None = Field(
        None, description="What makes probabilities of the model's scores."
    )
    resize: _Resize | None = Field(
        None, description="A picture's shorter side before its middle is cut out, or `stretch`."
    )
    tokenizer: FilePath | None = Field(None, description="A tokenizer.json, where the source has none.")
    pooling: Annotated[Pooling, spelled(Pooling)] | None = None
    normalize: bool | None = Field(None, description="Whether an embedding is scaled to a length of 1.")
    prompt: str | None = Field(None, description="Goes before every text, such as 'query: '.")
    aggregation: Annotated[Aggregation, spelled(Aggregation)] | None = Field(
        None, description="`simple` labels each token, and `first` each word by its first token."
    )
    threshold: Portion | None = Field(None, description="The lowest score of a detection.")
    iou: Portion | None = Field(None, description="Of two boxes that overlap by more, the weaker goes.")
    max_detections: Annotated[int, Field(ge=1, le=300)] | None = None
    context: Annotated[int, Field(ge=8, le=131072)] | None = Field(
        None, description="The most tokens of a text, which the package's cache holds."
    )
    calibration_tokens: Annotated[int, Field(ge=0, le=1_000_000)] | None = Field(
        None, description="How much text compression learns from."
    )
    language: str | None = Field(None, description="What is spoken, such as en. By default the model tells.")

    @model_validator(mode="after")
    def _own_options(self) -> Self:
        for key, value in self:
            if key != "name" and value is not None and key not in _OPTIONS[self.name]:
                tasks = " and ".join(name for name, options in _OPTIONS.items() if key in options)
                raise problem(f"applies only to {tasks}", key)
        return self


def _by_name(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


TypedTask = Annotated[TaskConfig, BeforeValidator(_by_name), also(words(get_args(TaskName)))]
