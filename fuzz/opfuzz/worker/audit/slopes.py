"""A call as a real function of one number, and that function's slope in each mode of autograd.

The number moves some inputs along seeded directions, and a seeded cotangent sums the result up.
optriage/checks/audits/derivatives.py writes the same function as source.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch
from torch.autograd import forward_ad

from opfuzz.worker.audit.answers import Doubt, Lack, Rejected
from opfuzz.worker.audit.call import Call, is_inexact
from optriage.checks.audits.derivatives import COTANGENT_SEED
from optriage.evidence.outcome import Product

Function: TypeAlias = Callable[[Any], Any]
# autograd's stand-ins for a backward that nobody has written.
_PLACEHOLDERS = ("NotImplemented", "Error")


def seeded(like: Any, seed: int) -> Any:
    return torch.randn(like.shape, dtype=like.dtype, generator=torch.Generator().manual_seed(seed))


class Line:
    """The weighted sum of one result, as inputs go along `directions`, which are by number."""

    def __init__(self, call: Call, product: Product, directions: Mapping[int, Any]) -> None:
        self.call, self.product, self.directions = call, product, directions
        self._cotangent = seeded(call.results[product], COTANGENT_SEED)
        self._dtype = self._cotangent.real.dtype
        self._tensors = call.tensors

    def beside(self, distance: float, seed: int) -> "Line":
        """Returns the line through a point nearby."""
        other = Line(self.call, self.product, self.directions)
        other._tensors = [
            t + distance * seeded(t, seed + number) if is_inexact(t) else t
            for number, t in enumerate(self._tensors)
        ]
        return other

    def at(self, place: float) -> Any:
        return torch.tensor(place, dtype=self._dtype)

    @property
    def size(self) -> float:
        """The sum of its terms' magnitudes, which its rounding error is a share of."""
        return float((self.call.results[self.product] * self._cotangent).abs().sum())

    def __call__(self, place: Any) -> Any:
        moved = [
            t + place * self.directions[number] if number in self.directions else t
            for number, t in enumerate(self._tensors)
        ]
        result = self.call(moved).get(self.product)
        if result is None or result.shape != self._cotangent.shape:
            raise Doubt("the values decide the shape of the result")
        return (result * self._cotangent).sum().real


def _has_placeholder(value: Any) -> bool:
    nodes, seen = [value.grad_fn], set()
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            if node.name().endswith(_PLACEHOLDERS):
                return True
            seen.add(node)
            nodes += (following for following, _ in node.next_functions)
    return False


def gradient(call: Call, value: Any, inputs: Any, create_graph: bool = False) -> Any:
    """Runs a backward pass. torch.autograd.grad would import sympy, and check much."""
    if not value.requires_grad or _has_placeholder(value):
        raise Lack("it has no backward")
    engine = torch.autograd.Variable._execution_engine
    seeds = (torch.ones_like(value),)
    try:
        (found,) = call.bench.invoke(
            lambda: engine.run_backward(
                (value,), seeds, create_graph, create_graph, (inputs,), True, accumulate_grad=False
            )
        )
    except Exception as error:
        raise Rejected(error) from None
    if found is None:
        raise Lack("it has no backward")
    return found


def backward_slope(call: Call, function: Function, create_graph: bool = False) -> Function:
    def slope(place: Any) -> Any:
        place = place if place.requires_grad else place.requires_grad_()
        return gradient(call, function(place), place, create_graph)

    return slope


def forward_slope(function: Function) -> Function:
    def slope(place: Any) -> Any:
        with forward_ad.dual_level():
            value = function(forward_ad.make_dual(place, torch.ones_like(place)))
            if (tangent := forward_ad.unpack_dual(value).tangent) is None:
                raise Lack("it has no forward-mode rule")
            return tangent

    return slope


def nested_slope(function: Function) -> Function:
    """Gives forward mode in the one form that can be nested."""
    return lambda place: torch.func.jvp(function, (place,), (torch.ones_like(place),))[1]
