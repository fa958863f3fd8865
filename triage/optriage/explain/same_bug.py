"""Tells from their causes that two faults with different signatures are one missing check."""

import re

from optriage.case.schema import family
from optriage.finding.cause import Cause, Change
from optriage.finding.model import MILD_KINDS, Finding
from optriage.finding.stack import telling_functions

# A compiler inlines a kernel for one dtype or setting and not for the next.
_INLINED_FRAMES = 3
_FORMS = ("layout", "dtype")
# What tells the copies of one kernel apart, for memory formats and for overloads.
_VARIANT_WORDS = re.compile(
    r"_(?:channels_last|contiguous|lastdim|n[dt]?hwc|out|frame|template|impl|internal|kernel|cpu)"
    r"(?=_|$)"
)


def _told(change: Change) -> object:
    """A layout or dtype can be wrong in many ways, and a size or number in few."""
    arguments = {name.partition("[")[0] for name in change.arguments}
    return change.clause if change.cause in _FORMS else (change.cause, arguments)


def _fixes_both(first: Cause, second: Cause, any_change: bool) -> bool:
    further = (change for change in second.changes if any_change and change.cause not in _FORMS)
    changes = (*second.changes[:1], *further)
    return first.name != "unknown" and _told(first.changes[0]) in map(_told, changes)


def _in_one_kernel(first: Finding, second: Finding) -> bool:
    ours, theirs = (telling_functions(finding)[:_INLINED_FRAMES] for finding in (first, second))
    if not ours or not theirs:  # a bad result or an assert has no frames
        return True
    copies = _VARIANT_WORDS.sub("", ours[0]) == _VARIANT_WORDS.sub("", theirs[0])
    return copies or ours[0] in theirs or theirs[0] in ours


def _want_one_copy(first: Cause, second: Cause) -> bool:
    """One contiguous copy, made where the operator starts, mends all of its kernels."""
    return first.sentence == second.sentence and first.sentence.endswith(" is contiguous.")


def _differ_only_in_floats(first: Finding, second: Finding) -> bool:
    """A kernel is compiled once for each special value, such as the 1 and 2 of a norm."""
    ours, theirs = (
        {name: value for name, value in finding.case.args.items() if type(value) is not float}
        for finding in (first, second)
    )
    return ours == theirs


def _can_be_joined(finding: Finding) -> bool:
    """A message is a bug of its own, whatever else its input leads to."""
    return finding.kind not in MILD_KINDS or finding.outcome.difference is not None


def are_one_bug(first: Finding, first_cause: Cause, second: Finding, second_cause: Cause) -> bool:
    """Two kernels stay two bugs even with one cause, since each may have a check of its own."""
    # Without frames, only the most telling changes are evidence enough.
    framed = bool(telling_functions(first) and telling_functions(second))
    return (
        _can_be_joined(first)
        and _can_be_joined(second)
        and first.torch_device == second.torch_device
        and family(first.case.operator) == family(second.case.operator)
        and ("backward" in first.case.operator) == ("backward" in second.case.operator)
        and (
            _fixes_both(first_cause, second_cause, framed)
            or _fixes_both(second_cause, first_cause, framed)
        )
        and len({first.argument, second.argument} - {""}) < 2
        and (
            _in_one_kernel(first, second)
            or _want_one_copy(first_cause, second_cause)
            or _differ_only_in_floats(first, second)
        )
    )
