"""Gives a lowering its operands as MIL values, in the precision chosen for its operator."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import sympy
import torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Var, types
from torch.fx import Node

from packhouse_shared.errors import RefusedError
from packhouse_workers.compression.stored import Stored
from packhouse_workers.formats.coreml.compress import constant, write_weight
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.half import clamped
from packhouse_workers.ir.nodes import SYMBOLIC, origin, tensors_in, value
from packhouse_workers.repairs.ledger import Ledger

_TORCH_TYPES = {"fp16": torch.float16, "fp32": torch.float32, "int32": torch.int32, "bool": torch.bool}
_SIZE_OPERATORS = {
    "Add": "add", "Mul": "mul", "FloorDiv": "floor_div", "CleanDiv": "floor_div",
    "Max": "maximum", "Min": "minimum",
}  # fmt: skip


@dataclass
class Scope:
    """One function, as it is being built."""

    graph: Graph
    ledger: Ledger
    in_fp32: Collection[Node]
    compressed: Mapping[Node, Stored]
    is_one_of_several: bool = False
    values: dict[Node, Any] = field(default_factory=dict)
    typed: dict[tuple[Node, str], Var] = field(default_factory=dict)
    sizes: dict[sympy.Expr, Var] = field(default_factory=dict)

    def size(self, expression: sympy.Expr) -> Any:
        """A flexible size, computed from the inputs' shapes."""
        if expression.is_Integer:
            return np.int32(expression)
        if expression not in self.sizes:
            self.sizes[expression] = self._compute_size(expression)
        return self.sizes[expression]

    def _compute_size(self, expression: sympy.Expr) -> Var:
        for node in self.graph.inputs:
            for axis, size in enumerate(value(node).shape):
                if isinstance(size, torch.SymInt) and size.node.expr == expression:
                    return mb.gather(x=mb.shape(x=self.values[node]), indices=np.int32(axis))
        kind, operands = type(expression).__name__, [self.size(each) for each in expression.args]
        if kind in _SIZE_OPERATORS:
            return reduce(lambda x, y: getattr(mb, _SIZE_OPERATORS[kind])(x=x, y=y), operands)
        if kind in ("Mod", "PythonMod"):
            return mb.sub(
                x=operands[0], y=mb.mul(x=mb.floor_div(x=operands[0], y=operands[1]), y=operands[1])
            )
        if kind in ("Pow", "PowByNatural") and expression.args[1].is_Integer and expression.args[1] > 0:
            return reduce(lambda x, y: mb.mul(x=x, y=y), [operands[0]] * int(expression.args[1]))
        raise RefusedError(
            f"the size {expression} doesn't follow from the inputs' shapes by integer arithmetic"
        )

    def real(self, expression: sympy.Expr) -> Any:
        """A float that follows from flexible sizes, in fp32."""
        kind = type(expression).__name__
        if expression.is_number:
            return np.float32(expression)
        if expression.is_integer:
            return mb.cast(x=self.size(expression), dtype="fp32")
        if kind == "ToFloat":
            return self.real(expression.args[0])
        if kind == "OpaqueUnaryFn_sqrt":
            return mb.sqrt(x=self.real(expression.args[0]))
        names = _SIZE_OPERATORS | {
            "IntTrueDiv": "real_div",
            "FloatTrueDiv": "real_div",
            "FloatPow": "pow",
            "Pow": "pow",
        }
        if kind not in names:
            raise RefusedError(
                f"the value {expression} doesn't follow from the inputs' shapes by plain arithmetic"
            )
        return reduce(lambda x, y: getattr(mb, names[kind])(x=x, y=y), map(self.real, expression.args))


class Site:
    def __init__(self, scope: Scope, node: Node) -> None:
        self.scope = scope
        self.node = node
        self.float = "fp32" if node in scope.in_fp32 else "fp16"

    @property
    def result(self) -> torch.Tensor:
        """The shape and type of the first result."""
        return tensors_in(self.node)[0]

    def kind(self, dtype: torch.dtype) -> str:
        return self.float if dtype.is_floating_point else "bool" if dtype == torch.bool else "int32"

    def __call__(self, argument: Any, kind: str | None = None) -> Any:
        """The argument in the given type, by default the result's."""
        kind = kind or self.kind(self.result.dtype)
        if argument is None:
            return None
        if not isinstance(argument, Node):
            return self._array(torch.tensor(argument, dtype=torch.float64), kind)[()]
        if (argument, kind) not in self.scope.typed:
            self.scope.typed[argument, kind] = self._convert(argument, kind)
        return self.scope.typed[argument, kind]

    def own(self, argument: Node) -> Any:
        """The argument in its own type."""
        return self(argument, self.kind(value(argument).dtype))

    def array(self, tensor: torch.Tensor) -> Any:
        """Weights that a lowering has rearranged."""
        return self._array(tensor, self.float)

    def numeric(self, argument: Node) -> Any:
        """In its own type, but for bool, which many operators don't take."""
        return self(argument, "int32") if value(argument).dtype == torch.bool else self.own(argument)

    def size(self, size: Any) -> Any:
        size = value(size)
        return self.scope.size(size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size))

    def sizes(self, sizes: Sequence[Any]) -> Any:
        parts = [self.size(size) for size in sizes]
        is_flexible = any(isinstance(part, Var) for part in parts)
        return mb.concat(values=parts, axis=0) if is_flexible else np.array(parts, dtype=np.int32)

    def _convert(self, node: Node, kind: str) -> Any:
        if isinstance(value(node), SYMBOLIC):
            expression = value(node).node.expr
            size = self.scope.size(expression) if kind == "int32" else self.scope.real(expression)
            return cast(size if isinstance(size, Var) else mb.const(val=size), kind)
        if node in self.scope.compressed and kind.startswith("fp"):
            return write_weight(self.scope.compressed[node], f"{node.name}_{kind}", _TORCH_TYPES[kind])
        if node in self.scope.graph.constants:
            return constant(self._array(self.scope.graph.constants[node], kind), f"{node.name}_{kind}")
        return cast(self.scope.values[node], kind)

    def _array(self, tensor: torch.Tensor, kind: str) -> Any:
        if kind == "int32":
            limits = torch.iinfo(torch.int32)
            tensor = (
                tensor.long().clamp(limits.min, limits.max)
                if not tensor.is_floating_point()
                else tensor.double().clamp(limits.min, limits.max)
            )
        elif kind == "fp16" and self.scope.ledger.allows("clamp-constants"):
            fitted = clamped(tensor if tensor.is_floating_point() else tensor.float())
            if fitted is not None:
                self.scope.ledger.note("clamp-constants", origin(self.node))
                tensor = fitted
        return tensor.to(_TORCH_TYPES[kind]).numpy()


def cast(variable: Var, kind: str) -> Var:
    own = types.builtin_to_string(variable.dtype)
    if own == kind:
        return variable
    if own == "int32" and kind != "bool" and variable.op and variable.op.op_type == "tile":
        # Device rule tiled-integer-sum.
        tiled = mb.tile(x=cast(variable.op.x, kind), reps=variable.op.reps)
        tiled._sym_type = types.tensor(tiled.dtype, variable.shape)
        return tiled
    return mb.cast(x=variable, dtype=kind)


def nowhere(x: Var) -> Var:
    """False, in the shape of `x`. Unlike `fill`, it needs no size at run time, and isn't saved whole."""
    return mb.logical_xor(x=x, y=x) if x.dtype == types.bool else mb.less(x=x, y=x)
