"""Follows routes: valid public calls that were seen to lead to an operator.

A route is a case of that operator, whose `via` has the call and the links between their arguments.
"""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from optriage.case.dtypes import DTYPES
from optriage.case.model import (
    Alias,
    Case,
    Constant,
    Place,
    Route,
    Tensor,
    Value,
    elements_as,
    with_dtype,
    with_shape,
)
from optriage.case.tree import dense_form, is_whole_argument, value_at, with_value

_MISSING = (LookupError, AttributeError, TypeError)


def is_route(case: Case) -> bool:
    return bool(case.via and case.via.route)


def route_of(case: Case) -> Route:
    assert case.via and case.via.route
    return case.via.route


def valid_call(route: Case, operator: str) -> Case:
    """Returns the call that was seen, under the name of an overload."""
    assert route.via
    return replace(route, operator=operator, via=replace(route.via, route=None))


def _parted(place: Place) -> tuple[Place, Place]:
    """Parts it into the path of an argument or item, and what is meant of that tensor."""
    end = next((n for n in range(1, len(place)) if isinstance(place[n], str)), len(place))
    return place[:end], place[end:]


def _read(case: Case, place: Place) -> Any:
    path, part = _parted(place)
    value: Any = value_at(case, path)
    value = case.args[value.of] if isinstance(value, Alias) else value
    if part:
        value = getattr(dense_form(value), str(part[0]))
    return value[part[1]] if len(part) > 1 else value


def _written(call: Case, place: Place, new: Any) -> Case:
    path, part = _parted(place)
    old = value_at(call, path)
    value: Value = old
    match part, old:
        case (), Constant() if isinstance(new, str):
            value = Constant(new)
        case (), _:
            value = new
        case ("dtype",), Tensor() if isinstance(new, str) and new in DTYPES:
            value = with_dtype(old, new)
        case ("values",), Tensor():
            value = replace(old, values=elements_as(new, old.dtype))
        case ("shape", int(dim)), Tensor() if type(new) is int and new >= 0:
            value = with_shape(old, (*old.shape[:dim], new, *old.shape[dim + 1 :]))
    return with_value(call, path, value)


def followed(route: Case, case: Case, links: Iterable[tuple[Place, Place]]) -> Case:
    """Gives the route's call what `case` has at the other end of the links, where it has that."""
    call = valid_call(route, case.operator)
    for ours, theirs in links:
        try:
            call = _written(call, ours, _read(case, theirs))
        except _MISSING:  # another overload, a shorter list or a lower rank
            continue
    return call


def reach(route: Case) -> int:
    """Scores how much of the operator's arguments the public call decides."""
    places = [theirs for _, theirs in route_of(route).links]
    whole = {place[0] for place in places if is_whole_argument(place)}
    return len(whole) + len({place[0] for place in places})
