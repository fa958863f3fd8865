"""A call as a real function of one number, and that function's slope in each mode of autograd.

The number moves some inputs along seeded directions, and a seeded cotangent sums the result up.
optriage/checks/audits/derivatives.py writes the same function as source.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from opfuzz.worker.audit.answers import Doubt, Lack, Rejected
from opfuzz.worker.audit.call import Call, is_inexact
from opfuzz.worker.call.results import is_dense
from optriage.case import guarantees
from optriage.checks.audits.derivatives import COTANGENT_SEED
from optriage.evidence.outcome import Product

# autograd's stand-ins for a backward that nobody has written.
_PLACEHOLDERS = ("NotImplemented", "Error")
_source = torch.Generator()


def seeded(like: Any, seed: int) -> Any:
    return torch.randn(like.shape, dtype=like.dtype, generator=_source.manual_seed(seed))


def is_square(value: Any) -> bool:
    is_matrix = isinstance(value, torch.Tensor) and value.dim() > 1 and is_inexact(value)
    return is_matrix and value.size(-1) == value.size(-2)


def structure_of(call: Call) -> str:
    """Names the set of matrices that the operator takes, if it does not take all."""
    if guarantees.takes_triangles(call.operator):
        default = next((p.default for p in call.schema.parameters if p.name == "upper"), False)
        return "triu" if call.arguments.get("upper", default) else "tril"
    is_hermitian = guarantees.takes_hermitians(call.operator) or call.arguments.get("hermitian")
    return "hermitian" if is_hermitian else ""


def structured(call: Call) -> Call:
    """Returns the call with its square matrices kept in that set, wherever they move."""
    if not (structure := structure_of(call)):
        return call

    def kept(matrix: Any) -> Any:
        if structure == "hermitian":
            return (matrix + matrix.mH) / 2
        return getattr(matrix, structure)()

    def function(**arguments: Any) -> Any:
        return call.function(**{k: kept(v) if is_square(v) else v for k, v in arguments.items()})

    return Call(call.operator, function, call.arguments, call.bench, call.via)


def _has_placeholder(value: Any) -> bool:
    nodes, seen = [value.grad_fn], set()
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            if node.name().endswith(_PLACEHOLDERS):
                return True
            seen.add(node)
            nodes += (following for following, _ in node.next_functions)
    return False


def gradients(
    call: Call, value: Any, cotangent: Any, inputs: Sequence[Any], create_graph: bool = False
) -> list[Any]:
    """Runs a backward pass, as torch.autograd.grad does, which would import sympy."""
    if not value.requires_grad or _has_placeholder(value):
        raise Lack("it has no backward")
    run = torch.autograd.Variable._execution_engine.run_backward
    arguments = (value,), (cotangent,), create_graph, create_graph, tuple(inputs), True
    try:
        found = call.bench.invoke(lambda: run(*arguments, accumulate_grad=False))
    except Exception as error:
        raise Rejected(error) from None
    if all(one is None for one in found):
        raise Lack("it has no backward")
    return [one if one is None or is_dense(one) else one.to_dense() for one in found]


class Line:
    """The weighted sum of one result, as some inputs go along `directions`, which are by number."""

    def __init__(
        self, call: Call, product: Product, directions: dict[int, Any], through: Any = None
    ) -> None:
        self.call, self.product, self.directions = call, product, directions
        self._cotangent = seeded(call.results[product], COTANGENT_SEED)
        self._tensors = through or call.tensors

    def beside(self, distance: float, seed: int) -> "Line":
        """Returns the line through a point nearby."""
        point = [
            t + distance * seeded(t, seed + number) if is_inexact(t) else t
            for number, t in enumerate(self._tensors)
        ]
        return Line(self.call, self.product, self.directions, point)

    @property
    def size(self) -> float:
        """The sum of its terms' magnitudes, which its rounding error is a share of."""
        return float((self.call.results[self.product] * self._cotangent).abs().sum())

    def _moved(self, place: float) -> list[Any]:
        return [self._tensors[n].add(step, alpha=place) for n, step in self.directions.items()]

    def _result(self, *moved: Any) -> Any:
        tensors = list(self._tensors)
        for number, tensor in zip(self.directions, moved, strict=True):
            tensors[number] = tensor
        result = self.call(tensors).get(self.product)
        if result is None or result.shape != self._cotangent.shape:
            raise Doubt("the values decide the shape of the result")
        return result

    def _weighted(self, result: Any) -> float:
        return float((result * self._cotangent).sum().real)

    def _along(self, found: list[Any]) -> Any:
        pairs = zip(found, self.directions.values(), strict=True)
        return sum((one.conj() * step).sum().real for one, step in pairs if one is not None)

    def value(self, place: float) -> float:
        return self._weighted(self._result(*self._moved(place)))

    def backward(self, place: float = 0.0) -> float:
        leaves = [tensor.requires_grad_() for tensor in self._moved(place)]
        cotangent = self._cotangent.conj().resolve_conj()
        return float(self._along(gradients(self.call, self._result(*leaves), cotangent, leaves)))

    def twice_backward(self) -> float:
        leaves = [tensor.requires_grad_() for tensor in self._moved(0.0)]
        cotangent = self._cotangent.conj().resolve_conj()
        slope = self._along(gradients(self.call, self._result(*leaves), cotangent, leaves, True))
        return float(self._along(gradients(self.call, slope, torch.ones_like(slope), leaves)))

    def forward(self) -> float:
        with forward_ad.dual_level():
            duals = map(forward_ad.make_dual, self._moved(0.0), self.directions.values())
            tangent = forward_ad.unpack_dual(self._result(*duals)).tangent
        if tangent is None:
            raise Lack("it has no forward-mode rule")
        return self._weighted(tangent)

    def twice_forward(self) -> float:
        steps = tuple(self.directions.values())

        def tangent(*moved: Any) -> Any:
            return torch.func.jvp(self._result, moved, steps)[1]

        return self._weighted(torch.func.jvp(tangent, tuple(self._moved(0.0)), steps)[1])
