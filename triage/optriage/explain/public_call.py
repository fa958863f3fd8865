"""Looks for a public call that meets a bucket's fault, by running candidates."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from optriage.case.codec import pack
from optriage.case.model import Case
from optriage.case.validity import problem_with
from optriage.confirm.lookahead import foreseen
from optriage.confirm.rerun import Rerunner
from optriage.explain.breaks import BREAKABLE, breaks
from optriage.explain.route_calls import broken_routes, carried_over, carried_singly, in_dtype_of
from optriage.finding.model import Finding
from optriage.finding.runner import Runner
from optriage.oracle.signature import has_own_site

_MOST_SECONDS = 4.0
_MOST_SPELLINGS_BROKEN, _MOST_FINDINGS_ROUTED = 4, 2
# Tries of one step, for one finding. Most buckets have no public call, and use them all up.
_MOST_SPELLINGS, _MOST_BREAKS = 100, 250
_MOST_CARRIED, _MOST_ROUTE_BREAKS = 16, 48
_MOST_OBVIOUS = 4


class _Search:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._spent, self._tried = runner, 0.0, set[bytes]()
        self._has_stepped = False
        self.accepted: list[tuple[Finding, Case]] = []

    def _attempt(self, finding: Finding, rerunner: Rerunner, case: Case) -> Finding | None:
        cases = (*finding.cases[:-1], case)
        outcome, found = self._runner.run(rerunner.experiment(cases))
        if outcome.ending == "returned" and not found:
            self.accepted.append((finding, case))
        too_early = case.backward and outcome.ending == "died" and outcome.phase != "backward"
        if too_early and not has_own_site(finding):
            return None
        return rerunner.alike_among(found, cases)

    def _new(self, finding: Finding, cases: Iterable[Case]) -> Iterator[Case]:
        for case in cases:
            if (key := pack(case)) not in self._tried and _suits(finding, case):
                self._tried.add(key)
                yield case

    def first(self, finding: Finding, cases: Iterable[Case], most: int) -> Finding | None:
        """Runs up to `most` new cases, until one fails like the finding."""
        if self._spent > _MOST_SECONDS:
            return None
        runner, rerunner = self._runner, Rerunner(self._runner, finding, lambda other: None)
        new, earlier = islice(self._new(finding, cases), most), finding.cases[:-1]
        last = runner.clock()
        for case in foreseen(runner, new, lambda case: rerunner.experiment((*earlier, case))):
            found, now = self._attempt(finding, rerunner, case), runner.clock()
            if case.via and case.via.is_optimizer and not self._has_stepped:
                self._has_stepped = (
                    True  # the first may have waited for torch to import its compiler
                )
            else:
                self._spent += now - last
            if found or self._spent > _MOST_SECONDS:
                return found
            last = now
        return None


def _suits(finding: Finding, case: Case) -> bool:
    """Whether the call can be judged. A step changes its tensors, so it cannot be made twice."""
    reuses_tensors = finding.detectors.audit or finding.kind == "leak"
    return not (reuses_tensors and case.via and case.via.grad) and not problem_with(case)


def public_findings(
    findings: Sequence[Finding], runner: Runner, with_breaks: bool = True
) -> Iterator[tuple[int, Finding]]:
    """Yields the number of each finding that a public call repeats, and that call's finding."""
    for finding, found in _searched(findings, runner, with_breaks):
        if found:
            yield findings.index(finding), found


def obvious_public_finding(finding: Finding, runner: Runner) -> Finding | None:
    """Tries only the few likeliest public calls, which takes a few milliseconds."""
    if finding.case.via:
        return finding
    search, public = _Search(runner), runner.public
    found = search.first(finding, public.spellings(finding.case), _MOST_OBVIOUS)
    if found is None and has_own_site(finding) and (routes := public.routes(finding.case.operator)):
        return search.first(
            finding, carried_over(in_dtype_of(finding.case, routes), finding.case), _MOST_OBVIOUS
        )
    return found


def _searched(
    findings: Sequence[Finding], runner: Runner, with_breaks: bool
) -> Iterator[tuple[Finding, Finding | None]]:
    search = _Search(runner)
    for finding in findings:
        spellings = [finding.case] if finding.case.via else runner.public.spellings(finding.case)
        yield finding, search.first(finding, spellings, _MOST_SPELLINGS)
    accepted = [(finding, valid) for finding, valid in search.accepted if has_own_site(finding)]
    routed = [
        (finding, routes)
        for finding in findings
        if not finding.case.via and has_own_site(finding)
        if (routes := in_dtype_of(finding.case, runner.public.routes(finding.case.operator)))
    ]
    for carried in (carried_over, carried_singly):
        for finding, routes in routed[:_MOST_FINDINGS_ROUTED]:
            yield finding, search.first(finding, carried(routes, finding.case), _MOST_CARRIED)
    if not with_breaks:
        return
    # A function works out some of the operator's arguments itself, a gradient above all. The one
    # that was wrong may be among them, and another way to the same fault still be open.
    for finding, valid in accepted[:_MOST_SPELLINGS_BROKEN]:
        operator = runner.operator(valid.operator)
        broken = (case for cause in BREAKABLE for case in breaks(valid, operator, cause))
        yield finding, search.first(finding, broken, _MOST_BREAKS)
    done = {valid.via.function for _, valid in accepted if valid.via}
    for finding, routes in routed[:1]:
        others = [route for route in routes if route.via and route.via.function not in done]
        broken_calls = broken_routes(others, finding.case, runner.operator(finding.case.operator))
        yield finding, search.first(finding, broken_calls, _MOST_ROUTE_BREAKS)
