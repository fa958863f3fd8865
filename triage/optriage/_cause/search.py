"""Tries the changes in turn, and says which of those that pass tells most."""

import time
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from optriage._case import Case
from optriage._cause import form_mends, hinted_mends, shape_mends, value_mends
from optriage._cause.mend import FailingCall, Mend
from optriage._cause.variations import grown, is_everyday, plain_variations, with_varied_values
from optriage._cause_classes import Cause, Change
from optriage._codec import pack
from optriage._confirm import Replayer
from optriage._finding import SLOW_KINDS, Finding
from optriage._runner import QUICK_SECONDS, Trial
from optriage._schema import is_torchs
from optriage._sight import needs_of, why_blind
from optriage._validity import problem_with

_MOST_SECONDS, _MOST_QUICK_SECONDS = 8.0, 3.0
_SECONDS_FOR_FURTHER_CHANGES = 1.0
_Mends = Callable[[FailingCall], Iterator[Mend]]

# The most telling first. What is still odd about a minimized case is needed for its fault, so that
# goes first. Another dtype or layout mostly passes by reaching another kernel, so those go last.
_MENDS: tuple[_Mends, ...] = (
    form_mends.devices,
    form_mends.aliases,
    value_mends.sparse_indices,  # any change of shape mends these too
    shape_mends.empty_tensors,
    shape_mends.empty_lists,
    value_mends.dims,
    value_mends.huge_numbers,
    value_mends.negative_numbers,
    value_mends.zero_divisors,
    value_mends.indices,
    form_mends.strides,
    form_mends.agreeing_dtypes,
    form_mends.agreeing_quantized_dtypes,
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
    shape_mends.other_sizes,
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
    shape_mends.other_sizes,
    value_mends.other_values,
)
# These pass by reaching another kernel or a shortcut, also where a fault is in nearly every call.
_DETOURS = (
    form_mends.layouts,
    form_mends.dtypes,
    form_mends.joint_dtypes,
    shape_mends.scalars,
)
# A change of these has to pass with larger tensors too.
_AT_ANY_SIZE = ("rank", "layout", "dtype", "aliasing")
_MOST_VALID_CALLS, _LEAST_FAILING_CALLS = 8, 3


def _mends_for(finding: Finding) -> tuple[_Mends, ...]:
    """The reference has taken a call with a wrong result, so its sizes agree well enough."""
    if not finding.has_to_be_accepted or finding.kind != "wrong-result":
        return _MENDS
    guesses = shape_mends.larger_sizes, hinted_mends.like_a_valid_call, shape_mends.other_sizes
    rest = [mends for mends in _MENDS if mends not in guesses]
    rest.insert(rest.index(shape_mends.ranks), shape_mends.other_sizes)
    return tuple(rest)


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
            if why_blind(needs_of(finding), self._replayer.runner.sight, outcome):
                return False
        return True

    def _fails_alike(self, case: Case) -> bool:
        cases = (*self._finding.cases[:-1], case)
        return bool(self._replayer.fails(cases, fresh=len(cases) > 1, seconds=QUICK_SECONDS))

    def _is_only_hidden(self, mend: Mend) -> bool:
        """Whether the fault is back once the values are not all ones or zeros."""
        varied = with_varied_values(mend.case)
        return varied != mend.case and self._fails_alike(varied)

    def _holds_elsewhere(self, mend: Mend) -> bool:
        """Whether another change of its class passes too, or at least has not the same fault."""
        if mend.witnesses:
            return any(self.passes(with_varied_values(case)) for case in mend.witnesses)
        if mend.likenesses and mend.control and self.passes(with_varied_values(mend.control)):
            return True  # all sizes agree there, also those of three and more tensors
        others = [both for _, both in mend.likenesses if both != mend.case]
        if mend.change.cause in _AT_ANY_SIZE:
            others = [grown(mend.case, 2)]
        return not others or not all(self._fails_alike(with_varied_values(c)) for c in others)

    def fails_for_any_input(self, valid_calls: Sequence[Case]) -> Change | None:
        """Variations of its own call could all lack some other check, so valid ones count too."""
        case = self._finding.case
        valid = [replace(c, backward=case.backward) for c in valid_calls]
        valid = [c for c in valid if c.operator == case.operator and is_everyday(c)]
        if len(self._finding.cases) > 1 or (is_torchs(case.operator) and not valid):
            return None
        step = max(1, len(valid) // _MOST_VALID_CALLS)
        calls = [*valid[::step][:_MOST_VALID_CALLS], *plain_variations(case)]
        failing = passing = 0
        for call in {pack(c): c for c in map(with_varied_values, calls) if c != case}.values():
            if self._fails_alike(call):
                failing += 1
            elif (passing := passing + self.passes(call)) > 1:
                return None
        if failing < _LEAST_FAILING_CALLS * (1 + passing):
            return None
        share = f"{failing} of {failing + passing}" if passing else f"all {failing}"
        return Change("any input", (), f"{share} other calls that were tried")

    def change_by(self, mend: Mend) -> Change | None:
        if (key := pack(mend.case)) in self._tried or problem_with(mend.case):
            return None
        if mend.premise and not self._fails_alike(mend.premise):
            return None
        self._tried.add(key)
        if not self.passes(mend.case) or self._is_only_hidden(mend):
            return None
        change, likenesses = mend.change, mend.likenesses
        if len(self._finding.cases) > 1:  # any change may just miss what the earlier call cached
            return replace(change, cause="unknown")
        flaw = self._finding.outcome.flaw
        if flaw and flaw.what == "changed-input":  # the fix is a copy, and no check of an argument
            return replace(change, cause="unknown")
        if mend.control and self._fails_alike(mend.control):
            return replace(change, cause=mend.otherwise)
        if mend.rival and self.passes(mend.rival):
            return replace(change, cause="unknown")
        if change.cause != "unknown" and not self._holds_elsewhere(mend):
            return replace(change, cause="unknown")
        proven = (words for words, both in likenesses if len(likenesses) == 1 or self.passes(both))
        return replace(change, clause=change.clause + next(proven, ""))


def find_cause(
    finding: Finding,
    replayer: Replayer,
    hint: Case | None = None,
    quick: bool = False,
    valid_calls: Callable[[], Sequence[Case]] = tuple,
) -> Cause:
    """A `quick` search ends at the first change that has a class."""
    search = _Search(finding, replayer, hint)
    deadline = time.monotonic() + (_MOST_QUICK_SECONDS if quick else _MOST_SECONDS)
    found: dict[object, tuple[Change, Case]] = {}
    has_real_mend = False
    for mends in _mends_for(finding):
        for mend in mends(search.failing):
            known = any(change.cause != "unknown" for change, _ in found.values())
            if time.monotonic() > deadline or (known and mends in _LAST_RESORTS):
                break
            key = mend.change.cause, mend.change.arguments
            if key not in found and (change := search.change_by(mend)):
                found[key] = change, mend.case
                has_real_mend |= mends not in _DETOURS
                if change.cause != "unknown":
                    further = 0 if quick else _SECONDS_FOR_FURTHER_CHANGES
                    deadline = min(deadline, time.monotonic() + further)
    may_be_any = not (has_real_mend or quick or finding.kind in SLOW_KINDS)
    if may_be_any and (change := search.fails_for_any_input(valid_calls())):
        return Cause((change,))
    ranked = sorted(found.values(), key=lambda entry: entry[0].cause == "unknown")
    return Cause(tuple(change for change, _ in ranked), ranked[0][1] if ranked else None)


def has_change(like: Change, hint: Case | None, replayer: Replayer, finding: Finding) -> bool:
    """Whether a change of the same class, to the same arguments, makes this finding's call pass."""

    def arguments(change: Change) -> set[str]:
        return {name.partition("[")[0] for name in change.arguments}

    search = _Search(finding, replayer, hint)
    return any(
        (change := search.change_by(mend)) and change.cause == like.cause
        for mends in _mends_for(finding)
        for mend in mends(search.failing)
        if like.cause in (mend.change.cause, mend.otherwise)
        and arguments(mend.change) == arguments(like)
    )
