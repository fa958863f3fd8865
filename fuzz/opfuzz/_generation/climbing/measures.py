"""The numbers of an argument that a check may look at, and how to give one another value."""

import math
from typing import Any, Literal, NamedTuple

from opfuzz._generation.pools import is_too_large
from optriage.case.model import Case, Tensor, with_shape

_MOST_ITEMS, _MOST_DIMS = 12, 6


def first_tensor(value: object) -> Tensor | None:
    item = value[0] if type(value) is tuple and value else value
    return item if type(item) is Tensor else None


def with_argument(case: Case, name: str, value: Any) -> Case:
    return Case(case.operator, case.args | {name: value})


def with_tensors(case: Case, name: str, change: Any) -> Case:
    """Applies `change` to the argument, or to each tensor of a list."""

    def visit(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(visit, value))
        changed = change(value) if type(value) is Tensor else None
        return value if changed is None or is_too_large(changed) else changed

    return with_argument(case, name, visit(case.args[name]))


def _of_rank(shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
    """Keeps the elements, and as many of the first sizes as it can."""
    if rank >= len(shape):
        return shape + (1,) * (rank - len(shape))
    return (*shape[: rank - 1], math.prod(shape[rank - 1 :])) if rank else ()


class Measure(NamedTuple):
    """Of a list, `items` is about the list itself, and any other about each of its items."""

    argument: str
    what: Literal["value", "items", "rank", "numel", "size"]
    dim: int = 0

    def read(self, case: Case) -> int | None:
        value: Any = case.args.get(self.argument)
        if self.what == "items":
            return len(value) if type(value) is tuple else None
        if self.what == "value":
            item = value[0] if type(value) is tuple and value else value
            return int(item) if type(item) in (int, bool) else None
        if (tensor := first_tensor(value)) is None:
            return None
        if self.what == "size":
            has_it = -len(tensor.shape) <= self.dim < len(tensor.shape)
            return tensor.shape[self.dim] if has_it else None
        return len(tensor.shape) if self.what == "rank" else tensor.numel

    def put(self, case: Case, number: int) -> Case:
        """Returns the case with this number, or as it is where that cannot be."""
        name = self.argument
        value: Any = case.args.get(name)
        if self.read(case) is None or abs(number) >= 2**31:
            return case
        if self.what == "value" and type(value) is tuple:
            return with_argument(case, name, (type(value[0])(number),) * len(value))
        if self.what == "value":
            return with_argument(case, name, bool(number) if type(value) is bool else number)
        if number < 0 or number > {"items": _MOST_ITEMS, "rank": _MOST_DIMS}.get(self.what, number):
            return case
        if type(value) is tuple and self.what == "items":
            return with_argument(case, name, (value + value[-1:] * number)[:number])
        return with_tensors(case, name, lambda t: with_shape(t, self._shape(t.shape, number)))

    def _shape(self, shape: tuple[int, ...], number: int) -> tuple[int, ...]:
        if self.what == "rank":
            return _of_rank(shape, number)
        if self.what == "numel":
            rest = math.prod(shape[1:])
            if rest and not number % rest:
                return (number // rest, *shape[1:])
            return (number, *[1] * len(shape[1:]))
        if not -len(shape) <= self.dim < len(shape):
            return shape
        return (*shape[: self.dim], number, *shape[self.dim :][1:])


def measures_of(case: Case, name: str) -> list[Measure]:
    """Lists its sizes, its number of items and its value, as far as it has them."""
    tensor = first_tensor(case.args.get(name))
    sizes = [Measure(name, "size", dim) for dim in range(len(tensor.shape) if tensor else 0)]
    others = (Measure(name, "items"), Measure(name, "value"))
    return sizes + [one for one in others if one.read(case) is not None]
