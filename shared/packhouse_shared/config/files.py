"""Which files a config names, and how they travel to a server."""

import ast
import hashlib
import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packhouse_shared.config.build import BuildConfig
from packhouse_shared.config.inputs import GENERATED
from packhouse_shared.config.left_behind import LISTING, LeftBehind, is_plain_path
from packhouse_shared.config.schema import validate
from packhouse_shared.documents import Document, Location
from packhouse_shared.errors import InputError
from packhouse_shared.hashing import hash_file

_HUB_ID = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)
# Weights in other frameworks' formats, and pickles, which are never loaded.
_UNUSED_IN_MODEL_FOLDERS = (
    ".bin",
    ".h5",
    ".msgpack",
    ".onnx",
    ".ot",
    ".pt",
    ".pth",
    ".ckpt",
    ".tflite",
    ".gguf",
)


def is_hub_id(text: str) -> bool:
    return bool(_HUB_ID.fullmatch(text)) and ".." not in text


def named_paths(config: BuildConfig, is_folder: Callable[[str], bool]) -> Iterator[tuple[Location, str]]:
    """Every local path in the config, with its key. A folder wins over a hub id of the same name."""
    source = config.source
    if source.huggingface and (not is_hub_id(source.huggingface) or is_folder(source.huggingface)):
        yield ("source", "huggingface"), source.huggingface
    if source.file:
        yield ("source", "file"), source.file
    if source.python:
        yield ("source", "python"), source.python_file
    for index, path in enumerate(source.files):
        yield ("source", "files", index), path
    if config.samples_path:
        yield ("samples",), config.samples_path
    for name, method in config.methods.items():
        if method.samples_path:
            yield ("methods", name, "samples"), method.samples_path
    if config.task and config.task.tokenizer:
        yield ("task", "tokenizer"), config.task.tokenizer
    if isinstance(config.labels, str):
        yield ("labels",), config.labels


def locate(root: Path, path: str) -> Path:
    return Path(os.path.abspath(root / os.path.expanduser(path)))


def files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = (file for file in sorted(path.rglob("*")) if file.is_file())
    return [
        f
        for f in files
        if not any(part.startswith((".", "__pycache__")) for part in f.relative_to(path).parts)
    ]


def model_folder_files(folder: Path) -> list[Path]:
    return [file for file in files_under(folder) if file.suffix not in _UNUSED_IN_MODEL_FOLDERS]


def import_folders(script: Path, root: Path) -> list[Path]:
    """Where a script's own modules are: beside it, its package or the config, or in `src` there."""
    outside = next(folder for folder in script.parents if not (folder / "__init__.py").is_file())
    folders = [script.parent, root, outside, script.parent / "src", root / "src"]
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]


def python_files(script: Path, root: Path) -> list[Path]:
    """The script, and the modules of its own that it imports, directly or not."""
    found = [script]
    for file in found:
        for module in _imported_files(file, import_folders(script, root)):
            if module not in found:
                found.append(module)
    return found


def _imported_files(file: Path, search: list[Path]) -> Iterator[Path]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return  # Loading the model reports it, with its line.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names, bases = [alias.name for alias in node.names], search
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or ''}.{alias.name}".strip(".") for alias in node.names]
            bases = list(file.parents)[node.level - 1 : node.level] if node.level else search
        else:
            continue
        for base in bases:
            for name in names:
                folder = base
                for part in name.split("."):
                    candidates = (folder / f"{part}.py", folder / part / "__init__.py")
                    yield from (candidate for candidate in candidates if candidate.is_file())
                    folder /= part


def source_files(config: BuildConfig, root: Path) -> list[Path]:
    """The local files that make up the model."""
    files: list[Path] = []
    for location, typed in named_paths(config, lambda path: locate(root, path).is_dir()):
        path = locate(root, typed)
        if location == ("source", "huggingface"):
            files += model_folder_files(path)
        elif location == ("source", "python"):
            files += python_files(path, locate(root, "."))
        elif location[0] == "source":
            files += files_under(path)
    return list(dict.fromkeys(files))


@dataclass(frozen=True)
class LoadedConfig:
    config: BuildConfig
    root: Path
    document: Document

    @contextmanager
    def placing_errors(self) -> Iterator[None]:
        """A stage knows only the key that is wrong; the document knows its line."""
        try:
            yield
        except InputError as error:
            match = re.match(r"((\w+)[\w.]*): (.*)", error.message, re.DOTALL)
            if not match or match[2] not in BuildConfig.model_fields:
                raise
            place = self.document.place(tuple(match[1].split(".")))
            raise InputError(f"{place}: {match[3]}", error.causes) from None


@dataclass(frozen=True)
class Bundle:
    config: dict[str, Any]
    files: dict[str, Path]
    # Files that exist only to be sent, by name.
    made: dict[str, bytes] = field(default_factory=dict)

    def hashes(self) -> dict[str, str]:
        made = {name: hashlib.sha256(content).hexdigest() for name, content in self.made.items()}
        return {name: hash_file(file) for name, file in self.files.items()} | made


def bundle(loaded: LoadedConfig) -> Bundle:
    """The config with its files named relative to the deepest folder that holds them all."""
    config, root = loaded.config, loaded.root
    named = {key: locate(root, path) for key, path in named_paths(config, lambda p: locate(root, p).is_dir())}
    files = source_files(config, root) + [
        file for key, path in named.items() if key[0] != "source" for file in files_under(path)
    ]
    data = config.to_json()
    if not files:
        return Bundle(data, {})
    base = Path(os.path.commonpath([root, *(path.parent for path in (*files, *named.values()))]))
    for location, path in named.items():
        holder = data
        for key in location[:-1]:
            holder = holder[key]  # type: ignore[index]
        function = f":{config.source.python_function}" if location == ("source", "python") else ""
        name = path.relative_to(base).as_posix() + function
        holder[location[-1]] = f"./{name}" if name.lower() == GENERATED else name  # type: ignore[index]
    sent = Bundle(data, {file.relative_to(base).as_posix(): file for file in files})
    if script := named.get(("source", "python")):
        sent.made[LISTING] = (
            LeftBehind.find(base, root, [script.parent], set(files)).model_dump_json().encode()
        )
    return sent


def parse_submitted(data: Any, files: Collection[str]) -> BuildConfig:
    """A config from a client. It may name only the files that came with it."""
    document = Document("config", data)
    config = validate(document, BuildConfig)
    folders: set[str] = set()
    for name in files:
        if not is_plain_path(name):
            raise InputError(f"files: {name!r} is not a plain relative path")
        folders.update(name[: match.start()] for match in re.finditer("/", name))
    if clashes := folders.intersection(files):
        raise InputError(f"files: {min(clashes)!r} is both a file and a folder")
    for location, path in named_paths(config, folders.__contains__):
        name = posixpath.normpath(path)
        if ".." in path.split("/") or (name not in files and name not in folders):
            raise document.error(location, f"{path!r} is not among the uploaded files")
    return config
