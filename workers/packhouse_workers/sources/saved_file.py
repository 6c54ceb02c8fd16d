"""`file:` sources: a torch.export archive or TorchScript. Loading either can run code from the file."""

import importlib
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.utils import _pytree as pytree

from packhouse_shared.archives import check_expansion
from packhouse_shared.config import BuildConfig
from packhouse_shared.config.model_files import model_file_kind
from packhouse_shared.documents import suggestion
from packhouse_shared.errors import InputError
from packhouse_workers.sources.arguments import Parameter, method_from_examples, parameters_of
from packhouse_workers.sources.model import SourceMethod, SourceModel

# The module that defines each library's operators.
_LIBRARIES = {
    "quantized_decomposed": "torch.ao.quantization.fx._decomposed",
    "torchao": "torchao.quantization",
    "torchvision": "torchvision",
    "transformers": "transformers.integrations.moe",
}


def load_saved_file(config: BuildConfig, path: Path) -> SourceModel:
    kind = model_file_kind(path)
    if kind == "mlpackage":
        from packhouse_workers.sources.coreml_package import load_package

        return load_package(path)
    check_expansion(path)
    return _load_export(path) if kind == "export" else _load_script(path, list(config.methods) or ["forward"])


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (MemoryError, InputError):
        raise
    except Exception as error:
        reason = str(error).strip().split("\n")[0]
        raise InputError(
            f"source.file: {path.name} is damaged, or torch {torch.__version__} can't load it: {reason}"
        ) from None


def _load_script(path: Path, names: list[str]) -> SourceModel:
    with _reading(path):
        module = torch.jit.load(path, map_location="cpu", _restore_shapes=True).eval()
    known = module._c._method_names()
    methods = []
    for name in names:
        if name not in known:
            raise InputError(f"methods.{name}: {path.name} has no such method; {suggestion(name, known)}")
        function = getattr(module, name)
        method = method_from_examples(name, function, parameters_of(function), (), {})
        methods.append(_with_traced_shapes(method, function))
    return SourceModel(module, methods, script=path)


def _with_traced_shapes(method: SourceMethod, function: Any) -> SourceMethod:
    """A traced module remembers the shapes and types that it was traced with."""
    traced = dict(zip(parameters_of(function), list(function.graph.inputs())[1:], strict=False))
    kinds = {parameter.name: value.type() for parameter, value in traced.items()}
    for spec in method.inputs:
        kind = kinds.get(spec.name)
        if isinstance(kind, torch.TensorType) and kind.sizes() is not None:
            spec.shape, spec.dtype = [*kind.sizes()], kind.dtype()  # type: ignore[misc]
    return method


def _load_export(path: Path) -> SourceModel:
    with _reading(path), path.open("rb") as file:
        _define_operators(path)
        program = torch.export.load(file)
        module = program.module(check_guards=False)
    args, kwargs = program.example_inputs or _blank_inputs(program)
    signature = program.module_call_graph[0].signature
    names = (signature and signature.forward_arg_names) or [f"input_{index}" for index in range(len(args))]
    method = method_from_examples("forward", module, [Parameter(name) for name in names], args, kwargs)
    return SourceModel(module, [method])


def _define_operators(path: Path) -> None:
    """torch can't load a graph whose operators it doesn't know, and doesn't say which."""
    with zipfile.ZipFile(path) as archive:
        graphs = [archive.read(name) for name in archive.namelist() if re.search(r"/models/\w+\.json$", name)]
    used = {each for graph in graphs for each in re.findall(r'"torch\.ops\.(\w+)\.(\w+)', graph.decode())}
    for namespace, name in sorted(used):
        if namespace in _LIBRARIES:
            importlib.import_module(_LIBRARIES[namespace])
        if not hasattr(getattr(torch.ops, namespace), name):
            raise InputError(
                f"source.file: {path.name} lacks the code of its custom operator {namespace}::{name}; "
                "use a `python` source that defines the operator and loads the file"
            )


def _blank_inputs(program: torch.export.ExportedProgram) -> Any:
    """Zeros in the recorded shapes, for an archive that was saved without its examples."""
    recorded = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
    leaves: list[Any] = []
    for spec in program.graph_signature.input_specs:
        if spec.kind != InputKind.USER_INPUT:
            continue
        if isinstance(spec.arg, ConstantArgument):
            leaves.append(spec.arg.value)
            continue
        value: Any = recorded[spec.arg.name]
        sizes = [size if isinstance(size, int) else size.node.hint or 2 for size in value.shape]
        leaves.append(torch.zeros(sizes, dtype=value.dtype))
    return pytree.tree_unflatten(leaves, program.call_spec.in_spec)
