"""Writes compressed weights as the `constexpr_*` operators of the function's opset."""

import hashlib
import math
from typing import Any

import coremltools as ct
import numpy as np
import torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Var, types
from coremltools.converters.mil.mil.block import is_current_opset_version_compatible_with

from packhouse_shared.config import CoreMLTarget, ExecuTorchTarget, Target
from packhouse_shared.config.schemes import Scheme, parse_scheme
from packhouse_workers.compression.storage import Storage
from packhouse_workers.compression.stored import Floats, Integers, Palette, Sparse, Stored
from packhouse_workers.compression.weights import Weight

_SHARED_FROM = 1024
_CHOICES = ("none", "int8")
_PALETTES = ("palette2", "palette4", "palette6")
_FINER = (
    "palette2-scaled", "palette3-scaled", "palette4-scaled", "palette6-scaled", "palette8-scaled",
    "int4", "int4-block16",
)  # fmt: skip


class CoreMLStorage(Storage):
    def __init__(self, target: Target) -> None:
        """The target is Core ML's own, or ExecuTorch's with the Core ML backend."""
        assert isinstance(target, CoreMLTarget | ExecuTorchTarget)
        self._min_os = target.min_os or "ios18"
        self.computes_in_half = not isinstance(target, CoreMLTarget) or target.precision == "fp16"

    def choices(self) -> list[Scheme]:
        names = (*_CHOICES, *(_FINER if self._min_os >= "ios18" else _PALETTES))
        return [parse_scheme(name) for name in names]

    def float_type(self, weight: Weight, scheme: Scheme) -> torch.dtype:
        return torch.float16 if self.computes_in_half else torch.float32

    def fitted(self, weight: Weight, scheme: Scheme) -> Scheme:
        return Scheme() if scheme.kind == "fp16" and self.computes_in_half else scheme


def constant(array: Any, name: str) -> Var:
    variable = mb.const(val=array if array.ndim else array[()], name=name)
    if math.prod(array.shape) >= _SHARED_FROM:
        # Equal weights are stored once, across methods too.
        kind = types.builtin_to_string(variable.dtype)
        variable.op.weight_id = f"{kind}{array.shape}{hashlib.sha1(array).hexdigest()}"
    return variable


def write_weight(stored: Stored, name: str, float_type: torch.dtype) -> Var:
    writer = _Writer(name, float_type)
    if isinstance(stored, Floats):
        if stored.data.dtype == float_type:
            return writer.floats(stored.data, "data")
        return mb.constexpr_cast(
            source_val=constant(stored.data.numpy(), f"{name}_fp16"), output_dtype="fp32"
        )
    if is_current_opset_version_compatible_with(ct.target.iOS18):
        return writer.since_ios18(stored)
    return writer.before_ios18(stored)


def write_rounding(x: Var, scale: float, zero: int) -> Var:
    """Core ML runs the layers between such pairs in int8, where the hardware can."""
    shared = {"scale": types.nptype_from_builtin(x.dtype)(scale), "zero_point": np.int8(zero)}
    return mb.dequantize(input=mb.quantize(input=x, output_dtype="int8", **shared), **shared)


class _Writer:
    def __init__(self, name: str, float_type: torch.dtype) -> None:
        self._name = name
        self._float_type = float_type

    def floats(self, tensor: torch.Tensor, part: str) -> Var:
        return constant(tensor.to(self._float_type).contiguous().numpy(), f"{self._name}_{part}")

    def _narrow(self, tensor: torch.Tensor, bits: int, part: str = "data") -> Var:
        kind = types.string_to_builtin(f"{'' if tensor.dtype == torch.int8 else 'u'}int{bits}")
        return constant(
            tensor.contiguous().numpy().astype(types.nptype_from_builtin(kind)), f"{self._name}_{part}"
        )

    def _packed(self, tensor: torch.Tensor, bits: int, part: str) -> Var:
        """Low bits first."""
        values = tensor.flatten().to(torch.uint8)
        count = 8 // math.gcd(bits, 8)
        columns = torch.nn.functional.pad(values, (0, -len(values) % count)).reshape(-1, count).numpy()
        words = np.zeros(len(columns), "<u4")
        for place in range(count):
            words |= columns[:, place].astype("<u4") << (place * bits)
        data = words.view(np.uint8).reshape(-1, 4)[:, : count * bits // 8].flatten()
        return constant(data[: math.ceil(len(values) * bits / 8)], f"{self._name}_{part}")

    def before_ios18(self, stored: Integers | Palette | Sparse) -> Var:
        if isinstance(stored, Integers):
            return mb.constexpr_affine_dequantize(
                quantized_data=self._narrow(stored.data, 8),
                zero_point=np.int8(0),
                scale=self.floats(stored.scale.flatten(), "scale"),
                axis=stored.axis,
                name=self._name,
            )
        if isinstance(stored, Palette):
            return mb.constexpr_lut_to_dense(
                indices=self._packed(stored.data, stored.bits, "data"),
                lut=self.floats(stored.tables[0], "palette"),
                shape=np.array(stored.data.shape, np.uint32),
                name=self._name,
            )
        return mb.constexpr_sparse_to_dense(
            nonzero_data=self.floats(stored.kept, "data"),
            mask=self._packed(stored.mask, 1, "mask"),
            shape=np.array(stored.mask.shape, np.uint32),
            name=self._name,
        )

    def since_ios18(self, stored: Integers | Palette | Sparse) -> Var:
        if isinstance(stored, Sparse):
            return self._sparse(stored)
        data = self._narrow(stored.data, stored.bits)
        if isinstance(stored, Palette):
            data = mb.constexpr_lut_to_dense(
                indices=data, lut=self._tables(stored), name=f"{self._name}_looked_up"
            )
        if stored.scale is None:
            return data
        return mb.constexpr_blockwise_shift_scale(
            data=data, scale=self.floats(stored.scale, "scale"), name=self._name
        )

    def _tables(self, stored: Palette) -> Var:
        groups = [len(stored.tables) if axis == stored.axis else 1 for axis in range(stored.data.dim())]
        return self.floats(stored.tables.reshape(*groups, -1, 1), "palette")

    def _sparse(self, stored: Sparse) -> Var:
        mask, dense = self._narrow(stored.mask, 1, "mask"), stored.dense
        if isinstance(dense, Floats):
            values = self.floats(stored.kept, "data")
        elif isinstance(dense, Integers):
            mask, values = mb.constexpr_sparse_blockwise_shift_scale(
                data_mask=mask,
                nonzero_data=self._narrow(stored.kept, dense.bits),
                scale=self.floats(dense.scale, "scale"),
            )
        else:
            mask, values = mb.constexpr_lut_to_sparse(
                indices_mask=mask,
                indices_nonzero_data=self._narrow(stored.kept, dense.bits),
                lut=self._tables(dense),
            )
        return mb.constexpr_sparse_to_dense(nonzero_data=values, mask=mask, name=self._name)
