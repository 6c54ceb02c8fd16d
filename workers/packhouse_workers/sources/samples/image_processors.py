"""What a source's own image processor does to a picture: transformers', timm's or a `preprocess` method."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image as Pillow

from packhouse_shared.config import Image
from packhouse_shared.errors import Cause, InputError, RefusedError
from packhouse_shared.task_file import ImageSettings
from packhouse_workers.ir.places import summary
from packhouse_workers.sources.model import InputSpec, SourceModel

_PROBE_SIZE = (256, 256)
# From this size on, a processor with a `crop_pct` stretches and doesn't crop.
_UNCROPPED_FROM = 384
# In steps of one pixel value. Rounding 1/255 to 0.00392 stays within it.
_TOLERANCE = 1.0


@dataclass
class ImageProcessor:
    # Gives [1, channels, height, width].
    process: Callable[[Pillow.Image], torch.Tensor]
    # The shorter side, or the width and height, before the crop. None where there is no crop.
    resize: int | tuple[int, int] | None = None
    stretches: bool = False
    resample: Any = "bilinear"
    crop_rounding: Any = "even"
    # transformers' object.
    own: Any = None

    def _plain(self, color: str) -> torch.Tensor:
        try:
            return self.process(Pillow.new("RGB", _PROBE_SIZE, color))[0]
        except Exception as error:
            raise InputError(f"the model's own processor fails on a picture: {summary(error)}") from None

    @cached_property
    def size(self) -> tuple[int, int]:
        """The height and width that a square picture gets."""
        height, width = self._plain("black").shape[1:]
        return height, width

    @cached_property
    def normalization(self) -> Image:
        """Seen from what plain colours become, as processors have many ways to say it."""
        middle = (slice(None), self.size[0] // 2, self.size[1] // 2)
        black, white, red = (self._plain(color)[middle].double() for color in ("black", "white", "red"))
        if len(black) not in (1, 3) or not ((white - black).abs() > 0).all():
            raise InputError("the model's own processor does more to a picture than resize and normalize it")
        color: Any = "grayscale" if len(black) == 1 else "rgb" if (red - black).abs().argmax() == 0 else "bgr"
        return Image(scale=((white - black) / 255).tolist(), bias=black.tolist(), color=color)

    def fitted(self, settings: ImageSettings) -> ImageSettings:
        """With the processor's resizing, in proportion where the package has another size."""
        factor = max(settings.height / self.size[0], settings.width / self.size[1])
        found: dict[str, Any] = {"resample": self.resample, "crop_rounding": self.crop_rounding}
        if isinstance(self.resize, tuple):
            found["stretch_to"] = tuple(round(side * factor) for side in self.resize)
        elif self.stretches:
            found["stretch_to"] = (settings.width, settings.height)
        else:
            found["shortest_side"] = max(round((self.resize or 0) * factor), settings.width, settings.height)
        return settings.model_copy(update=found)

    def at_size(self, settings: ImageSettings) -> Any:
        """transformers' processor, told the package's size."""
        own, size = copy.copy(self.own), {"height": settings.height, "width": settings.width}
        is_own_size = (settings.height, settings.width) == self.size
        if hasattr(own, "data_config"):
            config = own.data_config | {"input_size": (3, settings.height, settings.width)}
            return own if is_own_size else type(own)(config)
        changes: dict[str, Any] = {}
        if getattr(own, "crop_pct", None):
            changes = {} if is_own_size else {"size": {"shortest_edge": settings.height}}
        elif settings.stretch_to and self.stretches:
            changes = {"size": size}
        elif not is_own_size and settings.stretch_to:
            width, height = settings.stretch_to
            changes = {"size": {"height": height, "width": width}, "crop_size": size}
        elif not is_own_size:
            changes = {"size": {"shortest_edge": settings.shortest_side}, "crop_size": size}
        return type(own).from_dict(own.to_dict() | changes) if changes else own

    def check(self, spec: InputSpec) -> None:
        """Refuses an `image` that gives the model other values than the processor would."""
        given, true = spec.image, self.normalization
        assert given
        hint = f"write image: {as_written(true)}".replace("'", "")
        hint += "" if self.own else ", or give the module the `preprocess` method that it was trained with"
        if given.color != true.color:
            finding = f"it says {given.color}, and the model takes {true.color}"
        else:
            ends = torch.tensor([[0.0], [255.0]])
            found, wanted = (ends * torch.tensor(x.gain) + torch.tensor(x.offset) for x in (given, true))
            if ((found - wanted).abs() <= _TOLERANCE * torch.tensor(true.gain).abs()).all():
                return
            finding = (
                f"pixels become {found.min():.3g} to {found.max():.3g}, "
                f"and the model takes {_short(wanted[0].tolist())} to {_short(wanted[1].tolist())}"
            )
        raise RefusedError(
            f"inputs.{spec.name}.image contradicts the model's own processor", [Cause(finding, hint=hint)]
        )


def _short(values: list[float]) -> str:
    return "[" + ", ".join(f"{value + 0:.4g}" for value in values) + "]"


def as_written(image: Image) -> dict[str, Any]:
    """In the form that people know."""
    mean = [
        round(-offset / (255 * gain), 5) + 0 for gain, offset in zip(image.gain, image.offset, strict=True)
    ]
    std = [float(f"{1 / (255 * gain):.5g}") for gain in image.gain]
    written: dict[str, Any] = {"scale": 1 / 255} if max(mean) > 1 else {}
    return written | {"mean": mean, "std": std} | ({} if image.color == "rgb" else {"color": image.color})


def find_processor(source: SourceModel) -> ImageProcessor | None:
    module: Any = source.module
    if source.folder:
        has_one = any(source.folder.glob("*processor_config.json")) or hasattr(module, "timm_model")
        return _of_transformers(source.folder) if has_one else None
    if callable(getattr(module, "preprocess", None)):
        return _of_method(module.preprocess)
    if getattr(module, "pretrained_cfg", None):
        import timm

        config = timm.data.resolve_model_data_config(module)
        transform = timm.data.create_transform(**config)
        return ImageProcessor(lambda picture: transform(picture)[None], **_timm_resizing(config))
    return None


def _of_method(preprocess: Any) -> ImageProcessor:
    def process(picture: Pillow.Image) -> torch.Tensor:
        result = preprocess(picture)
        parts = result.values() if isinstance(result, Mapping) else result
        pixels = torch.as_tensor(next(iter(parts)) if isinstance(result, Mapping | tuple) else result).float()
        return pixels.reshape(1, *pixels.shape[-3:]) if pixels.dim() > 2 else pixels[None, None]

    # torchvision's `weights.transforms()` says how it resizes.
    if hasattr(preprocess, "resize_size"):
        return ImageProcessor(process, preprocess.resize_size[0], resample=preprocess.interpolation.value)
    return ImageProcessor(process)


def _timm_resizing(config: Mapping[str, Any]) -> dict[str, Any]:
    height, width = (math.floor(side / config["crop_pct"]) for side in config["input_size"][1:])
    resize = (width, height) if config.get("crop_mode") == "squash" else min(height, width)
    return {"resize": resize, "resample": config["interpolation"]}


def _of_transformers(folder: Path) -> ImageProcessor:
    import transformers

    try:
        own = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False, backend="pil")
    except (OSError, ValueError, KeyError, TypeError, ImportError) as error:
        reason = str(error).strip().split("\n")[0].replace(str(folder), "the model")
        raise InputError(f"the model's image processor doesn't load: {reason}") from None

    def process(picture: Pillow.Image) -> torch.Tensor:
        pixels = torch.as_tensor(own(picture, return_tensors="pt")["pixel_values"])
        return pixels.reshape(-1, *pixels.shape[-3:])[:1]

    if hasattr(own, "data_config"):
        return ImageProcessor(process, **_timm_resizing(own.data_config), own=own)
    resample = Pillow.Resampling(getattr(own, "resample", None) or 0).name.lower()
    found = ImageProcessor(process, resample=resample, crop_rounding="down", own=own)
    size = getattr(own, "size", None) or {}
    side, crop_share = size.get("shortest_edge"), getattr(own, "crop_pct", None)
    if side and crop_share and side < _UNCROPPED_FROM:
        found.resize = int(side / crop_share)
    elif size and getattr(own, "do_center_crop", False):
        found.resize = side or (size["width"], size["height"])
    else:
        found.stretches = True
    return found
