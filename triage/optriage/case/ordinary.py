"""Tells arguments that someone could pass by mistake from those that only a fuzzer would."""

import math

from optriage.case.dtypes import DTYPES, QUANTIZED_DTYPES
from optriage.case.exotic import ORDINARY_DTYPES
from optriage.case.model import (
    Case,
    Complex,
    Constant,
    Mkldnn,
    Quantized,
    Result,
    Storage,
    Tensor,
    Value,
)
from optriage.case.tree import path_text, walk

# Sizes and indices in the millions are everyday ones. Limits of integer types begin at 2^31.
_LARGEST_INTEGER = 1 << 24
_SMALLEST_REAL, _LARGEST_REAL = 1e-15, 1e15
_MOST_DIMENSIONS, _MOST_ITEMS = 6, 8
_RARE_KINDS: dict[type, str] = {
    Quantized: "is quantized",
    Mkldnn: "has oneDNN's layout",
    Storage: "is a storage",
    Result: "is another operator's private object",
}


def _is_extreme(number: object) -> bool:
    """NaN and infinity are not, since ordinary arithmetic gives them."""
    if isinstance(number, Complex):
        return _is_extreme(number.real) or _is_extreme(number.imag)
    if isinstance(number, float):
        is_moderate = _SMALLEST_REAL <= abs(number) <= _LARGEST_REAL
        return math.isfinite(number) and number != 0 and not is_moderate
    return isinstance(number, int) and abs(number) > _LARGEST_INTEGER


def _overlaps_oddly(tensor: Tensor) -> bool:
    """Whether its elements overlap other than by `expand`."""
    steps = zip(tensor.strides or (), tensor.shape, strict=False)
    reach = 0
    for step, size in sorted((step, size) for step, size in steps if step and size > 1):
        if step <= reach:
            return True
        reach += step * (size - 1)
    return False


def _oddity_of_tensor(tensor: Tensor) -> str:
    oddities = {
        f"has the dtype {tensor.dtype}": tensor.dtype not in ORDINARY_DTYPES,
        "has a huge size": any(map(_is_extreme, tensor.shape)),
        "holds an extreme number": any(map(_is_extreme, tensor.values)),
        f"has {len(tensor.shape)} dimensions": len(tensor.shape) > _MOST_DIMENSIONS,
        "is a negative view": tensor.neg,
        "has strides that overlap": _overlaps_oddly(tensor),
    }
    return next((text for text, holds in oddities.items() if holds), "")


def _oddity(value: Value) -> str:
    match value:
        case Tensor():
            return _oddity_of_tensor(value)
        case Constant(name) if name in (*DTYPES, *QUANTIZED_DTYPES):
            return "" if name in ORDINARY_DTYPES else f"is the dtype {name}"
        case Constant(name) if "mkldnn" in name:
            return "is oneDNN's layout"
        case tuple() if len(value) > _MOST_ITEMS:
            return f"has {len(value)} items"
    return "is an extreme number" if _is_extreme(value) else _RARE_KINDS.get(type(value), "")


def why_odd(case: Case) -> str:
    """Names the first argument that is not ordinary, and why. It is empty if all are."""
    said = (f"`{path_text(path)}` {odd}" for path, value in walk(case) if (odd := _oddity(value)))
    return next(said, "")
