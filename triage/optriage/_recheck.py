"""Tells whether a bucket's stored cases still fail, and whether in the same way."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from optriage._describe import title
from optriage._finding import CRASH_KINDS, Finding
from optriage._loads import reference_in, target_in
from optriage._messages import gist, is_misuse
from optriage._outcome import Outcome
from optriage._runner import Runner, Trial
from optriage._schema import Operator
from optriage._signature import signature, telling_functions
from optriage._store.reader import Reader
from optriage._store.records import RecheckResult, StoredFinding

# Inlining moves a fault by a frame or two.
_NEAR_FRAMES = 3
# A confirmed case fails at least every other time, so this many passes are no luck.
_TRIES_OF_SURE_CASE, _TRIES_OF_FLAKY_CASE = 2, 10
_WORST_FIRST: tuple[RecheckResult, ...] = (
    "same fault",
    "different fault",
    "passes",
    "could not run",
)


class Answer(NamedTuple):
    result: RecheckResult
    detail: str = ""
    finding: Finding | None = None

    @property
    def fails(self) -> bool:
        return self.result in ("same fault", "different fault")


class Death(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a call ended its process, with nothing that a rebuild is sure to change."""

    signal: str | None = None
    access: str | None = None
    argument: str = ""
    frames: tuple[str, ...] = ()

    def is_like(self, other: "Death") -> bool:
        """Wherever it happened."""
        arguments = {self.argument, other.argument} - {""}
        same_access = self.access == other.access or not (self.frames and other.frames)
        return self.signal == other.signal and len(arguments) < 2 and same_access

    def is_near(self, other: "Death") -> bool:
        old, new = self.frames, other.frames
        return not (old and new) or old[0] in new or new[0] in old


def death_in(finding: Finding) -> Death | None:
    outcome = finding.outcome
    if finding.kind not in CRASH_KINDS or outcome.ending != "died":
        return None
    frames = tuple(telling_functions(finding)[:_NEAR_FRAMES])
    return Death(outcome.signal, outcome.access, finding.argument, frames)


def is_same_fault(stored: Finding, found: Finding) -> bool:
    """Of one case. In another build its frames may have moved, and its signature with them."""
    if signature(stored) == signature(found):
        return True
    before, now = death_in(stored), death_in(found)
    return bool(before and now and before.is_like(now) and before.is_near(now))


def _is_among(expression: str, loaded: list[str]) -> bool:
    return expression in loaded or expression.removesuffix(".apply") in loaded


def has_reference(expression: str, loads: tuple[str, ...]) -> bool:
    references = filter(None, map(reference_in, loads))
    return _is_among(expression, [function.expression for _, function in references])


def missing_function(
    finding: Finding, operator: Callable[[str], Operator], loads: tuple[str, ...]
) -> str | None:
    """Without its reference a wrong result would pass, and be taken for fixed."""
    reference = finding.outcome.reference
    if reference and reference.function and not has_reference(reference.function, loads):
        return f"its --reference, {reference.function}"
    targets = [found.expression for found in filter(None, map(target_in, loads))]
    called = filter(None, (operator(case.operator).function for case in finding.cases))
    return next((f"its --target, {name}" for name in called if not _is_among(name, targets)), None)


def answer_to(stored: Finding, outcome: Outcome, found: Finding | None) -> Answer:
    if found is None:
        return answer_without_fault(outcome, needs_kernels=not stored.outcome.died_in_host_code)
    if is_same_fault(stored, found):
        return Answer("same fault", "", found)
    return Answer("different fault", title(found), found)


def answer_without_fault(outcome: Outcome, needs_kernels: bool) -> Answer:
    """A death in host code is the one fault that shows where kernels are skipped."""
    if outcome.voided:
        return Answer("could not run", outcome.voided)
    if outcome.skipped_kernels and needs_kernels:
        return Answer("could not run", "its kernels have no PTX, or are switched off")
    if not outcome.is_the_operators_doing:
        return Answer("could not run", "its arguments cannot be made, or its checker is missing")
    if outcome.ending in ("died", "timed-out") or outcome.allocation_failed:
        return Answer("could not run", "it ran out of time or memory")
    if is_misuse(outcome.message):
        return Answer("could not run", gist(outcome.message))
    return Answer("passes", f'rejected with "{gist(outcome.message)}"' if outcome.message else "")


def recheck_with(runner: Runner, finding: Finding) -> Answer:
    if missing := missing_function(finding, runner.operator, runner.environment.loads):
        return Answer("could not run", f"it needs {missing}")
    trial = Trial(finding.cases, finding.detectors, on_cpu=finding.device == "cpu")
    return answer_to(finding, *runner.run(trial))


def cases_to_recheck(store: Reader, bucket: str) -> list[StoredFinding]:
    """The lead, and each kept case in its smallest form: a kernel may lack several checks."""
    lead = store.lead(bucket)
    smallest = {
        stored.root: stored
        for stored in store.findings(bucket)
        if stored.confirmed and not stored.finding.case.via
    }
    others = [stored for stored in smallest.values() if stored.id != lead.id]
    return [lead, *others] if lead.step != "logged" else []


def by_simulation(cases: list[StoredFinding]) -> dict[bool, list[StoredFinding]]:
    """The simulated cases, and the others. Neither kind answers for the other."""
    groups: dict[bool, list[StoredFinding]] = {}
    for stored in cases:
        groups.setdefault(stored.finding.profile.simulated, []).append(stored)
    return groups


def overall(answers: list[Answer]) -> Answer:
    """It is a pass only if all of them are."""
    order = "same fault", "different fault", "could not run", "passes"
    return min(answers, key=lambda answer: order.index(answer.result))


def recheck(cases: list[StoredFinding], attempt: Callable[[StoredFinding], Answer]) -> Answer:
    answers = []
    for stored in cases:
        sure = stored.tries and stored.reproduced == stored.tries
        for _ in range(_TRIES_OF_SURE_CASE if sure else _TRIES_OF_FLAKY_CASE):
            if (answer := attempt(stored)).result != "passes":
                break
        answers.append(answer)
        if answer.result == "same fault":
            break
    if cases and cases[0].finding.profile.simulated:  # a void case may be the one that still fails
        return overall(answers)
    nothing = Answer("could not run", "it was read from a log, and has no call")
    return min(answers, key=lambda answer: _WORST_FIRST.index(answer.result), default=nothing)
