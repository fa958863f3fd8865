"""How closely one product of a call has to agree with its reference, if at all."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from opfuzz.worker.operators.schemas import schema_of
from optriage.case import guarantees
from optriage.case.dtypes import DTYPES
from optriage.case.model import Case, Complex, Constant, Tensor
from optriage.case.schema import is_torchs
from optriage.case.tree import tensors, walk
from optriage.evidence.outcome import Product


class Precision(NamedTuple):
    rounding: float  # of one operation
    tolerance: float  # for a whole operator: far more than sound kernels differ by


_HALF, _SINGLE, _DOUBLE = (
    Precision(2**-10, 2e-2),
    Precision(2**-23, 1e-3),
    Precision(2**-40, 1e-5),
)
PRECISIONS = {
    "bfloat16": Precision(2**-7, 1e-1),
    **dict.fromkeys(("float16", "complex32"), _HALF),
    **dict.fromkeys(("float32", "complex64"), _SINGLE),
    **dict.fromkeys(("float64", "complex128"), _DOUBLE),
}
# Outside these, an intermediate value may overflow or vanish on one backend only.
_SMALLEST, _LARGEST, _LARGEST_INTEGER = 1e-6, 1e3, 1 << 18


class Tolerance(NamedTuple):
    exact: bool = False
    tolerance: float = 0.0  # relative, and absolute for values below 1
    noise: float = 0.0  # how far to move the inputs, to learn how much the result hangs on them
    elementwise: bool = False
    nan_counts: bool = False
    values_count: bool = True
    largest: float = math.inf  # a result above it is near enough to overflow


def _numbers(case: Case) -> Iterator[float]:
    for _, value in walk(case):
        for number in value.values[: value.storage_elements] if type(value) is Tensor else (value,):
            if isinstance(number, Complex):
                yield from (number.real, number.imag)
            elif isinstance(number, int | float):
                yield number


def _is_tame(number: float) -> bool:
    if isinstance(number, int):
        return abs(number) <= _LARGEST_INTEGER
    return not math.isfinite(number) or not number or _SMALLEST <= abs(number) <= _LARGEST


def _may_repeat_an_index(case: Case) -> bool:
    return any(
        DTYPES[tensor.dtype].category == "int"
        and (
            len(set(tensor.values[: tensor.storage_elements])) < tensor.numel
            or min(tensor.values) < 0  # type: ignore[operator, type-var]
        )
        for _, tensor in tensors(case)
    )


def _is_left_open(case: Case, product: Product, dtype: str) -> bool:
    operator = case.operator
    is_index = dtype == "int64" and ("arg" in operator or product.path not in ((), (0,)))
    return (
        schema_of(operator).random
        or (case.args.get("sorted") is False and is_torchs(operator))
        or dtype not in DTYPES
        or DTYPES[dtype].category == "bits"
        or guarantees.leaves_memory_unset(operator)
        or guarantees.has_many_answers(operator)
        or (is_index and guarantees.breaks_ties_freely(operator))
        or (guarantees.scatters(operator) and _may_repeat_an_index(case))
    )


def tolerance_for(case: Case, product: Product, dtype: str) -> Tolerance | str:
    """Returns the tolerance for a product of this `dtype`, or else says why there is none."""
    if _is_left_open(case, product, dtype):
        return "the result is random, has no numbers, or is left open"
    operator, numbers = case.operator, list(_numbers(case))
    dtypes = {dtype, *(tensor.dtype for _, tensor in tensors(case))}
    dtypes |= {value.name for _, value in walk(case) if type(value) is Constant}
    floating = dtypes & PRECISIONS.keys()
    adds_up = product.of == "gradient" or "backward" in operator
    whole = dtype not in PRECISIONS
    has_fractions = bool(floating) or any(type(number) is float for number in numbers)
    converts = has_fractions if whole else len(floating) > 1
    if guarantees.is_exact(operator) and not adds_up and not converts:
        return Tolerance(exact=True)
    if not all(map(_is_tame, numbers)) or any(
        DTYPES.get(name, ("",))[0] == "bits" for name in dtypes
    ):
        return "an input is huge, tiny or no number"
    finite = all(map(math.isfinite, numbers))
    if whole and guarantees.is_loose_on_integers(operator):
        return "integer results of such operators are left open"
    if whole and not has_fractions:
        return Tolerance(exact=True)
    if (
        whole
        and dtype != "bool"
        and (not finite or (dtype[0] == "u" and min(numbers, default=0) < 0))
    ):
        return "converting such a value to an integer is undefined"
    rounding, tolerance = max((PRECISIONS[name] for name in floating), default=_SINGLE)
    elementwise = schema_of(operator).elementwise
    if not elementwise:  # rounding errors add up along a dimension
        longest = max((size for _, tensor in tensors(case) for size in tensor.shape), default=1)
        tolerance *= max(1, math.sqrt(longest) / 16)
    carries_nan = elementwise or guarantees.propagates_nan(operator)
    return Tolerance(
        tolerance=0 if whole else tolerance,
        noise=rounding,
        elementwise=elementwise,
        nan_counts=carries_nan and not adds_up and not any("complex" in name for name in floating),
        values_count=finite
        or (elementwise and not adds_up and not any("complex" in n for n in floating)),
        largest=math.sqrt(min((DTYPES[name].highest for name in floating), default=math.inf)),
    )
