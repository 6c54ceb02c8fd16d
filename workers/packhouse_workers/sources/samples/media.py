"""Decodes image and WAV files."""

import math
import struct
import warnings

import numpy as np
import torch
from PIL import Image, ImageOps

from packhouse_shared.config.sample_files import Item
from packhouse_shared.errors import InputError

_RATES = range(1000, 384_001)


def read_image(item: Item) -> Image.Image:
    """RGB, and upright as a viewer shows it."""
    try:
        with (
            warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
            Image.open(item.content) as file,
        ):
            image = ImageOps.exif_transpose(file)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise InputError(
            f"{item.place} has more than the limit of {Image.MAX_IMAGE_PIXELS:,} pixels"
        ) from None
    except (OSError, ValueError, SyntaxError):
        raise InputError(f"{item.place} is damaged, or is not an image") from None
    if image.mode.startswith("I;16"):  # Converting would clip these, not scale them.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGB")


def read_sound(item: Item, wanted_rate: int | None = None) -> tuple[torch.Tensor, int]:
    """One channel, from -1 to 1, and its rate."""
    from scipy.io import wavfile

    try:
        with warnings.catch_warnings(action="ignore"):
            rate, data = wavfile.read(item.content)
    except (OSError, ValueError, EOFError, ZeroDivisionError, UnboundLocalError, struct.error) as error:
        raise InputError(f"{item.place} is damaged, or is not a WAV file of PCM or floats: {error}") from None
    if not data.size or rate not in _RATES:
        raise InputError(f"{item.place} holds {len(data):,} samples at {rate:,} Hz, which is no sound")
    wave = data.astype(np.float64).reshape(len(data), -1).mean(1)
    if data.dtype.kind != "f":
        wave = wave / 2 ** (8 * data.itemsize - 1) - (data.dtype.kind == "u")
    if wanted_rate and wanted_rate != rate:
        from scipy.signal import resample_poly

        common = math.gcd(wanted_rate, rate)
        wave, rate = resample_poly(wave, wanted_rate // common, rate // common), wanted_rate
    return torch.from_numpy(wave).float(), rate
