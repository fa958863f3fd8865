"""Finds the operator inside a composite one that shows its fault by itself."""

from msgspec.structs import replace

from optriage.case.codec import pack
from optriage.case.schema import family, is_torchs, namespace_of
from optriage.checks import check_of
from optriage.finding.model import SLOW_KINDS, Finding
from optriage.finding.runner import QUICK_SECONDS, Runner, Trial
from optriage.oracle.judging import excuse_for
from optriage.oracle.signature import has_own_site

_MOST_DEPTH = 6


def _owner(operator: str) -> str:
    return "torch" if is_torchs(operator) else namespace_of(operator)


def _fault(finding: Finding) -> tuple[object, ...]:
    return finding.check, check_of(finding).rule(finding), finding.device, excuse_for(finding)


def _one_level_in(outer: Finding, runner: Runner) -> Finding | None:
    trial = Trial(outer.cases, outer.detectors, False, QUICK_SECONDS, outer.device == "cpu")
    calls = runner.run(trial._replace(traces=True)).outcome.inner_calls.cases
    for case in {pack(case): case for case in calls}.values():
        if _owner(case.operator) == _owner(outer.case.operator) and runner.can_run(case):
            for found in runner.run(trial._replace(cases=(case,))).findings:
                if _fault(found) == _fault(outer) and found.case.operator == case.operator:
                    return found
    return None


def innermost(minimized: Finding, runner: Runner) -> Finding | None:
    """Returns that operator's finding. A frame names it anyway, and an audit traces by itself."""
    is_traceable = len(minimized.cases) == 1 and minimized.kind not in SLOW_KINDS
    if not is_traceable or minimized.detectors.audit or has_own_site(minimized):
        return None
    found = minimized
    for _ in range(_MOST_DEPTH):
        if not (inner := _one_level_in(found, runner)):
            break
        found = inner
    if family(found.case.operator) == family(minimized.case.operator):
        return None
    blame = replace(found.outcome.blame, inside=minimized.case.operator)
    return replace(found, outcome=found.outcome.having(blame))
