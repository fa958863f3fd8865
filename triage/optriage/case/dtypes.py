"""What is known about each torch dtype without importing torch."""

from typing import Literal, NamedTuple

Category = Literal["bool", "int", "float", "complex", "bits"]


class DTypeInfo(NamedTuple):
    category: Category
    item_bytes: int
    lowest: int | float
    highest: int | float


_FLOAT32_MAX = 3.4028234663852886e38
_FLOAT64_MAX = 1.7976931348623157e308
# torch cannot make these from numbers in every version, so their elements are bit patterns.
_ONE_BYTE_PATTERNS = [
    "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu",
    "float4_e2m1fn_x2", "bits8", "uint4",
]  # fmt: skip

# Simplest first: the order in which minimizing prefers them.
DTYPES: dict[str, DTypeInfo] = {
    "float32": DTypeInfo("float", 4, -_FLOAT32_MAX, _FLOAT32_MAX),
    "int64": DTypeInfo("int", 8, -(2**63), 2**63 - 1),
    "float64": DTypeInfo("float", 8, -_FLOAT64_MAX, _FLOAT64_MAX),
    "int32": DTypeInfo("int", 4, -(2**31), 2**31 - 1),
    "bool": DTypeInfo("bool", 1, 0, 1),
    "uint8": DTypeInfo("int", 1, 0, 255),
    "int8": DTypeInfo("int", 1, -128, 127),
    "int16": DTypeInfo("int", 2, -(2**15), 2**15 - 1),
    "float16": DTypeInfo("float", 2, -65504.0, 65504.0),
    "bfloat16": DTypeInfo("float", 2, -3.38e38, 3.38e38),
    "complex64": DTypeInfo("complex", 8, -_FLOAT32_MAX, _FLOAT32_MAX),
    "complex128": DTypeInfo("complex", 16, -_FLOAT64_MAX, _FLOAT64_MAX),
    "complex32": DTypeInfo("complex", 4, -65504.0, 65504.0),
    "uint16": DTypeInfo("int", 2, 0, 2**16 - 1),
    "uint32": DTypeInfo("int", 4, 0, 2**32 - 1),
    "uint64": DTypeInfo("int", 8, 0, 2**63 - 1),  # torch.full takes nothing higher
    **dict.fromkeys(_ONE_BYTE_PATTERNS, DTypeInfo("bits", 1, 0, 255)),
}

QUANTIZED_DTYPES = ("quint8", "qint8", "qint32", "quint4x2", "quint2x4")
MKLDNN_DTYPES = ("float32", "bfloat16", "float16", "uint8", "int8")


def is_floating(dtype: str) -> bool:
    """Whether the dtype can have a gradient, which complex ones can too."""
    return DTYPES[dtype].category in ("float", "complex")
