"""The operator list that PyTorch's and ExecuTorch's code generators read, and its algebra."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from packhouse_shared.readers.scalar_types import SCALAR_TYPES

# An operator's flags are bits, so that merging is `|`.
ROOT = 1
TRAINING = 2
ALL_OVERLOADS = 4
FLAG_KEYS = {
    "include_all_overloads": ALL_OVERLOADS,
    "is_root_operator": ROOT,
    "is_used_for_training": TRAINING,
}

# The kernel key that stands for every dtype and dim order.
ANY_KERNEL = "default"

Sets = Mapping[str, frozenset[str]]


def base_name(operator: str) -> str:
    """`aten::add` for `aten::add.Tensor`."""
    return operator.partition(".")[0]


def key_dtypes(keys: Iterable[str]) -> frozenset[str] | None:
    """The dtypes that an ExecuTorch kernel is compiled for, given its keys; None is all of them."""
    codes = set()
    for key in keys:
        if "/" not in key:
            return None
        codes |= {int(tensor.partition(";")[0]) for tensor in key.partition("/")[2].split("|")}
    return (
        frozenset(SCALAR_TYPES[code].name if code in SCALAR_TYPES else f"type {code}" for code in codes)
        or None
    )


@dataclass(frozen=True)
class OperatorList:
    """What a runtime is built with. It holds no provenance, so equal needs give equal bytes."""

    operators: Mapping[str, int] = field(default_factory=dict)
    # PyTorch Mobile: the dtypes of each kernel tag. ExecuTorch: the kernel keys of each operator.
    kernel_metadata: Sets = field(default_factory=dict)
    et_kernel_metadata: Sets = field(default_factory=dict)
    custom_classes: frozenset[str] = frozenset()
    build_features: frozenset[str] = frozenset()
    include_all_operators: bool = False
    # Keeps every dtype, custom class and build feature.
    include_all_non_op_selectives: bool = False
    # For each format with a list of its own kind: each operator's versions and types.
    kernels: Mapping[str, Sets] = field(default_factory=dict)

    @property
    def roots(self) -> list[str]:
        own = (name for name, flags in self.operators.items() if flags & ROOT)
        return sorted({*own, *(name for each in self.kernels.values() for name in each)})

    def flags(self, operator: str) -> int | None:
        """The flags of the entries that select an operator, or None where none does."""
        if self.include_all_operators:
            return ROOT | TRAINING | ALL_OVERLOADS
        own, family = self.operators.get(operator), self.operators.get(base_name(operator), 0)
        if not family & ALL_OVERLOADS:
            return own
        # As in torchgen, an operator's own entry decides whether it is a root.
        return family if own is None else own | (family & ~ROOT)


def merge(lists: Iterable[OperatorList]) -> OperatorList:
    """The least list that selects all that any of `lists` does."""
    entries: set[tuple[str, int]] = set()
    dtypes: set[tuple[str, frozenset[str]]] = set()
    keys: set[tuple[str, frozenset[str]]] = set()
    classes: set[str] = set()
    features: set[str] = set()
    kernels: dict[str, set[tuple[str, frozenset[str]]]] = {}
    all_operators = all_others = False
    for each in lists:
        for runtime, listed in each.kernels.items():
            kernels.setdefault(runtime, set()).update(listed.items())
        entries.update(each.operators.items())
        dtypes.update(each.kernel_metadata.items())
        keys.update(each.et_kernel_metadata.items())
        classes |= each.custom_classes
        features |= each.build_features
        all_operators |= each.include_all_operators
        all_others |= each.include_all_non_op_selectives
    operators: dict[str, int] = {}
    for name, flags in entries:
        operators[name] = operators.get(name, 0) | flags
    return OperatorList(
        operators=operators,
        kernel_metadata=_unite(dtypes),
        et_kernel_metadata=_unite(keys),
        custom_classes=frozenset(classes),
        build_features=frozenset(features),
        include_all_operators=all_operators,
        include_all_non_op_selectives=all_others,
        kernels={runtime: _unite(listed) for runtime, listed in kernels.items()},
    )


def _unite(entries: Iterable[tuple[str, frozenset[str]]]) -> Sets:
    united: dict[str, set[str]] = {}
    for name, values in entries:
        united.setdefault(name, set()).update(values)
    return {name: frozenset(values) for name, values in united.items()}
