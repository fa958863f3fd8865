"""Tells whether a bucket's stored cases still fail, and whether in the same way."""

from collections.abc import Callable
from typing import NamedTuple

from optriage._describe import title
from optriage._finding import Finding
from optriage._messages import gist, is_misuse
from optriage._outcome import Outcome
from optriage._runner import Runner, Trial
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


def is_same_fault(stored: Finding, found: Finding) -> bool:
    """Of one case. In another build its frames may have moved, and its signature with them."""
    if signature(stored) == signature(found):
        return True
    if not {stored.kind, found.kind} <= {"memory", "crash"}:
        return False
    before, now = stored.outcome, found.outcome
    if before.ending != "died" or (before.ending, before.signal) != (now.ending, now.signal):
        return False
    if stored.argument and found.argument and stored.argument != found.argument:
        return False
    old, new = (telling_functions(finding)[:_NEAR_FRAMES] for finding in (stored, found))
    return not (old and new) or (before.access == now.access and (old[0] in new or new[0] in old))


def answer_to(stored: Finding, outcome: Outcome, found: Finding | None) -> Answer:
    if found:
        same = is_same_fault(stored, found)
        return (
            Answer("same fault", "", found)
            if same
            else Answer("different fault", title(found), found)
        )
    if not outcome.is_the_operators_doing:
        return Answer("could not run", "its arguments cannot be made, or its checker is missing")
    if outcome.ending in ("died", "timed-out") or outcome.allocation_failed:
        return Answer("could not run", "it ran out of time or memory")
    if is_misuse(outcome.message):
        return Answer("could not run", gist(outcome.message))
    return Answer("passes", f'rejected with "{gist(outcome.message)}"' if outcome.message else "")


def recheck_with(runner: Runner, finding: Finding) -> Answer:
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
    nothing = Answer("could not run", "it was read from a log, and has no call")
    return min(answers, key=lambda answer: _WORST_FIRST.index(answer.result), default=nothing)
