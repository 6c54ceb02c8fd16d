"""`python: file.py:function`: a function that returns a module, or a module and example inputs."""

import importlib.util
import sys
import traceback
from collections.abc import Mapping
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
import torch

from packhouse_shared.config import BuildConfig
from packhouse_shared.config.files import import_folders, locate
from packhouse_shared.config.left_behind import LeftBehind
from packhouse_shared.documents import suggestion
from packhouse_shared.errors import InputError
from packhouse_workers.sources.arguments import method_from_examples, parameters_of
from packhouse_workers.sources.evaluation import as_shipped
from packhouse_workers.sources.model import SourceMethod, SourceModel


def load_python(config: BuildConfig, root: Path) -> SourceModel:
    script = locate(root, config.source.python_file)
    sent = LeftBehind.read(root) or LeftBehind()
    result = _call(script, config.source.python_function, root / sent.folder)
    module, examples = result if isinstance(result, tuple | list) and len(result) == 2 else (result, None)
    if not isinstance(module, torch.nn.Module):
        raise InputError(
            f"source.python: {config.source.python_function}() returned {type(result).__name__}; "
            "it must return a torch.nn.Module, or (module, example_inputs)"
        )
    module = as_shipped(module)
    by_method: Any = examples if _is_by_method(module, examples) else {"forward": examples}
    names = list(config.methods or by_method)
    return SourceModel(module, [_method(module, name, by_method.get(name)) for name in names])


def _call(script: Path, function: str, root: Path) -> Any:
    sys.path[:0] = map(str, import_folders(script, root))
    # Under its own name where that is free, so that pickled classes and sibling modules find it.
    name = script.stem if script.stem not in sys.modules else "packhouse_source"
    spec = importlib.util.spec_from_file_location(name, script)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        with chdir(root):
            spec.loader.exec_module(module)
            return getattr(module, function)()
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(script)
        ]
        place = f"{script.name}:{frames[-1].lineno}" if frames else script.name
        raise InputError(f"source.python: {place}: {type(error).__name__}: {error}") from None


def _is_by_method(module: torch.nn.Module, examples: Any) -> bool:
    """Tells {"encode": (x,)} from the keyword arguments of `forward`."""
    return (
        isinstance(examples, Mapping)
        and bool(examples)
        and all(
            callable(getattr(module, name, None)) and isinstance(value, tuple | list | Mapping)
            for name, value in examples.items()
        )
    )


def _method(module: torch.nn.Module, name: str, examples: Any) -> SourceMethod:
    function = module if name == "forward" else getattr(module, name, None)
    if not callable(function):
        own = [each for each in vars(type(module)) if not each.startswith("_")]
        known = [*own, *dict(module.named_children())]
        raise InputError(
            f"methods.{name}: {type(module).__name__} has no such method; {suggestion(name, known)}"
        )
    parameters = parameters_of(function.forward if isinstance(function, torch.nn.Module) else function)
    if examples is None:
        return method_from_examples(name, function, parameters, (), {})
    if isinstance(examples, Mapping):
        if parameters and parameters[0].required and parameters[0].name not in examples:
            return method_from_examples(name, function, parameters, [dict(examples)], {})
        return method_from_examples(
            name, function, parameters, (), {k: _tensor(v) for k, v in examples.items()}
        )
    args = examples if isinstance(examples, tuple | list) else [examples]
    return method_from_examples(name, function, parameters, [_tensor(each) for each in args], {})


def _tensor(value: Any) -> Any:
    return torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value
