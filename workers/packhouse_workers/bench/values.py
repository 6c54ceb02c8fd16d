"""Gives tensors values that their operator accepts: a log has only shapes and types."""

import math
from collections.abc import Callable
from typing import Any

import torch

# Longer tensors repeat this many random values, as copying is many times quicker than drawing. It is a prime.
_DRAWN = 1_048_573
_SMALL_INTEGERS = 8

# Operators and arguments that need values between 0 and 1. The others get a normal distribution.
_POSITIVE_OPERATORS = {
    "log", "log2", "log10", "log1p", "logit", "sqrt", "rsqrt", "pow", "reciprocal", "lgamma", "digamma",
    "xlogy", "acos", "asin", "atanh", "erfinv", "bernoulli", "multinomial", "poisson", "normal", "div",
    "floor_divide", "fmod", "remainder", "binary_cross_entropy", "binary_cross_entropy_backward",
    "grid_sampler", "grid_sampler_2d", "grid_sampler_2d_backward", "grid_sampler_3d",
}  # fmt: skip
_POSITIVE_ARGUMENTS = {"running_var", "save_var", "save_invstd", "invstd", "rstd", "total_weight", "tensor2"}

Bound = dict[str, Any]


def fill(storage: torch.Tensor, operator: str, argument: str) -> None:
    """`storage` is flat."""
    drawn = storage[:_DRAWN]
    positive = operator.rstrip("_") in _POSITIVE_OPERATORS or argument in _POSITIVE_ARGUMENTS
    if storage.dtype == torch.bool:
        drawn.random_(0, 2)
    elif storage.is_complex():
        torch.view_as_real(drawn).normal_()
    elif storage.is_floating_point():
        wide = torch.empty_like(drawn, dtype=torch.float32)
        drawn.copy_(wide.uniform_(0.05, 0.95) if positive else wide.normal_())
    else:
        drawn.copy_(torch.randint_like(drawn, 1, _SMALL_INTEGERS, dtype=torch.int32))
    for start in range(_DRAWN, len(storage), _DRAWN):
        rest = storage[start : start + _DRAWN]
        rest.copy_(drawn[: len(rest)])


def storage_of(tensor: torch.Tensor) -> torch.Tensor:
    """Writable even where the tensor's own elements overlap, as with a stride of 0."""
    return tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.element_size()], [1], 0)


def _below(indices: torch.Tensor, limit: int) -> None:
    if indices.numel() and not indices.is_floating_point():
        storage_of(indices).random_(0, max(1, limit))


def _length(tensor: torch.Tensor, dim: int) -> int:
    return tensor.shape[dim] if tensor.dim() else 1


def _along_dim(given: Bound) -> None:
    _below(given["index"], _length(given["self"], given["dim"]))


def _pick(mask: torch.Tensor, count: int) -> None:
    mask.copy_((torch.randperm(mask.numel(), device=mask.device) < count).view(mask.shape))


def _advanced_indices(given: Bound) -> None:
    axis, masks, lengths = 0, [], [1]
    for index in given["indices"]:
        if index is not None and index.dtype in (torch.bool, torch.uint8):
            masks.append(index)
            axis += index.dim()
            continue
        if index is not None:
            _below(index, given["self"].shape[axis])
            lengths += index.shape[-1:]
        axis += 1
    # A mask must pick as many places as the other indices name, or as there are values to put.
    trailing = given["self"].dim() - axis
    if "values" in given and given["values"].dim() > trailing:
        lengths.append(given["values"].shape[-trailing - 1])
    for mask in masks:
        _pick(mask, max(lengths) if max(lengths) > 1 else min(each.numel() for each in masks) // 2)


def _embedding(given: Bound) -> None:
    indices = given["indices"]
    _below(indices, given["num_weights"] if "num_weights" in given else len(given["weight"]))
    if (offsets := given.get("offsets")) is None:
        return
    bags = max(1, len(offsets) - bool(given.get("include_last_offset")))
    offsets.copy_(torch.arange(len(offsets)) * indices.numel() // bags)
    if (owners := given.get("offset2bag")) is not None and owners.numel():
        places = torch.arange(len(owners), device=offsets.device)
        owners.copy_(torch.searchsorted(offsets.contiguous(), places, right=True) - 1)
    if (winners := given.get("maximum_indices")) is not None:
        _below(winners, given["num_weights"])


def _classes(given: Bound) -> None:
    _below(given["target"], given["self"].shape[min(1, given["self"].dim() - 1)])


def _pooled_places(axes: int, size_of: Callable[[Bound], Any]) -> Callable[[Bound], None]:
    def rule(given: Bound) -> None:
        """Each output points at its own part of the input, as after real pooling."""
        indices, sizes = given["indices"], list(size_of(given))[-axes:]
        places = torch.zeros((), dtype=torch.int64)
        for count, size in zip(indices.shape[-axes:], sizes, strict=True):
            places = places.unsqueeze(-1) * size + torch.arange(count) * size // max(1, count)
        indices.copy_(places)

    return rule


def _sparse_indices(given: Bound) -> None:
    for row, size in zip(given["indices"], given["size"], strict=False):
        row.random_(0, max(1, size))


def _sorted(name: str) -> Callable[[Bound], None]:
    return lambda given: given[name].copy_(given[name].sort().values)


def _repeats(given: Bound) -> None:
    repeats, total = given["repeats"], given.get("output_size")
    if isinstance(repeats, torch.Tensor) and total is not None and repeats.numel():
        along = given.get("self", repeats)
        count = along.numel() if given.get("dim") is None else along.shape[given["dim"]]
        edges = torch.arange(count + 1) * total // count
        repeats.copy_(edges.diff()[: repeats.numel()].view(repeats.shape))


def _masked_source(given: Bound) -> None:
    mask = given["mask"]
    repeated = math.prod(torch.broadcast_shapes(given["self"].shape, mask.shape)) // max(1, mask.numel())
    _pick(mask, min(given["source"].numel() // max(1, repeated), mask.numel()))


def _each(names: str, rule: Callable[[Bound], None]) -> dict[str, Callable[[Bound], None]]:
    return dict.fromkeys(names.split(), rule)


_RULES: dict[str, Callable[[Bound], None]] = {
    **_each("gather scatter scatter_add scatter_reduce", _along_dim),
    **_each("index_select index_add index_copy index_fill index_reduce", _along_dim),
    **_each("index index_put _index_put_impl _unsafe_index _unsafe_index_put", _advanced_indices),
    **_each("embedding embedding_backward embedding_dense_backward embedding_renorm", _embedding),
    **_each("embedding_bag _embedding_bag _embedding_bag_forward_only _embedding_bag_backward", _embedding),
    **_each("_embedding_bag_dense_backward _embedding_bag_per_sample_weights_backward", _embedding),
    **_each("nll_loss nll_loss_nd nll_loss_forward nll_loss_backward cross_entropy_loss", _classes),
    **_each("nll_loss2d nll_loss2d_forward nll_loss2d_backward multi_margin_loss", _classes),
    **_each("take put", lambda given: _below(given["index"], given["self"].numel())),
    **_each("_sparse_coo_tensor_with_dims_and_tensors", _sparse_indices),
    "take_along_dim": lambda given: _below(given["indices"], _length(given["self"], given.get("dim") or 0)),
    "one_hot": lambda given: _below(given["self"], given.get("num_classes", -1)),
    "bucketize": _sorted("boundaries"),
    "searchsorted": _sorted("sorted_sequence"),
    "repeat_interleave": _repeats,
    "masked_scatter": _masked_source,
}
for _axes in (2, 3):
    _RULES[f"max_unpool{_axes}d"] = _pooled_places(_axes, lambda given: given["output_size"])
    for _name in ("max_pool{}d_with_indices", "adaptive_max_pool{}d", "fractional_max_pool{}d"):
        _RULES[f"{_name.format(_axes)}_backward"] = _pooled_places(_axes, lambda given: given["self"].shape)


def make_valid(operator: str, given: Bound) -> None:
    """Rewrites the tensors whose values depend on other arguments."""
    if rule := _RULES.get(operator.rstrip("_")):
        rule(given)
