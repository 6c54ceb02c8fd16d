"""`assets/task.json`: all that an app, or `packhouse run`, does around a package to get an answer."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from packhouse_shared.config.inputs import Color
from packhouse_shared.config.tasks import Aggregation, TaskName
from packhouse_shared.errors import InputError

TASK_FILE = "task.json"
TOKENIZER_FILE = "tokenizer.json"

# What `packhouse run --json` prints.
Answer = dict[str, Any]
# Pillow's filters, which smooth as they shrink.
Resample = Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]


class ImageSettings(BaseModel):
    """Resize, keep the middle `width` by `height`, and pass pixels from 0 to 255 as [1, C, H, W]."""

    input: str
    width: int
    height: int
    color: Color = "rgb"
    resample: Resample = "bilinear"
    # Either the shorter side becomes this and the longer keeps the proportion, rounded down,
    shortest_side: int | None = None
    # or the picture is stretched to this width and height.
    stretch_to: tuple[int, int] | None = None
    # Where the margin to cut is odd, the left or top part is half of it rounded this way.
    crop_rounding: Literal["down", "even"] = "down"


class TokenizerRecord(BaseModel):
    file: str = TOKENIZER_FILE
    # WordPiece, BPE, Unigram or WordLevel.
    algorithm: str
    # The libraries for phones that load the file.
    libraries: list[str]


class TextSettings(BaseModel):
    """Tokenize `prefix` and the text, cut to `max_length`, and pad on the right to a length that fits."""

    tokenizer: TokenizerRecord
    # The names of the inputs. Token types are all zero.
    ids: str
    mask: str | None = None
    token_types: str | None = None
    # Both count the special tokens, which survive a cut.
    min_length: int = 1
    max_length: int
    # Where the package takes only some lengths: these, in rising order.
    lengths: list[int] = []
    pad_id: int = 0
    prefix: str = ""


class GenerationSettings(BaseModel):
    """Take the likeliest token each time, until one of `stop_tokens`."""

    tokenizer: TokenizerRecord
    # The most tokens of a text, its prompt included.
    context: int
    stop_tokens: list[int]
    # What the tokenizer puts before every text, for a runner that adds nothing itself.
    text_prefix: str = ""
    # What the chat template puts around a user's first message.
    chat_prefix: str | None = None
    chat_suffix: str | None = None
    # What an encoder-decoder model's `text_decoder` is given first.
    start_token: int | None = None


class SoundSettings(BaseModel):
    """`forward` takes one channel from -1 to 1, as float32 [samples]."""

    rate: int
    min_samples: int
    max_samples: int
    # A CTC model gives `logits` [1, frames, symbols]: join each frame's likeliest, less repeats.
    symbols: list[str] = []


class Picture(BaseModel):
    width: int
    height: int
    # Base64 of the rows of RGB bytes.
    rgb: str


class Array(BaseModel):
    shape: list[int]
    values: list[int] | list[float]


class Example(BaseModel):
    """One stock input on its way through the source model, for an app's tests."""

    text: str | None = None
    picture: Picture | None = None
    # A text's tensors, by input.
    inputs: dict[str, Array] = {}
    # Of the resized and cropped picture's bytes, as height by width by channels in the package's order.
    pixels_sha256: str | None = None
    outputs: dict[str, Array] = {}
    answer: Answer


class TaskFile(BaseModel):
    """The first method's outputs, by task:

    - image- and text-classification: `probabilities` [1, labels]
    - token-classification: `probabilities` [1, tokens, labels]
    - sentence-similarity: `embedding` [1, size]
    - object-detection: `boxes` [1, N, 4] as x0, y0, x1, y1 in shares of the picture, `scores` [1, N],
      `classes` [1, N] and `count` [1]. The first `count` rows are the detections, best first.
    """

    schema_version: Literal[1] = 1
    task: TaskName
    labels: list[str] = []
    image: ImageSettings | None = None
    text: TextSettings | None = None
    generation: GenerationSettings | None = None
    sound: SoundSettings | None = None
    # How tokens join into entities, as in transformers' pipeline. The label O marks no entity.
    aggregation: Aggregation | None = None
    # The package itself drops detections that score less.
    threshold: float | None = None
    examples: list[Example] = []

    def write(self, assets: Path) -> None:
        (assets / TASK_FILE).write_text(self.model_dump_json(exclude_none=True) + "\n", encoding="utf-8")


def read_task_file(assets: Path) -> TaskFile | None:
    """None for a package of plain tensors."""
    path = assets / TASK_FILE
    return parse_task_file(path.read_bytes(), str(path)) if path.is_file() else None


def parse_task_file(content: bytes, path: str) -> TaskFile:
    try:
        return TaskFile.model_validate_json(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InputError(f"{path} is damaged: {place}{': ' * bool(place)}{first['msg']}") from None
