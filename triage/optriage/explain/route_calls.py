"""Makes public calls that may meet an operator's fault, from the routes to that operator."""

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest

from msgspec.structs import replace

from optriage.case.dtypes import is_floating
from optriage.case.model import Case, Tensor
from optriage.case.ordinary import why_odd
from optriage.case.routes import followed, route_of, valid_call
from optriage.case.schema import Operator
from optriage.case.tree import swap_dtype, tensors, walk
from optriage.explain.breaks import BREAKABLE, breaks
from optriage.finding.cause import CauseClass


def _in_turns(lists: Sequence[Sequence[Case]]) -> Iterator[Case]:
    return filter(None, chain.from_iterable(zip_longest(*lists)))


def in_dtype_of(case: Case, routes: Sequence[Case]) -> list[Case]:
    """Gives the routes the case's first floating dtype, since each may have a kernel of its own."""
    dtype = next((t.dtype for _, t in tensors(case) if is_floating(t.dtype)), "float32")
    return [swap_dtype(route, "float32", dtype) for route in routes]


def carried_over(routes: Sequence[Case], case: Case) -> Iterator[Case]:
    """Yields each route's call with all that it can take of the case."""
    for route in routes:
        links = route_of(route).links
        yield (call := followed(route, case, links))
        assert call.via
        # An optional tensor that has not followed, such as a mask, may no longer fit.
        taken = {ours[0] for ours, _ in links if len(ours) == 1}
        left = {n for _, n in call.via.keywords if type(call.args.get(n)) is Tensor} - taken
        yield replace(call, args={name: v for name, v in call.args.items() if name not in left})


def carried_singly(routes: Sequence[Case], case: Case) -> Iterator[Case]:
    """Yields valid calls with one argument of the case, as its others may not get past a check."""

    def each(route: Case) -> list[Case]:
        links = route_of(route).links
        names = dict.fromkeys(ours[0] for ours, _ in links)
        return [followed(route, case, [one for one in links if one[0][0] == n]) for n in names]

    return _in_turns([each(route) for route in routes])


def _suspected(case: Case) -> list[CauseClass]:
    """Lists the classes of causes that the case has the looks of."""
    values = [value for _, value in walk(case)]
    looks: dict[CauseClass, bool] = {
        "empty tensor": any(isinstance(v, Tensor) and 0 in v.shape for v in values),
        "overflow": "extreme number" in why_odd(case),
        "zero or negative parameter": any(type(v) is int and v <= 0 for v in values),
        "layout": any(isinstance(v, Tensor) and v.strides is not None for v in values),
    }
    return [cause for cause, holds in looks.items() if holds]


def broken_routes(routes: Sequence[Case], case: Case, operator: Operator) -> Iterator[Case]:
    """Yields valid calls with one break, first of the classes that the case suggests."""
    calls = [valid_call(route, case.operator) for route in routes]
    suspected = _suspected(case)
    for causes in (suspected, [cause for cause in BREAKABLE if cause not in suspected]):
        yield from _in_turns([breaks(call, operator, cause) for cause in causes for call in calls])
