"""Places where fp16 can overflow or underflow, judged from the bounds that the program itself sets."""

import math
from collections.abc import Iterator

from packhouse_shared.readers.mil.program import Block, Operand, Operation, TensorType
from packhouse_shared.readers.mil.report.constants import Constants
from packhouse_shared.readers.mil.report.sizes import Sizes

_LARGEST = 65504.0
_SMALLEST_NORMAL = 2.0**-14
# An unbounded sum is reported once terms of this size would overflow it.
_PLAUSIBLE_TERM = 16.0

Bounds = tuple[float, float]
_UNBOUNDED = (-math.inf, math.inf)
_FIXED_BOUNDS = {
    "sigmoid": (0.0, 1.0), "softmax": (0.0, 1.0), "sigmoid_hard": (0.0, 1.0), "relu6": (0.0, 6.0),
    "tanh": (-1.0, 1.0), "sin": (-1.0, 1.0), "cos": (-1.0, 1.0), "erf": (-1.0, 1.0), "sign": (-1.0, 1.0),
    "softsign": (-1.0, 1.0), "l2_norm": (-1.0, 1.0),
    "relu": (0.0, math.inf), "abs": (0.0, math.inf), "sqrt": (0.0, math.inf), "square": (0.0, math.inf),
}  # fmt: skip
_KEEP_BOUNDS = {
    "cast", "expand_dims", "gather", "identity", "max_pool", "reduce_max", "reduce_mean", "reduce_min",
    "reshape", "slice_by_index", "slice_by_size", "split", "squeeze", "tile", "transpose",
}  # fmt: skip
_SUMS = {"reduce_sum": 1, "reduce_mean": 1, "reduce_l1_norm": 1, "reduce_sum_square": 2, "reduce_l2_norm": 2}
# The operand that an epsilon keeps away from zero.
_NEEDS_NONZERO = {"real_div": "y", "rsqrt": "x", "sqrt": "x", "log": "x", "inverse": "x"}
_FLOORS = {"add": ("x", "y"), "maximum": ("x", "y"), "clip": ("alpha",), "threshold": ("alpha",)}


class Fp16Hazards:
    def __init__(self, block: Block, sizes: Sizes, constants: Constants) -> None:
        self._sizes = sizes
        self._constants = constants
        self._bounds: dict[Operand, Bounds] = {}
        self._operations = [each for each in block.walk() if each.outputs and not each.is_constant]
        for operation in self._operations:
            low, high = self._result_bounds(operation)
            self._bounds.update(dict.fromkeys(operation.outputs, (low, high) if low <= high else _UNBOUNDED))

    def find(self) -> Iterator[tuple[str, Operation]]:
        for operation in self._operations:
            result = operation.outputs[0].type
            if isinstance(result, TensorType) and result.dtype == "fp16":
                for problem in filter(None, (self._overflow(operation), self._underflow(operation))):
                    yield problem, operation

    def bounds(self, operation: Operation, name: str) -> Bounds:
        for operand in operation.inputs.get(name, [])[:1]:
            if operand not in self._bounds:
                values = [
                    each for each in self._constants.values(operand) or [] if isinstance(each, int | float)
                ]
                self._bounds[operand] = (min(values), max(values)) if values else _UNBOUNDED
            return self._bounds[operand]
        return _UNBOUNDED

    def _maker(self, operation: Operation, name: str) -> Operation | None:
        makers = self._constants.producers
        return next((makers[each] for each in operation.inputs.get(name, []) if each in makers), None)

    def _result_bounds(self, operation: Operation) -> Bounds:
        (low, high), (other_low, other_high) = self.bounds(operation, "x"), self.bounds(operation, "y")
        match operation.type:
            case kind if kind in _KEEP_BOUNDS:
                return low, high
            case "clip":
                return max(low, self.bounds(operation, "alpha")[0]), min(
                    high, self.bounds(operation, "beta")[1]
                )
            case "minimum":
                return min(low, other_low), min(high, other_high)
            case "maximum":
                return max(low, other_low), max(high, other_high)
            case "add":
                return low + other_low, high + other_high
            case "sub":
                peak = self._maker(operation, "y")
                # A maximum is clipped to keep infinities out.
                peak = self._maker(peak, "x") if peak and peak.type == "clip" else peak
                if peak and peak.type == "reduce_max" and peak.inputs.get("x") == operation.inputs.get("x"):
                    return -math.inf, 0.0
                return low - other_high, high - other_low
            case "mul":
                corners = [a * b if a and b else 0.0 for a in (low, high) for b in (other_low, other_high)]
                return min(corners), max(corners)
            case "exp" if high < math.log(_LARGEST):
                return 0.0, math.exp(high)
        return _FIXED_BOUNDS.get(operation.type, _UNBOUNDED)

    def _overflow(self, operation: Operation) -> str | None:
        low, high = self.bounds(operation, "x")
        size = max(-low, high)
        kind = operation.type
        if kind in ("exp", "exp2", "sinh", "cosh"):
            limit = (
                math.log2(_LARGEST) if kind == "exp2" else math.log(_LARGEST * (1 if kind == "exp" else 2))
            )
            if (high if "exp" in kind else size) > limit:
                return f"{kind} overflows for inputs above {limit:.1f}, and nothing before it rules those out"
        if kind == "mul" and operation.inputs.get("x") == operation.inputs.get("y"):
            kind = "square"
        if kind in ("pow", "square"):
            power = 2 if kind == "square" else self._constants.number(operation, "y")
            if power is None:
                return "pow with a varying exponent can overflow"
            if power > 1 and size > (limit := _LARGEST ** (1 / power)):
                name = "square" if kind == "square" else f"pow with the exponent {power:g}"
                return (
                    f"{name} overflows for inputs beyond {limit:.0f}, and nothing before it rules those out"
                )
        if kind in _SUMS and operation.inputs.get("x"):
            terms = self._sizes.count(operation.inputs["x"][0]) // max(
                1, self._sizes.count(operation.outputs[0])
            )
            limit = (_LARGEST / max(1, terms)) ** (1 / _SUMS[kind])
            if limit < min(size, _PLAUSIBLE_TERM):
                return f"{kind} of {terms:,} terms overflows if they are typically beyond {limit:.2g}"
        if kind in ("add", "mul") and math.inf in (
            abs(self._constants.number(operation, n) or 0) for n in "xy"
        ):
            return f"{kind} takes an infinite constant, which gives NaN with a zero or a wholly masked row"
        return None

    def _underflow(self, operation: Operation) -> str | None:
        epsilons = []
        if operation.type.endswith("_norm"):
            epsilons.append(self._constants.number(operation, "epsilon"))
        if (floor := self._maker(operation, _NEEDS_NONZERO.get(operation.type, ""))) is not None:
            epsilons += [self._constants.number(floor, name) for name in _FLOORS.get(floor.type, ())]
            # A floor of exactly zero under a root keeps out negative numbers, and is no epsilon.
            epsilons = [each for each in epsilons if each or operation.type != "sqrt"]
        for epsilon in epsilons:
            if epsilon is not None and 0 <= epsilon <= 2.0**-25:
                return f"the epsilon of {operation.type} underflows to zero"
            if epsilon is not None and 0 < epsilon < _SMALLEST_NORMAL:
                return (
                    f"the epsilon {epsilon:.2g} of {operation.type} is below the smallest normal number, "
                    "so it underflows on hardware that flushes those to zero"
                )
        return None
