"""Realistic samples for a model that is given none: the project's sentences, and libraries' photographs."""

from importlib import resources
from importlib.metadata import distribution
from pathlib import Path

from PIL import Image, ImageOps

from packhouse_shared.config.sample_files import Item, Kind
from packhouse_shared.errors import InputError

EXAMPLE_TEXTS = ("Maria Keller loved her first week in Lisbon.", "The café's Wi-Fi isn't working (again)!")

# Everyday scenes first. scikit-image's are CC0 or public domain; scikit-learn's two are CC BY 2.0.
_SCENES = {
    "scikit-image": ("chelsea.png", "coffee.png", "astronaut.png", "camera.png", "rocket.jpg"),
    "scikit-learn": ("china.jpg", "flower.jpg"),
}
_TEXTURES = ("coins.png", "brick.png", "grass.png", "clock_motion.png")
_FOLDERS = {"scikit-image": "skimage/data", "scikit-learn": "sklearn/datasets/images"}
# The part that each further view keeps, as shares of the picture, and whether it is mirrored.
_VIEWS = (((0.1, 0.0, 0.9, 0.85), True), ((0.0, 0.15, 0.7, 1.0), False), ((0.3, 0.1, 1.0, 0.9), True))


def stock_items(kind: Kind, scratch: Path) -> list[Item]:
    if kind == "text":
        lines = resources.files(__package__).joinpath("sentences.txt").read_text("utf-8").splitlines()
        return [Item("text", line, f"stock sentence {number}") for number, line in enumerate(lines, 1)]
    if kind != "image":
        raise InputError(f"samples: there are no stock {kind}s, so give some")
    scenes = [_photograph(library, name) for library, names in _SCENES.items() for name in names]
    files = scenes + [_view(file, number, scratch) for number in range(len(_VIEWS)) for file in scenes]
    files += [_photograph("scikit-image", name) for name in _TEXTURES]
    return [Item("image", file, f"stock picture {file.stem}") for file in files]


def example_picture(scratch: Path) -> Item:
    """Small enough to write into a test."""
    with Image.open(_photograph("scikit-image", "chelsea.png")) as picture:
        picture.convert("RGB").resize((97, 64), Image.Resampling.LANCZOS).save(scratch / "example.png")
    return Item("image", scratch / "example.png", "an example")


def _photograph(library: str, name: str) -> Path:
    return Path(str(distribution(library).locate_file(f"{_FOLDERS[library]}/{name}")))


def _view(file: Path, number: int, scratch: Path) -> Path:
    (shares, is_mirrored), path = _VIEWS[number], scratch / f"{file.stem}-{number + 1}.jpg"
    with Image.open(file) as picture:
        left, top, right, bottom = (int(a * b) for a, b in zip(shares, picture.size * 2, strict=True))
        view = picture.convert("RGB").crop((left, top, right, bottom))
    (ImageOps.mirror(view) if is_mirrored else view).save(path, quality=92)
    return path
