"""Looks for a bucket's fault one change away from a valid call.

Minimizing breaks whatever the fault comes before, and then no one change can mend the call.
"""

from collections.abc import Iterator, Sequence
from itertools import repeat

from msgspec.structs import replace

from optriage.case.codec import pack
from optriage.case.complexity import complexity
from optriage.case.model import Case
from optriage.case.validity import problem_with
from optriage.confirm.lookahead import foreseen
from optriage.confirm.rerun import Rerunner
from optriage.explain.breaks import BREAKABLE, breaks
from optriage.finding.model import Finding

_MOST_SECONDS = 6.0
_MOST_TRANSPLANTED, _MOST_BROKEN = 24, 4


def _likeness(valid: Case, failing: Case) -> tuple[object, ...]:
    """Ranks a valid call, lower first. Layouts and switches pick the kernel, so they count most."""
    kinds = sum(type(valid.args.get(name)) is not type(v) for name, v in failing.args.items())
    switches = sum(
        valid.args.get(n, v) != v for n, v in failing.args.items() if type(v) in (bool, str)
    )
    measure = complexity((valid,))
    return (
        measure.empty_dimensions,
        kinds,
        switches,
        measure.elements > 4096,
        measure.quirks,
        measure.elements,
    )


def _transplants(valid: Case, failing: Sequence[Case]) -> Iterator[Case]:
    for source in failing:
        for name, value in source.args.items():
            yield replace(valid, args={**valid.args, name: value})


def near_valid(
    findings: Sequence[Finding], valid_calls: Sequence[Case], rerunner: Rerunner
) -> Iterator[tuple[Finding, Case]]:
    """Yields failing calls near an operator's valid ones, each with the one that it came from."""
    first, runner = findings[0], rerunner.runner
    operator, failing = runner.operator(first.case.operator), [f.case for f in findings]
    usable = (replace(case, backward=first.case.backward) for case in valid_calls)
    likeliest = sorted(usable, key=lambda case: _likeness(case, first.case))[:_MOST_TRANSPLANTED]

    def candidates() -> Iterator[tuple[Case, Case]]:
        for valid in likeliest[:_MOST_BROKEN]:
            yield from zip(_transplants(valid, failing), repeat(valid))
            for cause in BREAKABLE:
                yield from zip(breaks(valid, operator, cause), repeat(valid))
        for valid in likeliest[_MOST_BROKEN:]:
            yield from zip(_transplants(valid, failing), repeat(valid))

    def distinct() -> Iterator[tuple[Case, Case]]:
        tried = set()
        for case, valid in candidates():
            if (key := pack(case)) not in tried and not problem_with(case):
                tried.add(key)
                yield case, valid

    spent, last = 0.0, runner.clock()
    for case, valid in foreseen(runner, distinct(), lambda pair: rerunner.experiment(pair[:1])):
        found = rerunner.fails_in_experiment((case,))
        spent += runner.clock() - last
        if found:
            yield found, valid
        if spent > _MOST_SECONDS:
            return
        last = runner.clock()
