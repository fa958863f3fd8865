"""Tells from their causes that two faults with different signatures are one missing check."""

import re

from optriage.case import guarantees
from optriage.case.model import Mkldnn, Nested, Quantized, Sparse
from optriage.case.schema import base_name, family, is_torchs, namespace_of
from optriage.case.tree import walk
from optriage.evidence.internal_asserts import read_assertion
from optriage.finding.cause import Cause, Change
from optriage.finding.model import MILD_KINDS, Finding
from optriage.finding.stack import telling_functions

# A compiler inlines a kernel for one dtype or setting and not for the next.
_INLINED_FRAMES = 3
_NEAR_LINES = 8
_TORCH = ("libtorch", "libc10")
_BARE_CHECK = "to be true, but got false"
_FORMS = ("layout", "dtype")
# What tells the copies of one kernel apart, for memory formats and for overloads.
_VARIANT_WORDS = re.compile(
    r"_(?:channels_last|contiguous|lastdim|n[dt]?hwc|out|frame|template|impl|internal|kernel|cpu)"
    r"(?=_|$)"
)


def _told(change: Change) -> object:
    """Sums up a change. A layout or dtype can be wrong in many ways, a size or number in few."""
    return change.clause if change.cause in _FORMS else (change.cause, change.parameters)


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
    """Whether one contiguous copy, made where the operator starts, would mend both."""
    return first.sentence == second.sentence and first.sentence.endswith(" is contiguous.")


def _differ_only_in_floats(first: Finding, second: Finding) -> bool:
    """Whether only floats differ. Special ones, such as a norm's 1 and 2, have their own kernel."""
    ours, theirs = (
        {name: value for name, value in finding.case.args.items() if type(value) is not float}
        for finding in (first, second)
    )
    return ours == theirs


def _can_be_joined(finding: Finding) -> bool:
    """Whether its cause may join it to another. A message is a bug of its own."""
    if difference := finding.outcome.difference:
        return difference.relation is None  # each rule of an audit has its own buckets
    return finding.kind not in MILD_KINDS


def lacks_only_words(finding: Finding) -> bool:
    """Whether a check has rejected the call, as an internal assert or with no message."""
    is_bare = finding.kind == "cryptic-error" and _BARE_CHECK in finding.outcome.message
    return is_bare or finding.kind == "internal-assert"


def are_neighbours(first: Finding, second: Finding) -> bool:
    """Whether two such checks stand in one block, so that one change would reword both."""
    if not (lacks_only_words(second) and first.torch_device == second.torch_device):
        return False
    ours, theirs = (read_assertion(one.outcome.message) for one in (first, second))
    if ours and theirs:
        return ours.file == theirs.file and abs(ours.line - theirs.line) <= _NEAR_LINES
    names = {base_name(one.case.operator).removesuffix("_") for one in (first, second)}
    return not (ours or theirs) and len(names) == 1


def share_their_code(first: Finding, second: Finding) -> bool:
    """Whether two of torch's operators that are computed alike give a wrong result in one way."""
    operators = first.case.operator, second.case.operator
    return (
        first.kind == second.kind == "wrong-result"
        and first.check == second.check in ("contiguous", "inputs")
        and first.torch_device == second.torch_device
        and all(map(is_torchs, operators))
        and len({*map(guarantees.code_family, operators)}) == 1
    )


def are_one_bug(first: Finding, first_cause: Cause, second: Finding, second_cause: Cause) -> bool:
    """Whether two findings are one bug. Two kernels stay two, as each may have its own check."""
    # Without frames, only the most telling changes are evidence enough.
    framed = bool(telling_functions(first) and telling_functions(second))
    return (
        _can_be_joined(first)
        and _can_be_joined(second)
        and first.torch_device == second.torch_device
        and namespace_of(first.case.operator) == namespace_of(second.case.operator)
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


def layouts_of(finding: Finding) -> set[type]:
    """Gives its kinds of tensors other than dense ones, which pick an operator's entry point."""
    kinds = {type(value) for _, value in walk(finding.case)}
    return kinds & {Mkldnn, Nested, Quantized, Sparse}


def _plain(names: frozenset[str]) -> set[str]:
    return {"self" if name == "input" else name for name in names}


def lack_one_entry_check(
    first: Finding, first_cause: Cause, second: Finding, second_cause: Cause
) -> bool:
    """Whether two faults that one of torch's operators meets blame the same thing.

    torch checks arguments where an operator starts, so that one check serves all its kernels.
    """
    ours, theirs = first_cause.blame(first.argument), second_cause.blame(second.argument)
    if not (ours and theirs and _can_be_joined(first) and _can_be_joined(second)):
        return False
    findings, is_said_alike = (first, second), ours.clause == theirs.clause
    names = {base_name(one.case.operator).partition("::")[2].strip("_") for one in findings}
    is_one_entry = (
        (len(names) == 1 or is_said_alike)
        and all(is_torchs(one.case.operator) and not lacks_only_words(one) for one in findings)
        and first.torch_device == second.torch_device
        and len({"backward" in one.case.operator + one.outcome.phase for one in findings}) == 1
        and layouts_of(first) == layouts_of(second)
    )
    if not is_one_entry or ours.aspect != theirs.aspect:
        return False
    if ours.cause in _FORMS:  # which can be wrong in many ways
        return is_said_alike
    is_one_pair = len(ours.mentioned) > 1 and _plain(ours.mentioned) == _plain(theirs.mentioned)
    return is_one_pair or _plain(ours.parameters) == _plain(theirs.parameters)


def fail_in_one_helper(
    first: Finding, first_cause: Cause, second: Finding, second_cause: Cause
) -> bool:
    """Whether one instruction of torch's follows a null pointer for one kind of tensor in both."""
    tops = {finding.outcome.death.frames[:1] for finding in (first, second)}
    return (
        len(tops) == 1
        and any(frame.offset and frame.library.startswith(_TORCH) for frame in tops.pop())
        and all(finding.outcome.access.is_null for finding in (first, second))
        and first_cause.name == second_cause.name == "layout"
        and layouts_of(first) == layouts_of(second) != set()
    )
