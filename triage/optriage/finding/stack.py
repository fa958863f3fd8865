"""Picks the functions on a finding's stack that say where its fault is."""

from optriage.case.schema import is_torchs
from optriage.evidence.frames import (
    meaningful_functions,
    named_functions,
    recursing_functions,
    within_users_operator,
)
from optriage.finding.model import Finding

_LISTED_FRAMES = 5


def telling_functions(finding: Finding) -> list[str]:
    """Lists the functions to blame, innermost first. In a log, any outside the plumbing do."""
    frames = finding.outcome.death.frames
    if not (finding.log or is_torchs(finding.case.operator)):
        frames = within_users_operator(frames)
    return meaningful_functions(frames) or (named_functions(frames) if finding.log else [])


def faulting_function(finding: Finding) -> str | None:
    outcome = finding.outcome
    functions = telling_functions(finding)
    if outcome.death.stack_overflow:
        functions = recursing_functions(outcome.death.frames) or functions
    if not functions:
        return None
    # A hung call is interrupted anywhere in its loop; only the way in is the same each time.
    return functions[-1 if finding.kind == "hang" else 0]


def listed_frames(finding: Finding) -> list[str]:
    """Names a few, innermost first, after the device's kernel or check where a report names one."""
    report = finding.outcome.report
    launch = finding.outcome.refused_launch
    on_device = [report.kernel, report.location] if report else [launch.kernel] if launch else []
    return list(dict.fromkeys(filter(None, on_device + telling_functions(finding))))[
        :_LISTED_FRAMES
    ]
