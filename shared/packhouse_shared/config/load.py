"""Loads a config, and finds every mistake that shows without loading the model."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from packhouse_shared.config.build import BuildConfig
from packhouse_shared.config.chat_files import is_chat_file, read_chats
from packhouse_shared.config.files import LoadedConfig, locate, named_paths
from packhouse_shared.config.inputs import Input
from packhouse_shared.config.model_files import MODEL_SUFFIXES, check_model_folder, model_file_kind
from packhouse_shared.config.sample_files import list_items, needs_preprocessing
from packhouse_shared.config.samples import array_shapes, common_count, divide
from packhouse_shared.config.schema import validate
from packhouse_shared.documents import Document, Location, load_document, suggestion
from packhouse_shared.errors import InputError
from packhouse_shared.text import read_text


def load_config(path: Path) -> LoadedConfig:
    if path.suffix.partition(":")[0] in (".py", *MODEL_SUFFIXES):
        raise InputError(f"{path} is a model, not its config; `packhouse init` writes one")
    document = load_document(path)
    loaded = LoadedConfig(validate(document, BuildConfig), locate(path.parent, "."), document)
    check_files(loaded)
    return loaded


@contextmanager
def placed(document: Document, location: Location) -> Iterator[None]:
    """Gives an InputError from inside the place of the key that led to it."""
    try:
        yield
    except InputError as error:
        raise document.error(location, error.message) from None


def check_files(loaded: LoadedConfig) -> None:
    config, root, document = loaded.config, loaded.root, loaded.document
    for location, typed in named_paths(config, lambda path: locate(root, path).is_dir()):
        path = locate(root, typed)
        with placed(document, location):
            if not path.exists():
                raise InputError(f"no such file or folder: {typed} (paths are relative to the config)")
            if location == ("source", "file"):
                model_file_kind(path)
            elif location == ("source", "huggingface"):
                check_model_folder(path)
            elif location == ("source", "python"):
                _check_script(path, config.source.python_function)
            elif location == ("labels",):
                read_labels(path)
        if location == ("source", "file") and path.is_dir():
            _check_compress_only(config, document)
        elif location[-1] == "samples" and is_chat_file(path):
            if not config.task or config.task.name != "text-generation":
                raise document.error(location, "a .jsonl file of chats is for `task: text-generation`")
            with placed(document, location):
                read_chats(path)
        elif location[-1] == "samples" and needs_preprocessing(path):
            with placed(document, location):
                list_items(path)
        elif location[-1] == "samples":
            method = config.methods[str(location[1])] if len(location) > 1 else config
            _check_samples(path, method.inputs, document, location[:-1])


def _check_compress_only(config: BuildConfig, document: Document) -> None:
    reason = "an .mlpackage can only have its weights compressed"
    for index, target in enumerate(config.targets):
        if target.format != "coreml":
            raise document.error(("targets", index), f"{reason}, not become {target.format}")
        if (
            target.correct_bias
            or target.correct_rounding
            or any(scheme.activations for scheme in target.schemes)
        ):
            raise document.error(
                ("targets", index),
                f"{reason}; correct_rounding, int8-static and correct_bias need the PyTorch model",
            )
        if "precision" in target.model_dump(exclude_defaults=True):
            raise document.error(("targets", index, "precision"), f"{reason}, and keeps its precision")
    for method in (config, *config.methods.values()):
        if method.outputs or any(each.image for each in method.inputs.values()):
            raise document.error(("source", "file"), f"{reason}; `outputs` and `image` can't change it")


def read_labels(path: Path) -> list[str]:
    labels = [line.strip() for line in read_text(path).split("\n") if line.strip()]
    if not labels:
        raise InputError(f"{path.name} holds no labels")
    return labels


def _check_script(path: Path, function: str) -> None:
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError as error:
        raise InputError(f"{path.name}:{error.lineno or 1}: {error.msg}") from None
    except (ValueError, OSError) as error:
        raise InputError(f"{path.name} is not Python source: {error}") from None
    nodes = list(ast.walk(tree))
    defined = [node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    imported = {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    assigned = {node.id for node in nodes if isinstance(node, ast.Name)}
    if function not in {*defined, *imported, *assigned} and "*" not in imported:
        hint = f"; {suggestion(function, defined)}" if defined else ""
        raise InputError(f"{path.name} defines no {function!r}{hint}")


def _check_samples(path: Path, inputs: dict[str, Input], document: Document, section: Location) -> None:
    with placed(document, (*section, "samples")):
        shapes = array_shapes(path)
    counts: dict[str, int] = {}
    for name, spec in inputs.items():
        # Arrays given in order can be matched early only when there is no choice.
        only = shapes.get("arr_0") if len(shapes) == len(inputs) == 1 else None
        found = shapes.get(name, only)
        if found is not None and spec.shape is not None:
            with placed(document, (*section, "inputs", name, "shape")):
                counts[name] = divide(name, found, spec.shape)[1]
    if counts:
        with placed(document, (*section, "samples")):
            common_count(counts)
