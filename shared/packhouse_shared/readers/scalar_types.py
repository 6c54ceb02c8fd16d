"""PyTorch's element types, by the number that .pte and .ptl files store."""

from typing import NamedTuple


class ScalarType(NamedTuple):
    name: str
    cpp_name: str
    size: int


SCALAR_TYPES = dict(
    enumerate(
        ScalarType(*row)
        for row in [
            ("uint8", "Byte", 1), ("int8", "Char", 1), ("int16", "Short", 2), ("int32", "Int", 4),
            ("int64", "Long", 8), ("float16", "Half", 2), ("float32", "Float", 4), ("float64", "Double", 8),
            ("complex32", "ComplexHalf", 4), ("complex64", "ComplexFloat", 8),
            ("complex128", "ComplexDouble", 16), ("bool", "Bool", 1), ("qint8", "QInt8", 1),
            ("quint8", "QUInt8", 1), ("qint32", "QInt32", 4), ("bfloat16", "BFloat16", 2),
            ("quint4x2", "QUInt4x2", 1), ("quint2x4", "QUInt2x4", 1), ("bits1x8", "Bits1x8", 1),
            ("bits2x4", "Bits2x4", 1), ("bits4x2", "Bits4x2", 1), ("bits8", "Bits8", 1),
            ("bits16", "Bits16", 2), ("float8_e5m2", "Float8_e5m2", 1), ("float8_e4m3fn", "Float8_e4m3fn", 1),
            ("float8_e5m2fnuz", "Float8_e5m2fnuz", 1), ("float8_e4m3fnuz", "Float8_e4m3fnuz", 1),
            ("uint16", "UInt16", 2), ("uint32", "UInt32", 4), ("uint64", "UInt64", 8),
        ]
    )
)  # fmt: skip
