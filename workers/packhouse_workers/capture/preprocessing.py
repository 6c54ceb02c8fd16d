"""What a model's own preprocessors give it, even without a task: samples, a check and a tokenizer."""

from contextlib import suppress
from pathlib import Path

from packhouse_shared.config.sample_files import Item
from packhouse_shared.errors import InputError, RefusedError
from packhouse_shared.task_file import TokenizerRecord
from packhouse_workers.capture.inputs import SettledMethod, checked_values
from packhouse_workers.sources import tokenizing
from packhouse_workers.sources.model import SourceModel
from packhouse_workers.sources.samples import in_batches, preprocess
from packhouse_workers.sources.samples.image_processors import find_processor
from packhouse_workers.sources.samples.stock import stock_items

# Tensors are compared place by place, so that few samples say enough.
_SAMPLES = 16
_MOST_JOINED = 8


def add_stock_samples(model: SourceModel, method: SettledMethod, scratch: Path) -> bool:
    """False where the model takes neither texts nor pictures, or its preprocessor makes nothing of them."""
    specs = {spec.name: spec for spec in method.inputs}
    kinds = []
    if "input_ids" in specs:
        # Of many lengths, so that not all of a long input is padding.
        texts = [str(item.content) for item in stock_items("text", scratch)]
        joined = (texts[n * len(texts) // _SAMPLES :][: 1 + n % _MOST_JOINED] for n in range(_SAMPLES))
        kinds.append([Item("text", " ".join(each), "a stock text") for each in joined])
    if "pixel_values" in specs:
        kinds.append(stock_items("image", scratch)[:_SAMPLES])
    if kinds and not method.source.episode:
        with suppress(InputError):
            parts = [preprocess(in_batches(items, method.inputs), model, method.inputs) for items in kinds]
            method.real_samples = [
                {name: checked_values(specs[name], each) for part in sample for name, each in part.items()}
                for sample in zip(*parts, strict=True)
            ]
            method.labels = [{} for _ in method.real_samples]
    return bool(method.real_samples)


def check_images(model: SourceModel, methods: list[SettledMethod]) -> None:
    images = [spec for method in methods for spec in method.inputs if spec.image]
    try:
        if len(images) == 1 and (processor := find_processor(model)):
            processor.check(images[0])
    except InputError as error:
        model.warnings.append(f"inputs.{images[0].name}.image is unchecked: {error}")


def fit_tokenizer(model: SourceModel, method: SettledMethod, assets: Path) -> TokenizerRecord | None:
    """The checkpoint's own file may pad and cut at any length, or be missing."""
    if not model.folder or not tokenizing.has_tokenizer(model.folder):
        return None
    try:
        own = tokenizing.load_tokenizer(model.folder)
        tokenizer = tokenizing.standalone(own)
        tokenizing.check_same(tokenizer, own, [])
    except (InputError, RefusedError) as error:
        model.warnings.append(f"the tokenizer's files ship as they are, unchecked: {error}")
        return None
    ids = next((spec for spec in method.inputs if spec.name == "input_ids"), None)
    length = ids.shape[-1] if ids and ids.shape and not method.source.episode else None
    return tokenizing.ship(tokenizer, length, tokenizing.pad_id(tokenizer, own, 0), assets)
