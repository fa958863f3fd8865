"""Tells from their causes that two faults with different signatures are one missing check."""

import re

from optriage._cause.classes import Cause
from optriage._finding import Finding
from optriage._schema import family
from optriage._signature import telling_functions

# A compiler inlines a kernel for one dtype or setting and not for the next.
_INLINED_FRAMES = 3
# What tells the copies of one kernel apart, for memory formats and for overloads.
_VARIANT_WORDS = re.compile(
    r"_(?:channels_last|contiguous|lastdim|n[dt]?hwc|out|frame|template|impl|internal|kernel|cpu)"
    r"(?=_|$)"
)


def _arguments(cause: Cause) -> set[str]:
    alike = (change for change in cause.changes if change.cause == cause.name)
    return {name.partition("[")[0] for change in alike for name in change.arguments}


def _in_one_kernel(first: Finding, second: Finding) -> bool:
    ours, theirs = (telling_functions(finding)[:_INLINED_FRAMES] for finding in (first, second))
    if not ours or not theirs:  # a bad result has no frames, and may come from any kernel
        return True
    copies = _VARIANT_WORDS.sub("", ours[0]) == _VARIANT_WORDS.sub("", theirs[0])
    return copies or ours[0] in theirs or theirs[0] in ours


def are_one_bug(first: Finding, first_cause: Cause, second: Finding, second_cause: Cause) -> bool:
    """Two kernels stay two bugs even with one cause, since each may have a check of its own."""
    return (
        {first.kind, second.kind} <= {"memory", "crash"}
        and first.device_type == second.device_type
        and family(first.case.operator) == family(second.case.operator)
        and first_cause.name == second_cause.name != "unknown"
        and not _arguments(first_cause).isdisjoint(_arguments(second_cause))
        and len({first.argument, second.argument} - {""}) < 2
        and _in_one_kernel(first, second)
    )
