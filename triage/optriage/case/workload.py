"""Whether a case asks for so much work that it may take long without being hung."""

import math
from typing import Any

from msgspec.structs import replace

from optriage.case.model import Case, Complex, Result, Sparse, Tensor, Value, with_shape
from optriage.case.tree import map_leaves, walk

# Any number may be a size or a repeat count, and several multiply: 16 is about the most for which
# a five-deep loop ends within the time limit.
_LARGEST_SMALL_NUMBER = 16
_MOST_SMALL_ELEMENTS = 4096


def _is_large(value: Value) -> bool:
    match value:
        case Tensor(shape=shape, values=values):
            elements = math.prod(size or 1 for size in shape)
            return elements > _MOST_SMALL_ELEMENTS or any(map(_is_large, (*shape, *values)))
        case Sparse(shape=shape):
            return any(map(_is_large, shape))
        case Result(inner):
            return may_be_slow(inner)
        case Complex(real, imag):
            return _is_large(real) or _is_large(imag)
        case int() | float():
            # A tiny step or tolerance asks for as much work as a huge count. NaN and infinity ask
            # for none that could ever end.
            return _LARGEST_SMALL_NUMBER < abs(value) < math.inf or 0 < abs(value) < 1e-6
    return False


def large_values(case: Case) -> int:
    return sum(_is_large(value) for _, value in walk(case))


def may_be_slow(case: Case) -> bool:
    return large_values(case) > 0


def with_small_numbers(case: Case) -> Case:
    """Makes everything large in a call small. If it still runs out of time, size was not why."""

    def shrunk(value: Any) -> Any:
        if isinstance(value, Tensor):
            small = with_shape(value, tuple(min(size, 2) for size in value.shape))
            return replace(small, values=tuple(map(shrunk, value.values)))
        if isinstance(value, int | float) and _is_large(value):
            return type(value)(math.copysign(2, value))
        return value

    return map_leaves(case, shrunk)
