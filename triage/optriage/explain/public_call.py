"""Looks for a call of a documented function that meets a bucket's fault, by running candidates."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from optriage.case.codec import pack
from optriage.case.model import Case
from optriage.confirm.rerun import Rerunner
from optriage.explain.breaks import BREAKABLE, breaks
from optriage.finding.model import NO_OPERATOR, Finding
from optriage.finding.runner import QUICK_SECONDS, Runner, Trial
from optriage.oracle.signature import signature

_MOST_SECONDS = 4.0
_MOST_SPELLINGS_BROKEN = 4


def _has_own_site(finding: Finding) -> bool:
    """Whether more than its operator names the fault. If not, any other fault would pass for it."""
    nameless = replace(finding, cases=(replace(finding.case, operator=NO_OPERATOR),))
    return signature(nameless) == signature(finding)


def public_findings(findings: Sequence[Finding], runner: Runner) -> Iterator[tuple[int, Finding]]:
    """Yields the number of each finding that a public call repeats, and that call's finding."""
    spent, tried, accepted = 0.0, set(), []

    def attempt(finding: Finding, case: Case) -> Finding | None:
        nonlocal spent
        if spent > _MOST_SECONDS or (key := pack(case)) in tried:
            return None
        tried.add(key)
        started, cases = runner.clock(), (*finding.cases[:-1], case)
        rerunner = Rerunner(runner, finding, lambda other: None)
        trial = Trial(cases, finding.detectors, len(cases) > 1, QUICK_SECONDS, rerunner.on_cpu)
        outcome, found = runner.run(trial)
        spent += runner.clock() - started
        if outcome.ending == "returned" and not found:
            accepted.append((finding, case))
        too_early = case.backward and outcome.ending == "died" and outcome.phase != "backward"
        if too_early and not _has_own_site(finding):
            return None
        return rerunner.alike_among(found, cases)

    for finding in findings:
        spellings = [finding.case] if finding.case.via else runner.public.spellings(finding.case)
        if found := next(filter(None, (attempt(finding, case) for case in spellings)), None):
            yield findings.index(finding), found
    # A function works out some of the operator's arguments itself, a gradient above all. The one
    # that was wrong may be among them, and another way to the same fault still be open.
    placed = [(finding, valid) for finding, valid in accepted if _has_own_site(finding)]
    for finding, valid in placed[:_MOST_SPELLINGS_BROKEN]:
        operator = runner.operator(valid.operator)
        broken = (case for cause in BREAKABLE for case in breaks(valid, operator, cause))
        if found := next(filter(None, (attempt(finding, case) for case in broken)), None):
            yield findings.index(finding), found
