"""Reads the needs of any file: a package, a build's manifest or an operator list. Nothing in it is run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from packhouse_shared.errors import InputError
from packhouse_shared.formats import FORMATS, OPERATOR_LIST, SUFFIXES, FormatName, named
from packhouse_shared.operators.lists import OperatorList
from packhouse_shared.operators.needs import TRACE_KEY, Needs, Trace
from packhouse_shared.readers.sniffing import package_format, sniff

# Readers are imported as they are wanted: for one file, start-up is most of the time.

SELECTED = OPERATOR_LIST

# Core ML's specification versions, which ExecuTorch's backend records.
_COREML_TARGETS = {b"6": "ios15", b"7": "ios16", b"8": "ios17", b"9": "ios18", b"10": "ios26"}


def read_needs(path: Path, on_left_out: Callable[[str], None] | None = None) -> list[Needs]:
    """One entry for each package, each model of a model config, and each runtime that a list serves."""
    if path.is_dir() and path.suffix.lower() not in SUFFIXES and (files := _described_by(path)):
        return [needs for file in files for needs in read_needs(file, on_left_out)]
    if path.is_dir() or sniff(path):
        return [read_package(path)]
    from packhouse_shared.operators.reading import MAX_LIST_BYTES, parse_lists
    from packhouse_shared.text import read_text

    text = read_text(path, MAX_LIST_BYTES)
    if "program(1." in text and "func " in text:
        return [coreml_needs(path)]
    if text.startswith("{") and '"schema_version"' in text and '"packages"' in text:
        from packhouse_shared.operators.manifests import read_manifest_needs

        return read_manifest_needs(path, text, on_left_out)
    parsed = parse_lists(text, str(path))
    if isinstance(parsed, list):
        return parsed
    others = replace(parsed, kernels={})
    parts = _by_runtime(others) if others.operators or not parsed.kernels else []
    found = [Needs(runtime, path.stem, part.roots, asset=path.name, listed=part) for runtime, part in parts]
    for runtime, kernels in parsed.kernels.items():
        part, keys = (
            OperatorList(kernels={runtime: kernels}),
            {name: sorted(each) for name, each in kernels.items()},
        )
        found.append(
            Needs(
                FORMATS[runtime].name, path.stem, part.roots, asset=path.name, kernel_keys=keys, listed=part
            )
        )
    return found


def _described_by(folder: Path) -> list[Path]:
    """A build's manifest, or else the lists that lie beside a package or that a merge wrote."""
    if (folder / "manifest.json").is_file():
        return [folder / "manifest.json"]
    names = [SELECTED]
    for row in FORMATS.values():
        if row.lists_kernels:
            names += [str(row.operator_list), f"{row.name}/{row.operator_list}"]
    return [folder / name for name in names if (folder / name).is_file()]


def read_package(path: Path) -> Needs:
    needs: Needs = named(package_format(path).needs)(path)
    return needs


def with_hash(needs: Needs, path: Path) -> Needs:
    if needs.listed or needs.md5 or needs.asset != path.name or not path.is_file():
        return needs
    import hashlib

    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
    return replace(needs, md5=digest.hexdigest())


def _by_runtime(listed: OperatorList) -> list[tuple[FormatName, OperatorList]]:
    """A list doesn't say whom it is for. ExecuTorch's operators have kernel keys, or at least an `out`."""
    keys = listed.et_kernel_metadata
    if not keys:
        names = " ".join([*listed.operators, ""])
        outs = names.count(".out ") + names.count("_out ")
        return [("executorch" if 2 * outs > len(listed.operators) else "lite", listed)]
    if listed.operators.keys() <= keys.keys():
        return [("executorch", listed)]
    keyed = {name: flags for name, flags in listed.operators.items() if name in keys}
    others = {name: flags for name, flags in listed.operators.items() if name not in keys}
    return [
        (
            "executorch",
            OperatorList(keyed, et_kernel_metadata=keys, include_all_operators=listed.include_all_operators),
        ),
        ("lite", replace(listed, operators=others, et_kernel_metadata={})),
    ]


def pte_needs(path: Path) -> Needs:
    from packhouse_shared.readers.pte_program import read_pte

    program = read_pte(path)
    keys = program.operators
    targets = (each.compile_specs.get("min_deployment_target", b"") for each in program.delegates)
    with _blaming(path):
        return Needs(
            format="executorch",
            name=path.stem,
            asset=path.name,
            operators=list(keys),
            kernel_keys=keys,
            backends=program.backends,
            min_os=max((_COREML_TARGETS[each] for each in targets if each in _COREML_TARGETS), default=None),
        )


def ptl_needs(path: Path) -> Needs:
    from packhouse_shared.readers.ptl_module import read_ptl

    module = read_ptl(path)
    trace = module.extra_files.get(TRACE_KEY)
    with _blaming(path):
        return Needs(
            format="lite",
            name=path.stem,
            asset=path.name,
            operators=sorted(module.operators),
            backends=module.backends,
            bytecode_version=module.bytecode_version,
            operator_version=module.operator_version,
            custom_classes=sorted(module.custom_classes),
            trace=Trace.from_json(trace) if trace else None,
        )


def coreml_needs(path: Path) -> Needs:
    from packhouse_shared.readers.mil import Model
    from packhouse_shared.readers.mil.containers import read_any_model

    model = read_any_model(path)
    if not isinstance(model, Model):
        raise InputError(
            f"{path}: this Core ML model is older than ML Program, and has no opset or operators"
        )
    functions = model.functions.values()
    with _blaming(path):
        return Needs(
            format="coreml",
            name=path.stem,
            asset=path.name,
            operators=sorted(
                {operation.type for each in functions for operation in each.block.walk()} - {"const"}
            ),
            min_os=f"ios{max(each.opset for each in functions)}",
        )


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
