"""Looks for a call of a documented function that meets a bucket's fault, by running candidates."""

import time
from collections.abc import Iterator, Sequence

from optriage._breaks import BREAKABLE, breaks
from optriage._case import Case
from optriage._codec import pack
from optriage._confirm import Replayer
from optriage._finding import Finding
from optriage._runner import QUICK_SECONDS, Runner, Trial

_MOST_SECONDS = 4.0
_MOST_SPELLINGS_BROKEN = 4


def public_findings(
    findings: Sequence[Finding], runner: Runner
) -> Iterator[tuple[Finding, Finding]]:
    """Each of a bucket's `findings` that a public call repeats, with that call's finding."""
    spent, tried, accepted = 0.0, set(), []

    def attempt(finding: Finding, case: Case) -> Finding | None:
        nonlocal spent
        if spent > _MOST_SECONDS or (key := pack(case)) in tried:
            return None
        tried.add(key)
        started, cases = time.monotonic(), (*finding.cases[:-1], case)
        replayer = Replayer(runner, finding, lambda other: None)
        trial = Trial(cases, finding.detectors, len(cases) > 1, QUICK_SECONDS, replayer.on_cpu)
        outcome, found = runner.run(trial)
        spent += time.monotonic() - started
        if outcome.ending == "returned" and not found:
            accepted.append((finding, case))
        return replayer.if_alike(found, cases)

    for finding in findings:
        spellings = [finding.case] if finding.case.via else runner.public.spellings(finding.case)
        if found := next(filter(None, (attempt(finding, case) for case in spellings)), None):
            yield finding, found
    # A function works out some of the operator's arguments itself, a gradient above all. The one
    # that was wrong may be among them, and another way to the same fault still be open.
    for finding, valid in accepted[:_MOST_SPELLINGS_BROKEN]:
        operator = runner.operator(valid.operator)
        broken = (case for cause in BREAKABLE for case in breaks(valid, operator, cause))
        if found := next(filter(None, (attempt(finding, case) for case in broken)), None):
            yield finding, found
