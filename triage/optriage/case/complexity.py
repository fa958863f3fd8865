"""The one order of simplicity that minimizing follows."""

import math
from typing import NamedTuple

from optriage.case.dtypes import DTYPES
from optriage.case.model import Alias, Case, Complex, Constant, Element, Quantized, Sparse, Tensor
from optriage.case.tree import walk

_DTYPE_RANK = {name: rank for rank, name in enumerate(DTYPES)}


class Complexity(NamedTuple):
    """Compared field by field; lower is simpler."""

    calls: int
    # An empty tensor tells a story of its own, so it stays only where the fault needs it.
    empty_dimensions: int
    parts: int
    elements: int
    dimensions: int
    quirks: int
    numbers: float


def _number_cost(value: Element) -> float:
    if isinstance(value, Complex):
        return 1 + _number_cost(value.real) + _number_cost(value.imag)
    if not math.isfinite(value):
        return 2000
    negative = math.copysign(1, value) < 0
    return math.log2(1 + abs(value)) + 0.75 * negative + len(repr(abs(value) % 1 or "")) * 2 - 4


def complexity(cases: tuple[Case, ...]) -> Complexity:
    empty = parts = elements = dimensions = quirks = 0
    numbers = 0.0
    for case in cases:
        parts += case.backward + len(case.args) + bool(case.via and case.via.inference)
        for _, value in walk(case):
            parts += value is not None
            match value:
                case Tensor():
                    empty += value.shape.count(0)
                    elements += math.prod(size or 1 for size in value.shape)
                    dimensions += len(value.shape) or 1  # a vector is plainer than a 0-d tensor
                    quirks += _DTYPE_RANK[value.dtype] + (value.strides is not None)
                    quirks += bool(value.offset) + value.conj + value.neg + (not value.shape)
                    quirks += value.device is not None
                    numbers += sum(1 + _number_cost(element) for element in value.values)
                case Sparse():
                    elements += sum(value.shape)
                case Quantized():
                    quirks += (value.axis is not None) + (value.dtype != "quint8")
                    quirks += (value.scale != 1) + (value.zero_point != 0)
                case Alias():
                    parts += 1
                case Constant():
                    quirks += _DTYPE_RANK.get(value.name, 0)
                case bool() | int() | float() | Complex():
                    numbers += _number_cost(value)
                case str():
                    numbers += len(value)
    return Complexity(len(cases), empty, parts, elements, dimensions, quirks, numbers)
