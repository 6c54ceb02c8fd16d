"""Finds the program in whatever holds it, by content and not by the file's name."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from packhouse_shared import archives
from packhouse_shared.errors import InputError, RefusedError
from packhouse_shared.readers.flatbuffer import DamagedError
from packhouse_shared.readers.mil.features import ModelDescription, decode_description, make_function
from packhouse_shared.readers.mil.model import Model
from packhouse_shared.readers.mil.program import Program
from packhouse_shared.readers.mil.proto import decode_program
from packhouse_shared.readers.mil.text import parse_text
from packhouse_shared.readers.mil.weights import Weights
from packhouse_shared.readers.mil.wire import Message
from packhouse_shared.text import decode

MAX_TEXT_BYTES = 32_000_000
_MAX_SPECIFICATION_BYTES = 2**31  # protobuf's own limit
_MAX_PROGRAM_BYTES = 64_000_000
_MAX_DESCRIPTION_BYTES = 16_000_000
_DESCRIPTION_STARTS_WITHIN = 256
_MARKERS = ("Manifest.json", "model.mil", "coremldata.bin")
_ML_PROGRAM = 502


@dataclass
class Located:
    """The file that defines a model."""

    file: Path
    container: str
    shown: str
    keep_alive: object = None

    def read(self, limit: int, file: Path | None = None) -> bytes:
        return _read(file or self.file, limit, self.place(file))

    def place(self, file: Path | None = None) -> str:
        name = (file or self.file).name
        return self.shown if Path(self.shown).name == name else f"{self.shown}/{name}"

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except DamagedError as error:
            raise InputError(f"{self.place()}: damaged Core ML model: {error}") from None


@dataclass
class OlderModel:
    """A neural network, tree ensemble, pipeline or other kind that holds no ML Program of its own."""

    located: Located
    specification: Message | None
    description: ModelDescription | None


def read_model(path: Path | str) -> Model:
    model = read_any_model(Path(path))
    if isinstance(model, OlderModel):
        raise RefusedError(
            f"{path} is a Core ML model of another kind than ML Program, so it can be inspected but not run; "
            'convert it with convert_to="mlprogram"'
        )
    return model


def read_any_model(path: Path) -> Model | OlderModel:
    located = _locate(path)
    with located.blamed():
        if located.container in ("mlpackage", "mlmodel"):
            return _from_specification(located)
        description = _compiled_description(located) if located.container == "mlmodelc" else None
        if located.file.name == "coremldata.bin":
            return OlderModel(located, None, description)
        text = decode(located.read(MAX_TEXT_BYTES), located.place())
        return _model(located, parse_text(text, located.place()), description or ModelDescription())


def _read(file: Path, limit: int, place: str) -> bytes:
    if not file.is_file():
        raise InputError(f"{place}: {'not a regular file' if file.exists() else 'no such file or directory'}")
    if file.stat().st_size > limit:
        raise InputError(f"{place}: larger than the limit of {limit:,} bytes")
    data = file.read_bytes()
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{place} is a Git LFS pointer, not the model; run `git lfs pull`")
    if not data:
        raise InputError(f"{place}: the file is empty")
    return data


def _locate(path: Path) -> Located:
    if path.is_dir():
        return _in_folder(path, str(path))
    if not path.is_file():
        raise InputError(f"{path}: {'not a regular file' if path.exists() else 'no such file or directory'}")
    with path.open("rb") as file:
        start = file.read(512)
    if start.startswith(b"PK"):
        unpacked = tempfile.TemporaryDirectory(prefix="packhouse-")
        archives.extract(path, Path(unpacked.name))
        located = _in_folder(_model_folder(Path(unpacked.name), path), str(path))
        located.keep_alive = unpacked
        return located
    # A specification starts with its version, which is field 1.
    if start.startswith(b"\x08"):
        return Located(path, "mlmodel", str(path))
    if b"\0\0\0" in start and b"progr" not in start.replace(b"\0", b""):
        raise InputError(f"{path} is not a model of a known kind: Core ML, MIL text, .pte or .ptl")
    return Located(path, "mil", str(path))


def _model_folder(root: Path, archive: Path) -> Path:
    folders = {file.parent for name in _MARKERS for file in root.rglob(name) if "__MACOSX" not in file.parts}
    outermost = sorted(folder for folder in folders if not folders.intersection(folder.parents))
    if len(outermost) > 1:
        names = ", ".join(str(folder.relative_to(root)) for folder in outermost[:10])
        raise InputError(f"{archive} holds several models ({names}); unzip it and name one")
    return outermost[0] if outermost else root


def _in_folder(folder: Path, shown: str) -> Located:
    if (folder / "Manifest.json").is_file() and not (folder / "model.mil").exists():
        return Located(_specification_in(folder, shown), "mlpackage", shown)
    for name in ("model.mil", "coremldata.bin"):
        if (folder / name).is_file():
            compiled = (folder / "coremldata.bin").exists() or folder.suffix == ".mlmodelc"
            return Located(folder / name, "mlmodelc" if compiled else "mil", shown)
    raise InputError(f"{shown} holds no Core ML model: it has neither a Manifest.json nor a model.mil")


def _specification_in(package: Path, shown: str) -> Path:
    place = f"{shown}/Manifest.json"
    text = decode(_read(package / "Manifest.json", _MAX_DESCRIPTION_BYTES, place), place)
    try:
        manifest = json.loads(text)
        relative = PurePosixPath(manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"])
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{place} is damaged: it doesn't say which file is the model") from None
    if relative.is_absolute() or ".." in relative.parts or len(str(relative)) > 200:
        raise InputError(f"{place} names a model outside the package")
    return package / "Data" / relative


def _from_specification(located: Located) -> Model | OlderModel:
    specification = Message(memoryview(located.read(_MAX_SPECIFICATION_BYTES)))
    description = decode_description(specification.message(2))
    if _ML_PROGRAM not in specification:
        if not any(field >= 200 for field in specification.fields):
            raise DamagedError("it has no program or network; it may be cut short")
        return OlderModel(located, specification, description)
    if len(specification.raw(_ML_PROGRAM)) > _MAX_PROGRAM_BYTES:
        raise InputError(f"{located.place()}: its program is over the limit of {_MAX_PROGRAM_BYTES:,} bytes")
    model = _model(located, decode_program(specification.message(_ML_PROGRAM)), description)
    model.specification_version = specification.integer(1)
    return model


def _compiled_description(located: Located) -> ModelDescription | None:
    """The compiler keeps the description in coremldata.bin after its length, behind an unpublished header."""
    file = located.file.with_name("coremldata.bin")
    if not file.is_file() or not 0 < file.stat().st_size <= _MAX_DESCRIPTION_BYTES:
        return None
    data = memoryview(file.read_bytes())
    for start in range(8, min(len(data), _DESCRIPTION_STARTS_WITHIN)):
        size = int.from_bytes(data[start - 8 : start], "little")
        if 0 < size <= len(data) - start:
            try:
                description = decode_description(Message(data[start : start + size]))
            except DamagedError:
                continue
            if all(signature.outputs for signature in description.signatures.values()):
                return description
    return None


def _model(located: Located, program: Program, description: ModelDescription) -> Model:
    default = description.default_function or ("main" if "main" in program.functions else "")
    default = default or next(iter(program.functions))
    if default not in program.functions:
        raise DamagedError(f"its default function {default!r} is not in its program")
    signatures = {name or default: signature for name, signature in description.signatures.items()}
    return Model(
        name=located.shown,
        container=located.container,
        functions={
            name: make_function(name, definition, signatures.get(name))
            for name, definition in program.functions.items()
        },
        default_function=default,
        weights=Weights(located.file.parent, located.shown),
        metadata=description.metadata,
        about=description.about,
        build_info=program.build_info,
        keep_alive=located.keep_alive,
    )
