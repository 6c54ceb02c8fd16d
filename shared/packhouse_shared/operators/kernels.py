"""Lists for runtimes that are built with versions and types of each operator. Their readers spell them."""

from collections.abc import Iterable
from pathlib import Path

from packhouse_shared.errors import InputError
from packhouse_shared.formats import FORMATS
from packhouse_shared.operators.lists import OperatorList, merge
from packhouse_shared.operators.names import KERNEL_NAME, KERNEL_VARIANT, check_names
from packhouse_shared.operators.needs import Needs
from packhouse_shared.readers.graphs import reader_of
from packhouse_shared.readers.sniffing import package_format


def graph_needs(path: Path) -> Needs:
    row = package_format(path)
    saved = reader_of(row).read(path)
    try:
        return Needs(
            format=row.name,
            name=path.stem,
            asset=path.name,
            operators=sorted({*saved.calls, *saved.kernels}),
            kernel_keys={name: sorted(each) for name, each in sorted(saved.kernels.items())},
            min_os=saved.min_os,
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def kernel_list(models: Iterable[Needs]) -> OperatorList:
    return merge(_kernel_list(model) for model in models if FORMATS[model.format].lists_kernels)


def _kernel_list(model: Needs) -> OperatorList:
    kernels = {name: frozenset(model.kernel_keys.get(name, ())) for name in model.operators}
    return OperatorList(kernels={model.format: kernels})


def kernel_files(linked: OperatorList) -> dict[str, str]:
    return {
        f"{name}/{file}": text
        for name, kernels in sorted(linked.kernels.items())
        for file, text in reader_of(FORMATS[name]).list_files(kernels).items()
    }


def parse_kernel_list(text: str, name: str) -> OperatorList | None:
    """None for text that is no format's own list."""
    for row in FORMATS.values():
        if row.lists_kernels and (kernels := reader_of(row).parse_list(text, name)):
            try:
                check_names(kernels, KERNEL_NAME, "an operator")
                check_names(frozenset().union(*kernels.values()), KERNEL_VARIANT, "a version or a type")
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
            return OperatorList(kernels={row.name: kernels})
    return None
