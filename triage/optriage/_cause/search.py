"""Tries the changes in turn, and says which of those that pass tells most."""

import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from optriage._case import Case
from optriage._cause import form_mends, hinted_mends, shape_mends, value_mends
from optriage._cause.mend import FailingCall, Mend
from optriage._cause_classes import Cause, Change
from optriage._codec import pack
from optriage._confirm import Replayer
from optriage._finding import Finding
from optriage._runner import QUICK_SECONDS, Trial
from optriage._validity import problem_with

_MOST_SECONDS, _MOST_QUICK_SECONDS = 8.0, 3.0
_SECONDS_FOR_FURTHER_CHANGES = 1.0
_Mends = Callable[[FailingCall], Iterator[Mend]]

# The most telling first. What is still odd about a minimized case is needed for its fault, so that
# goes first. Another dtype or layout mostly passes by reaching another kernel, so those go last.
_MENDS: tuple[_Mends, ...] = (
    form_mends.devices,
    shape_mends.empty_tensors,
    shape_mends.empty_lists,
    value_mends.dims,
    value_mends.huge_numbers,
    value_mends.negative_numbers,
    value_mends.zero_divisors,
    value_mends.indices,
    form_mends.strides,
    shape_mends.agreeing_sizes,
    shape_mends.longer_lists,
    shape_mends.ranks,
    value_mends.zeros,
    shape_mends.borrowed_shapes,
    shape_mends.shorter_lists,
    hinted_mends.like_a_valid_call,
    shape_mends.larger_sizes,
    value_mends.zero_contents,
    shape_mends.joint_ranks,
    form_mends.layouts,
    form_mends.dtypes,
    form_mends.joint_dtypes,
    shape_mends.scalars,
    shape_mends.smaller_sizes,
    form_mends.presence,
    value_mends.other_values,
)
# These are many, or say little, so they are tried only while there is no cause yet.
_LAST_RESORTS = (
    shape_mends.larger_sizes,
    shape_mends.joint_ranks,
    form_mends.joint_dtypes,
    value_mends.other_values,
)


class _Search:
    def __init__(self, finding: Finding, replayer: Replayer, hint: Case | None) -> None:
        self._finding, self._replayer = finding, replayer
        self._tried = {pack(finding.case)}
        self.failing = FailingCall(finding, replayer.runner.operator(finding.case.operator), hint)

    def passes(self, case: Case) -> bool:
        """Also with the other end guarded, or an overrun that moved there would pass."""
        finding = self._finding
        cases, detectors = (*finding.cases[:-1], case), finding.detectors
        other = replace(detectors, guard="end" if detectors.guard == "start" else "start")
        for under in (detectors, other)[: 1 + (detectors.guard != "off")]:
            trial = Trial(cases, under, len(cases) > 1, QUICK_SECONDS, self._replayer.on_cpu)
            outcome, found = self._replayer.runner.run(trial)
            # A result that has grown too large to be looked at shows no flaw, mended or not.
            unseen = "" in outcome.digests and "" not in finding.outcome.digests
            if found or outcome.ending != "returned" or (finding.outcome.flaw and unseen):
                return False
        return True

    def _fails_alike(self, case: Case) -> bool:
        cases = (*self._finding.cases[:-1], case)
        return bool(self._replayer.fails(cases, fresh=len(cases) > 1, seconds=QUICK_SECONDS))

    def change_by(self, mend: Mend) -> Change | None:
        if (key := pack(mend.case)) in self._tried or problem_with(mend.case):
            return None
        self._tried.add(key)
        if not self.passes(mend.case):
            return None
        change, likenesses = mend.change, mend.likenesses
        if len(self._finding.cases) > 1:  # any change may just miss what the earlier call cached
            return replace(change, cause="unknown")
        if mend.control and self._fails_alike(mend.control):
            return replace(change, cause=mend.otherwise)
        proven = (words for words, both in likenesses if len(likenesses) == 1 or self.passes(both))
        return replace(change, clause=change.clause + next(proven, ""))


def find_cause(
    finding: Finding, replayer: Replayer, hint: Case | None = None, quick: bool = False
) -> Cause:
    """A `quick` search ends at the first change that has a class."""
    search = _Search(finding, replayer, hint)
    deadline = time.monotonic() + (_MOST_QUICK_SECONDS if quick else _MOST_SECONDS)
    found: dict[object, tuple[Change, Case]] = {}
    for mends in _MENDS:
        for mend in mends(search.failing):
            known = any(change.cause != "unknown" for change, _ in found.values())
            if time.monotonic() > deadline or (known and mends in _LAST_RESORTS):
                break
            key = mend.change.cause, mend.change.arguments
            if key not in found and (change := search.change_by(mend)):
                found[key] = change, mend.case
                if change.cause != "unknown":
                    further = 0 if quick else _SECONDS_FOR_FURTHER_CHANGES
                    deadline = min(deadline, time.monotonic() + further)
    ranked = sorted(found.values(), key=lambda entry: entry[0].cause == "unknown")
    return Cause(tuple(change for change, _ in ranked), ranked[0][1] if ranked else None)


def has_change(like: Change, hint: Case | None, replayer: Replayer, finding: Finding) -> bool:
    """Whether a change of the same class, to the same arguments, makes this finding's call pass."""

    def arguments(change: Change) -> set[str]:
        return {name.partition("[")[0] for name in change.arguments}

    search = _Search(finding, replayer, hint)
    return any(
        (change := search.change_by(mend)) and change.cause == like.cause
        for mends in _MENDS
        for mend in mends(search.failing)
        if like.cause in (mend.change.cause, mend.otherwise)
        and arguments(mend.change) == arguments(like)
    )
