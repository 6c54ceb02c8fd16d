"""A Swift package: the models as resources, and a class that calls each."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from packhouse.release.layout.calls import CallableModel, Reader, callable_model
from packhouse.release.layout.entries import NOTICE, Entry, Tree, lowest_level, words_of
from packhouse.release.layout.rendering import Language

_ELEMENTS = {
    "float32": "Float",
    "float64": "Double",
    "int64": "Int64",
    "int32": "Int32",
    "int16": "Int16",
    "int8": "Int8",
    "uint8": "UInt8",
    "bool": "Bool",
}
# Core ML converts what it is given to half precision itself.
_CORE_ML_ELEMENTS = {"float32": "Float", "float16": "Float", "float64": "Double", "int32": "Int32"}


class _Engine(NamedTuple):
    """The stem of its template, and the types that the runtime's Swift has tensors of."""

    stem: str
    elements: Mapping[str, str]
    is_named: bool = True
    # Otherwise the app links the runtime, and the file lies beside the package.
    is_in_system: bool = False


def _only(*types: str) -> dict[str, str]:
    return {each: _ELEMENTS[each] for each in ("float32", "int32", "uint8", *types)}


_ENGINES = {
    "executorch": _Engine("ExecuTorch", _ELEMENTS, is_named=False),
    "litert": _Engine("LiteRT", _only("bool")),
    "onnx": _Engine("Onnx", _only("int64", "int8")),
    "coreai": _Engine("CoreAI", _only("int8", "bool"), is_in_system=True),
}
_TYPES = {"coreml": _CORE_ML_ELEMENTS} | {name: each.elements for name, each in _ENGINES.items()}


def literal(text: str) -> str:
    return '"' + re.sub(r"[^A-Za-z0-9 ._+-]", lambda mark: f"\\u{{{ord(mark[0]):x}}}", text) + '"'


_SWIFT = Language("swift", literal)


def _module(app: str) -> str:
    return "".join(word.capitalize() for word in words_of(app, "app")) + "Models"


def models_folder(app: str) -> str:
    return f"Sources/{_module(app)}/Models"


def _sources(models: Sequence[CallableModel]) -> dict[str, str]:
    shared = {stem for model in models for stem in model.needs}
    sources = {stem: _SWIFT.source(f"{stem}.swift") for stem in sorted(shared)}
    sources["BundledModel"] = _SWIFT.render("BundledModel.swift", entries=[model.entry for model in models])
    if any(model.entry.package.format == "coreml" for model in models):
        sources["BundledModel+CoreML"] = _SWIFT.source("CoreML.swift")
    own = (model for model in models if not model.is_language_model)
    return sources | {model.name: _SWIFT.render("Model.swift", model=model) for model in own}


def _tests(models: Sequence[CallableModel]) -> dict[str, str]:
    tests = {f"{each.name}Tests": _SWIFT.render("Test.swift", model=each) for each in models if each.has_test}
    return tests and tests | {"Example": _SWIFT.source("Example.swift")}


def _engines(module: str, models: Sequence[CallableModel]) -> dict[str, str]:
    sources, inside = {}, f"Sources/{module}/"
    for name, engine in _ENGINES.items():
        if own := [model for model in models if model.entry.package.format == name]:
            path = f"{inside if engine.is_in_system else ''}{engine.stem}Models.swift"
            sources[path] = _SWIFT.render(
                f"{engine.stem}.swift", module=module, models=own, elements=engine.elements
            )
            if engine.is_named:
                sources[f"{inside}NamedEngine.swift"] = _SWIFT.source("NamedEngine.swift")
    return sources


def files(app: str, min_os: str | None, entries: Sequence[Entry], read: Reader) -> Tree:
    module = _module(app)
    models = [callable_model(each, _TYPES.get(each.package.format, _ELEMENTS), read) for each in entries]
    sources = {f"Sources/{module}/{name}.swift": text for name, text in _sources(models).items()}
    tests = _tests(models)
    sources |= {
        f"Tests/{module}Tests/{name}.swift": f"@testable import {module}\n{text}"
        for name, text in tests.items()
    }
    # These import what the app links, so they lie beside the package.
    for model in models:
        if model.is_language_model:
            sources[f"{model.name}.swift"] = _SWIFT.render("LanguageModel.swift", module=module, model=model)
    sources |= _engines(module, [model for model in models if not model.is_language_model])
    ios = lowest_level("ios", min_os, entries)
    # The macOS of the same year, which has the same Core ML. Before 11 they were 10.x.
    macos = ios if ios >= 26 else max(ios - 3, 11)
    manifest = _SWIFT.render("Package.swift", module=module, ios=ios, macos=macos, has_tests=bool(tests))
    tree: Tree = {path: f"// {NOTICE}\n{text}" for path, text in sources.items()}
    return tree | {"Package.swift": f"// swift-tools-version:5.7\n// {NOTICE}\n{manifest}"}
