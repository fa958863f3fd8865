"""Tries the changes in turn, and says which of those that pass tells most."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import filterfalse

from msgspec.structs import replace

from optriage.case.codec import pack
from optriage.case.dtypes import is_floating
from optriage.case.model import Case
from optriage.case.schema import is_torchs
from optriage.case.tree import tensors
from optriage.case.validity import problem_with
from optriage.confirm.rerun import Rerunner
from optriage.evidence.outcome import NOT_APPLICABLE
from optriage.explain.fixes import forms, from_valid_calls, shapes, values
from optriage.explain.fixes.candidate import FailingCall, Fix
from optriage.explain.fixes.variations import (
    grown,
    is_everyday,
    plain_variations,
    with_varied_values,
)
from optriage.finding.cause import Cause, Change
from optriage.finding.model import SLOW_KINDS, Finding
from optriage.finding.symptom import symptom_of
from optriage.finding.visibility import why_undetectable
from optriage.oracle.judging import needs_of

_MOST_SECONDS, _MOST_QUICK_SECONDS = 8.0, 3.0
_SECONDS_FOR_FURTHER_CHANGES = 1.0
_Fixes = Callable[[FailingCall], Iterator[Fix]]

# The most telling first. What is still odd about a minimized case is needed for its fault, so that
# goes first. Another dtype or layout mostly passes by reaching another kernel, so those go last.
_FIXES: tuple[_Fixes, ...] = (
    forms.devices,
    forms.aliases,
    values.sparse_indices,  # any change of shape mends these too
    shapes.empty_tensors,
    shapes.empty_lists,
    values.dims,
    values.huge_numbers,
    values.negative_numbers,
    values.zero_divisors,
    values.indices,
    forms.strides,
    forms.agreeing_dtypes,
    forms.agreeing_quantized_dtypes,
    shapes.agreeing_sizes,
    shapes.longer_lists,
    shapes.ranks,
    values.zeros,
    shapes.borrowed_shapes,
    shapes.shorter_lists,
    from_valid_calls.like_a_valid_call,
    shapes.larger_sizes,
    values.zero_contents,
    shapes.joint_ranks,
    forms.layouts,
    forms.dtypes,
    forms.joint_dtypes,
    shapes.other_sizes,
    shapes.scalars,
    shapes.smaller_sizes,
    forms.presence,
    values.other_values,
)
# An audited call is valid, and another dtype passes by having another tolerance or kernel.
_FIXES_OF_AUDITS: tuple[_Fixes, ...] = (
    forms.aliases,
    shapes.empty_tensors,
    shapes.empty_lists,
    forms.strides,
    forms.agreeing_dtypes,
    shapes.agreeing_sizes,
    values.special_values,
    values.huge_numbers,
    values.negative_numbers,
    values.indices,
    values.zeros,
    shapes.ranks,
    forms.layouts,
    forms.presence,
    values.other_values,
)
# These are many, or say little, so they are tried only while there is no cause yet.
_GUESSES = (
    shapes.larger_sizes,
    shapes.joint_ranks,
    forms.joint_dtypes,
    shapes.other_sizes,
    values.other_values,
)
_LAST_RESORTS = (*_GUESSES, forms.dtypes, shapes.scalars)
# Where a few of these end the process, nearly all do. So ever more of them are then passed over.
_THINNED = (shapes.larger_sizes, shapes.other_sizes)
# Calls that live cost next to nothing beside these.
_LOSSES = {"died": 1, "timed-out": 4}
_LOSSES_BEFORE_THINNING, _LOSSES_FOR_FURTHER_CHANGES = 8, 12
_MOST_QUICK_LOSSES = 150
# So many say that the call asks for too much work ever to pass. A hang's are shorter.
_MOST_TIMEOUTS, _MOST_TIMEOUTS_OF_HANG = 12, 30
# A minimizer asks of each smaller call, and lists of tensors have hundreds of changes of one class.
_MOST_TRIES_TO_KEEP = 8
# These pass by reaching another kernel or a shortcut, also where a fault is in nearly every call.
_DETOURS = (
    forms.layouts,
    forms.dtypes,
    forms.joint_dtypes,
    shapes.scalars,
)
# A change of these has to pass with larger tensors too.
_AT_ANY_SIZE = ("rank", "layout", "dtype", "aliasing")
_MOST_VALID_CALLS, _LEAST_FAILING_CALLS = 8, 3


def _fixes_for(finding: Finding) -> tuple[_Fixes, ...]:
    """Lists the fixes to try. A reference has taken a wrong result's call, so its sizes agree."""
    if finding.detectors.audit:
        return _FIXES_OF_AUDITS
    if not needs_of(finding).acceptance or finding.kind != "wrong-result":
        return _FIXES
    guesses = shapes.larger_sizes, from_valid_calls.like_a_valid_call, shapes.other_sizes
    rest = [fixes for fixes in _FIXES if fixes not in guesses]
    rest.insert(rest.index(shapes.ranks), shapes.other_sizes)
    return tuple(rest)


class _Search:
    def __init__(self, finding: Finding, rerunner: Rerunner, hint: Case | None) -> None:
        self._finding, self._rerunner = finding, rerunner
        self._tried = {pack(finding.case)}
        self.endings: Counter[str] = Counter()  # of the changed calls
        self.failing = FailingCall(finding, rerunner.runner.operator(finding.case.operator), hint)

    @property
    def losses(self) -> int:
        return sum(cost * self.endings[ending] for ending, cost in _LOSSES.items())

    def passes(self, case: Case) -> bool:
        """Whether a call passes, also with the other end guarded, where an overrun may move."""
        finding = self._finding
        cases, detectors = (*finding.cases[:-1], case), finding.detectors
        other = replace(detectors, guard="end" if detectors.guard == "start" else "start")
        for under in (detectors, other)[: 1 + (detectors.guard != "off")]:
            trial = self._rerunner.experiment(cases)._replace(detectors=under)
            outcome, found = self._rerunner.runner.run(trial)
            self.endings[outcome.ending] += 1
            # A result that has grown too large to be looked at shows no flaw, mended or not.
            unseen = "" in outcome.traces.digests and "" not in finding.outcome.traces.digests
            if found or outcome.ending != "returned" or (finding.outcome.flaw and unseen):
                return False
            # Another form of the call is outside the rule, and is what that one compares it with.
            unjudged = outcome.unjudged
            if finding.check == "forms" and unjudged and unjudged.reason == NOT_APPLICABLE:
                continue
            if why_undetectable(needs_of(finding), self._rerunner.runner.capabilities, outcome):
                return False
        return True

    def _fails_alike(self, case: Case) -> bool:
        cases = (*self._finding.cases[:-1], case)
        return bool(self._rerunner.fails_in_experiment(cases))

    def _is_only_hidden(self, fix: Fix) -> bool:
        """Whether the fault is back once the values are not all ones or zeros."""
        varied = with_varied_values(fix.case)
        return varied != fix.case and self._fails_alike(varied)

    def _holds_elsewhere(self, fix: Fix) -> bool:
        """Whether another change of its class passes too, or at least has not the same fault."""
        if fix.witnesses:
            return any(self.passes(with_varied_values(case)) for case in fix.witnesses)
        if fix.likenesses and fix.control and self.passes(with_varied_values(fix.control)):
            return True  # all sizes agree there, also those of three and more tensors
        others = [both for _, both in fix.likenesses if both != fix.case]
        if fix.change.cause in _AT_ANY_SIZE:
            others = [grown(fix.case, 2)]
        return not others or not all(self._fails_alike(with_varied_values(c)) for c in others)

    def fails_for_any_input(self, valid_calls: Sequence[Case]) -> Change | None:
        """Variations of its own call could all lack some other check, so valid ones count too."""
        case = self._finding.case
        valid = [replace(c, backward=case.backward) for c in valid_calls]
        valid = [c for c in valid if c.operator == case.operator and is_everyday(c)]
        if case.backward:  # which a call passes if it has nothing to differentiate
            valid = [c for c in valid if any(is_floating(t.dtype) for _, t in tensors(c))]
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

    def candidates(self, fixes: _Fixes, is_wanted: Callable[[Fix], bool]) -> Iterator[Fix]:
        """Yields the fixes that are worth a try. `is_wanted` may change its mind on the way."""
        listed = [fix for fix in fixes(self.failing) if is_wanted(fix)]
        before, earlier, number = self.losses, self._finding.cases[:-1], 0
        while number < len(listed):
            over = self.losses - before - _LOSSES_BEFORE_THINNING
            step = 1 + max(0, over) * (fixes in _THINNED)
            upcoming = (f for f in listed[number::step] if is_wanted(f) and self._is_new(f.case))
            if is_wanted(fix := listed[number]) and self._is_new(fix.case):
                trials = (self._rerunner.experiment((*earlier, f.case)) for f in upcoming)
                self._rerunner.runner.foresee(trials)
                yield fix
            number += step

    def _is_new(self, case: Case) -> bool:
        return pack(case) not in self._tried

    def change_by(self, fix: Fix) -> Change | None:
        if (key := pack(fix.case)) in self._tried or problem_with(fix.case):
            return None
        passes = self.passes(fix.case)
        if passes and fix.premise and not self._fails_alike(fix.premise):
            return None  # another fix may yet lead to the same call
        self._tried.add(key)
        if not passes or self._is_only_hidden(fix):
            return None
        change, likenesses = fix.change, fix.likenesses
        if len(self._finding.cases) > 1:  # any change may just miss what the earlier call cached
            return replace(change, cause="unknown")
        flaw = self._finding.outcome.flaw
        if flaw and flaw.rule == "changed-input":  # the fix is a copy, and no check of an argument
            return replace(change, cause="unknown")
        if fix.control and self._fails_alike(fix.control):
            return replace(change, cause=fix.otherwise)
        if fix.rival and self.passes(fix.rival):
            return replace(change, cause="unknown")
        if change.cause != "unknown" and not self._holds_elsewhere(fix):
            return replace(change, cause="unknown")
        proven = (words for words, both in likenesses if len(likenesses) == 1 or self.passes(both))
        return replace(change, clause=change.clause + next(proven, ""))


def find_cause(
    finding: Finding,
    rerunner: Rerunner,
    hint: Case | None = None,
    quick: bool = False,
    valid_calls: Callable[[], Sequence[Case]] = tuple,
) -> Cause:
    """Finds the change that makes the call pass. A `quick` search ends at the first class."""
    search = _Search(finding, rerunner, hint)
    clock = rerunner.runner.clock
    deadline = clock() + (_MOST_QUICK_SECONDS if quick else _MOST_SECONDS)
    found: dict[object, tuple[Change, Case]] = {}
    has_real_fix = False
    most_losses = _MOST_QUICK_LOSSES if quick else math.inf
    most_timeouts = _MOST_TIMEOUTS_OF_HANG if finding.kind == "hang" else _MOST_TIMEOUTS

    def is_over(fixes: _Fixes) -> bool:
        is_known = any(change.cause != "unknown" for change, _ in found.values())
        is_spent = clock() > deadline or search.losses > most_losses
        is_too_slow = search.endings["timed-out"] >= most_timeouts
        return is_spent or is_too_slow or (is_known and fixes in _LAST_RESORTS)

    def is_untold(fix: Fix) -> bool:
        return (fix.change.cause, fix.change.arguments) not in found

    for fixes in filterfalse(is_over, _fixes_for(finding)):
        for fix in search.candidates(fixes, is_untold):
            if change := search.change_by(fix):
                found[fix.change.cause, fix.change.arguments] = change, fix.case
                has_real_fix |= fixes not in _DETOURS
                if change.cause != "unknown":
                    if quick:
                        return Cause((change,), fix.case)
                    deadline = min(deadline, clock() + _SECONDS_FOR_FURTHER_CHANGES)
                    most_losses = min(most_losses, search.losses + _LOSSES_FOR_FURTHER_CHANGES)
            if is_over(fixes):
                break
    may_be_any = not (has_real_fix or quick or finding.kind in SLOW_KINDS)
    if may_be_any and (change := search.fails_for_any_input(valid_calls())):
        return Cause((change,))
    ranked = sorted(found.values(), key=lambda entry: entry[0].cause == "unknown")
    return Cause(tuple(change for change, _ in ranked), ranked[0][1] if ranked else None)


def _is_alike(like: Change, fix: Fix) -> bool:
    is_of_class = like.cause in (fix.change.cause, fix.otherwise)
    return is_of_class and fix.change.parameters == like.parameters


def has_change(like: Change, rerunner: Rerunner, finding: Finding) -> bool:
    """Whether a change of the same class, to the same arguments, makes this finding's call pass."""
    search = _Search(finding, rerunner, None)
    return any(
        (change := search.change_by(fix)) and change.cause == like.cause
        for fixes in _fixes_for(finding)
        for fix in search.candidates(fixes, partial(_is_alike, like))
    )


def keeper_of(
    like: Change, hint: Case | None, rerunner: Rerunner, start: Finding
) -> Callable[[Finding], bool]:
    """Makes a quick `has_change` for what `start` shrinks to. It tries the nearest few changes."""
    is_alike, failing = partial(_is_alike, like), _Search(start, rerunner, hint).failing
    sources = [fixes for fixes in _fixes_for(start) if any(map(is_alike, fixes(failing)))]

    def distance(fix: Fix) -> tuple[bool, bool]:
        return fix.change.clause != like.clause, fix.change.arguments != like.arguments

    def keeps(smaller: Finding) -> bool:
        search = _Search(smaller, rerunner, hint)
        alike = (fix for fixes in sources for fix in fixes(search.failing) if is_alike(fix))
        changes = map(search.change_by, sorted(alike, key=distance)[:_MOST_TRIES_TO_KEEP])
        return any(change and change.cause == like.cause for change in changes)

    return keeps


def is_mended_through(parameters: frozenset[str], finding: Finding, rerunner: Rerunner) -> bool:
    """Whether any change to these parameters makes the call pass, other than by a detour."""
    search = _Search(finding, rerunner, None)
    return any(
        search.change_by(fix)
        for fixes in _fixes_for(finding)
        if fixes not in _DETOURS
        for fix in search.candidates(fixes, lambda fix: fix.change.parameters <= parameters)
    )


def past_check(other: Change, finding: Finding, rerunner: Rerunner) -> Finding | None:
    """Changes a call that another missing check would reject too, so that only its own does."""
    search, symptom = _Search(finding, rerunner, None), symptom_of(finding)
    for fixes in _fixes_for(finding):
        for fix in fixes(search.failing):
            is_its_fix = (fix.change.cause, fix.change.parameters) == (
                other.cause,
                other.parameters,
            )
            if is_its_fix and fixes not in _GUESSES and not problem_with(fix.case):
                found = rerunner.fails_in_experiment((fix.case,))
                if found and not symptom_of(found).is_plainly_not(symptom):
                    return found
    return None
