"""What one list selects that another doesn't."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from packhouse_shared.operators.lists import ALL_OVERLOADS, ROOT, TRAINING, OperatorList, Sets, key_dtypes
from packhouse_shared.readers.graphs import EVERY_TYPE

Kind = Literal[
    "format", "operator", "overload", "dtype", "custom_class", "build_feature", "backend",
    "runtime_version", "bytecode_version", "operator_version", "opset",
]  # fmt: skip


@dataclass(frozen=True)
class Item:
    """One thing that a runtime may have or lack."""

    kind: Kind
    name: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.kind.replace('_', ' ')} {self.name}" + (f": {self.detail}" if self.detail else "")


def additions(old: OperatorList, new: OperatorList) -> list[Item]:
    """Empty exactly when a runtime built with `old` has all that one built with `new` has."""
    if old.include_all_operators:
        return []
    if new.include_all_operators:
        return [Item("operator", "*", "every operator")]
    items = list(_operators(old, new))
    for runtime, kernels in sorted(new.kernels.items()):
        items += missing_kernels(kernels, old.kernels.get(runtime, {}))
    for name, keys in sorted(new.et_kernel_metadata.items()):
        if old.flags(name) is not None:
            items += missing_dtypes(name, keys, old.et_kernel_metadata.get(name, frozenset()))
    return items if old.include_all_non_op_selectives else [*items, *_others(old, new)]


def missing_dtypes(operator: str, wanted_keys: frozenset[str], keys: frozenset[str]) -> list[Item]:
    """ExecuTorch compiles a kernel for each dtype in any of its keys, whatever the ranks and dim orders."""
    if not keys:
        return [Item("operator", operator, "it has no et_kernel_metadata, so no kernel is registered")]
    wanted, linked = key_dtypes(wanted_keys), key_dtypes(keys)
    if linked is None:
        return []
    built = f"the kernel is built for {', '.join(sorted(linked))}"
    names = ["every dtype"] if wanted is None else sorted(wanted - linked)
    return [Item("dtype", f"{name} of {operator}", built) for name in names]


def missing_kernels(wanted: Sets, linked: Sets) -> Iterator[Item]:
    for name, variants in sorted(wanted.items()):
        if name not in linked:
            yield Item("operator", name)
            continue
        versions = ", ".join(sorted(filter(str.isdigit, linked[name]), key=int))
        for each in sorted(variants - linked[name]):
            if each.isdigit():
                yield Item("operator_version", f"{each} of {name}", f"the build has {versions}")
            elif EVERY_TYPE not in linked[name]:
                yield Item("dtype", f"{each} of {name}")


def _operators(old: OperatorList, new: OperatorList) -> Iterator[Item]:
    for name, flags in sorted(new.operators.items()):
        # PyTorch ignores this flag on a name with an overload.
        flags &= ~ALL_OVERLOADS if "." in name else flags
        had = old.flags(name)
        if had is None:
            yield Item("operator", name, "root" if flags & ROOT else "")
            continue
        words = {ROOT: "as a root", TRAINING: "for training", ALL_OVERLOADS: "with all overloads"}
        if gained := [word for bit, word in words.items() if flags & bit & ~had]:
            yield Item("operator", name, ", ".join(gained))


def _others(old: OperatorList, new: OperatorList) -> Iterator[Item]:
    if new.include_all_non_op_selectives:
        yield Item("dtype", "*", "every dtype, custom class and build feature")
        return
    for tag, dtypes in sorted(new.kernel_metadata.items()):
        yield from (
            Item("dtype", f"{each} of {tag}") for each in sorted(dtypes - old.kernel_metadata.get(tag, set()))
        )
    yield from (Item("custom_class", name) for name in sorted(new.custom_classes - old.custom_classes))
    yield from (Item("build_feature", name) for name in sorted(new.build_features - old.build_features))
