"""Tells ordinary tensors, which any operator has to expect, from exotic ones."""

from typing import Any

from msgspec.structs import replace

from optriage.case.dtypes import DTYPES, QUANTIZED_DTYPES
from optriage.case.model import (
    Case,
    Constant,
    Mkldnn,
    Nested,
    Quantized,
    Sparse,
    Tensor,
    with_dtype,
)
from optriage.case.tree import dense_form

ORDINARY_DTYPES = frozenset((
    "bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64",
    "complex64", "complex128",
))  # fmt: skip
_STAND_INS = {"int": "int64", "complex": "complex64"}  # by category; float32 for the others


def _ordinary_dtype(dtype: str) -> str:
    if dtype in ORDINARY_DTYPES:
        return dtype
    return _STAND_INS.get(DTYPES[dtype].category, "float32") if dtype in DTYPES else "float32"


def _ordinary(value: Any) -> Any:
    """Returns an ordinary form of the value, which is the same object if it is ordinary."""
    match value:
        case Tensor(dtype=dtype) if value.neg or value.conj or dtype not in ORDINARY_DTYPES:
            return replace(with_dtype(value, _ordinary_dtype(dtype)), neg=False, conj=False)
        case Quantized() | Mkldnn() | Sparse() | Nested():
            return _ordinary(dense_form(value))
        case Constant(name) if name.startswith(("sparse_", "_mkldnn", "jagged")):
            return Constant("strided")
        case Constant(name) if name in (*DTYPES, *QUANTIZED_DTYPES) and name not in ORDINARY_DTYPES:
            return Constant(_ordinary_dtype(name))
        case tuple() if any(_ordinary(item) is not item for item in value):
            return tuple(map(_ordinary, value))
    return value


def is_exotic(case: Case) -> bool:
    return any(_ordinary(value) is not value for value in case.args.values())


def with_ordinary_tensors(case: Case) -> Case:
    return replace(case, args={name: _ordinary(value) for name, value in case.args.items()})
