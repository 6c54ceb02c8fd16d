"""An Android library module: the models as assets, Java that finds them, and Kotlin that calls them."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from packhouse.release.layout.calls import CallableModel, Reader, callable_model
from packhouse.release.layout.entries import NOTICE, Entry, Tree, lowest_level, words_of
from packhouse.release.layout.named_engines import NAMED_RUNTIMES, NamedRuntime, named_engine
from packhouse.release.layout.rendering import Language

_ASSETS = "packhouse"
_COMPILE_SDK = 34
_ELEMENTS = {
    "float32": "Float",
    "float64": "Double",
    "int32": "Int",
    "int64": "Long",
    "int8": "Byte",
    "uint8": "UByte",
}


@dataclass(frozen=True)
class _Runtime:
    """ExecuTorch's API is PyTorch Mobile's under other names."""

    engine: str
    library: str
    package: str
    loader: str
    value: str
    double: str


_RUNTIMES = {
    "executorch": _Runtime(
        "ExecuTorchEngine",
        "org.pytorch:executorch-android:1.4.+",
        "org.pytorch.executorch",
        "Module",
        "EValue",
        "DOUBLE",
    ),
    "lite": _Runtime(
        "LiteEngine",
        "org.pytorch:pytorch_android_lite:2.1.0",
        "org.pytorch",
        "LiteModuleLoader",
        "IValue",
        "FLOAT64",
    ),
}


def literal(text: str) -> str:
    """Each UTF-16 unit that isn't plain goes by its number, which Kotlin never reads as syntax."""

    def numbered(mark: re.Match[str]) -> str:
        return "\\u" + mark[0].encode("utf-16-be", "surrogatepass").hex(" ", 2).replace(" ", "\\u")

    return '"' + re.sub(r"[^A-Za-z0-9 ._+:/#\[\]-]", numbered, text) + '"'


_KOTLIN = Language("kotlin", literal)


def models_folder(app: str) -> str:
    return f"src/main/assets/{_ASSETS}"


def _constant(entry: Entry) -> str:
    model, package = entry.model, entry.package
    values = (
        model.name,
        model.version,
        package.format,
        package.sha256,
        f"{_ASSETS}/{entry.folder}",
        package.file_name,
    )
    # Java reads JSON's escapes alike, and JSON never writes a quote, a backslash or a line end by its number.
    return f"    {entry.folder.upper()}({', '.join(map(json.dumps, values))})"


def _kotlin(app: str, models: Sequence[CallableModel], runtimes: Sequence[_Runtime]) -> dict[str, str]:
    """By source set and name."""
    shared = sorted({stem for model in models for stem in model.needs})
    sources = {f"main/{stem}": _KOTLIN.source(f"{stem}.kt") for stem in shared}
    sources |= {f"main/{each.engine}": _KOTLIN.render("Engine.kt", runtime=each) for each in runtimes}
    for model in models:
        runtime: _Runtime | NamedRuntime | None = _RUNTIMES.get(model.entry.package.format)
        if model.entry.package.format in NAMED_RUNTIMES:
            runtime, named = named_engine(model, _KOTLIN)
            sources |= named
        template = "LanguageModel.kt" if model.is_language_model else "Model.kt"
        sources[f"main/{model.name}"] = _KOTLIN.render(template, model=model, runtime=runtime)
        if model.has_test:
            folder = f"{models_folder(app)}/{model.entry.folder}"
            sources[f"test/{model.name}Test"] = _KOTLIN.render("Test.kt", model=model, folder=folder)
            sources["test/Example"] = _KOTLIN.source("Example.kt")
    return sources


def files(app: str, min_os: str | None, entries: Sequence[Entry], read: Reader) -> Tree:
    namespace = f"packhouse.{''.join(words_of(app, 'app'))}_models"
    folder, min_sdk = namespace.replace(".", "/"), lowest_level("android", min_os, entries)
    formats = {entry.package.format for entry in entries}
    runtimes = [each for name, each in _RUNTIMES.items() if name in formats]
    named = [each for name, each in NAMED_RUNTIMES.items() if name in formats]
    sources = {
        "build.gradle.kts": _KOTLIN.render(
            "build.gradle.kts",
            namespace=namespace,
            min_sdk=min_sdk,
            compile_sdk=max(min_sdk, _COMPILE_SDK),
            libraries=[each.library for each in runtimes] + [each.library for each in named],
        ),
        f"src/main/java/{folder}/BundledModel.java": _KOTLIN.render(
            "BundledModel.java", namespace=namespace, constants=",\n".join(map(_constant, entries))
        ),
    }
    models = [callable_model(entry, _ELEMENTS, read) for entry in entries]
    for path, text in _kotlin(app, models, runtimes).items():
        source_set, name = path.split("/")
        sources[f"src/{source_set}/java/{folder}/{name}.kt"] = f"package {namespace}\n\n{text}"
    tree: Tree = {path: f"// {NOTICE}\n{text}" for path, text in sources.items()}
    return tree | {"src/main/AndroidManifest.xml": '<?xml version="1.0" encoding="utf-8"?>\n<manifest />\n'}
