"""Brings a picture to a package's size, as an app must."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from packhouse_shared.errors import InputError
from packhouse_shared.task_file import ImageSettings


def prepared_pixels(picture: Image.Image, settings: ImageSettings) -> NDArray[np.uint8]:
    """Height by width by channels."""
    size = settings.stretch_to or picture.size
    if side := settings.shortest_side:
        size = (side * size[0] // min(size), side * size[1] // min(size))
    if size[0] * size[1] > (Image.MAX_IMAGE_PIXELS or np.inf):
        raise InputError(f"a picture of {picture.width} by {picture.height} pixels is too narrow to resize")
    # Width first, as in an app. Left to itself, Pillow picks an order by its version, and rounds in between.
    for step in ((size[0], picture.height), size):
        picture = picture.resize(step, Image.Resampling[settings.resample.upper()])
    halve = round if settings.crop_rounding == "even" else int
    left, top = halve((size[0] - settings.width) / 2), halve((size[1] - settings.height) / 2)
    picture = picture.crop((left, top, left + settings.width, top + settings.height))
    pixels = np.atleast_3d(np.array(picture.convert("L") if settings.color == "grayscale" else picture))
    return pixels[..., ::-1].copy() if settings.color == "bgr" else pixels
