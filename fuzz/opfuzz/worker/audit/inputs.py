"""What sort of numbers a call computes with: how precise, how large, and whether finite."""

import math
from typing import Any, NamedTuple

import torch

from opfuzz.worker.audit.call import Call, dtype_name, is_inexact, once_per_call
from opfuzz.worker.call.results import is_dense
from opfuzz.worker.compare.comparison import dense_values
from opfuzz.worker.compare.tolerance import PRECISIONS, Precision

# Past these a product of a few inputs can overflow or vanish, which torch documents as a limit.
_EXTREME = {"float16": 255.0, "complex32": 255.0, "float64": 1e75, "complex128": 1e75}
_USUAL_EXTREME = 1e9


class Inputs(NamedTuple):
    dtypes: frozenset[str]  # the floating ones
    is_finite: bool
    has_fractions: bool  # a floating tensor or number is among them
    largest: float  # of the finite ones, in magnitude
    smallest: float  # likewise, but for zeros
    lowest: float

    @property
    def is_complex(self) -> bool:
        return any(name.startswith("complex") for name in self.dtypes)

    def with_result(self, dtype: Any) -> "Inputs":
        return self._replace(dtypes=self.dtypes | ({dtype_name(dtype)} & PRECISIONS.keys()))

    @property
    def precision(self) -> Precision:
        return max((PRECISIONS[name] for name in self.dtypes), default=PRECISIONS["float32"])

    @property
    def is_extreme(self) -> bool:
        limits = (_EXTREME.get(name, _USUAL_EXTREME) for name in self.dtypes)
        limit = min(limits, default=_USUAL_EXTREME)
        return self.largest > limit or self.smallest < 1 / limit


def real_parts(tensor: Any) -> Any:
    """Gives a tensor in double precision, and a complex one with its parts in a last dimension."""
    if tensor.is_complex():
        return torch.view_as_real(tensor.to(torch.complex128).resolve_conj().resolve_neg())
    return tensor.double()


@once_per_call
def inputs_of(call: Call) -> Inputs:
    outs = {one.name for one in call.schema.parameters if one.is_out}
    pairs = zip(call.paths, call.tensors, strict=True)
    tensors = [t if is_dense(t) else dense_values(t) for path, t in pairs if path[0] not in outs]
    scalars = list(call.scalars())
    parts = [real_parts(tensor).flatten() for tensor in tensors]
    parts.append(torch.view_as_real(torch.tensor(scalars, dtype=torch.complex128)).flatten())
    numbers = torch.cat(parts)
    finite = numbers[numbers.isfinite()]
    sizes = finite[finite != 0].abs()
    named = (value for value in call.arguments.values() if isinstance(value, torch.dtype))
    dtypes = map(dtype_name, (*(tensor.dtype for tensor in call.tensors), *named))
    return Inputs(
        dtypes=frozenset(dtypes).intersection(PRECISIONS),
        is_finite=len(finite) == len(numbers),
        has_fractions=any(map(is_inexact, tensors)) or any(type(s) is not int for s in scalars),
        largest=float(sizes.max()) if len(sizes) else 0.0,
        smallest=float(sizes.min()) if len(sizes) else math.inf,
        lowest=float(finite.min()) if len(finite) else 0.0,
    )
