"""ONNX's element types, and which of an operator's a reduced build tells apart."""

from typing import NamedTuple

DEFAULT_DOMAIN = "ai.onnx"


class ElementType(NamedTuple):
    name: str
    in_cpp: str | None


_TYPES = {
    1: ("float32", "float"), 2: ("uint8", "uint8_t"), 3: ("int8", "int8_t"), 4: ("uint16", "uint16_t"),
    5: ("int16", "int16_t"), 6: ("int32", "int32_t"), 7: ("int64", "int64_t"), 8: ("string", "std::string"),
    9: ("bool", "bool"), 10: ("float16", "MLFloat16"), 11: ("float64", "double"),
    12: ("uint32", "uint32_t"), 13: ("uint64", "uint64_t"), 14: ("complex64", None),
    15: ("complex128", None), 16: ("bfloat16", "BFloat16"), 21: ("uint4", None), 22: ("int4", None),
}  # fmt: skip

_BY_FIRST_INPUT = """
    Abs Add ArgMax ArgMin AveragePool BatchNormalization BitShift Ceil Clip Concat Conv CumSum
    DequantizeLinear Div Equal Exp Expand Floor Gemm Greater IsNaN Less Log LogSoftmax LpNormalization
    MatMul Max MaxPool Mean Min Mul Neg NonZero Pad QLinearConv QLinearMatMul Range Reciprocal ReduceL1
    ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare Relu Resize ReverseSequence RoiAlign Round Scatter ScatterElements ScatterND Shrink
    Sigmoid Sign Sin Softmax Split SplitToSequence Sqrt Sub Sum Tanh TopK Transpose Unique
    com.microsoft::QLinearAdd com.microsoft::QLinearConv com.microsoft::QLinearMul
"""
_BY_OUTPUT = """
    ConstantOfShape DynamicQuantizeLinear Multinomial QuantizeLinear RandomNormal RandomNormalLike
    RandomUniform RandomUniformLike
"""
# Any other operator is built for all its types.
TYPED_PLACES: dict[str, list[tuple[str, int]]] = {
    **{name: [("inputs", 0)] for name in _BY_FIRST_INPUT.split()},
    **{name: [("outputs", 0)] for name in _BY_OUTPUT.split()},
    **{name: [("inputs", 0), ("inputs", 1)] for name in ("Gather", "GatherElements", "Pow", "Slice")},
    "Cast": [("inputs", 0), ("outputs", 0)],
    "Where": [("inputs", 1)],
}


def element_type(number: int) -> ElementType:
    return ElementType(*_TYPES.get(number, (f"type {number}", None)))


def operator_name(domain: str, kind: str) -> str:
    return kind if domain in ("", DEFAULT_DOMAIN) else f"{domain}::{kind}"


def typed(side: str, place: int | str, in_cpp: str) -> str:
    """As in `input 0 float`."""
    return f"{side.removesuffix('s')} {place} {in_cpp}"
