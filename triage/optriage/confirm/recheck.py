"""Tells whether a bucket's stored cases still fail, and whether in the same way."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from optriage.base.text import shorten
from optriage.case.schema import Operator
from optriage.case.source import CallWriter
from optriage.environment.loads import Loads
from optriage.evidence.error_messages import gist
from optriage.evidence.outcome import Outcome
from optriage.finding.model import CRASH_KINDS, Environment, Finding
from optriage.finding.runner import Runner, Trial, Verdict
from optriage.finding.stack import telling_functions
from optriage.finding.visibility import Capabilities, Needs, is_among, why_undetectable
from optriage.oracle.judging import needs_of, title
from optriage.oracle.signature import signature
from optriage.store.reader import Reader
from optriage.store.records import RESULTS, RecheckResult, StoredFinding
from optriage.store.writer import Writer

# Inlining moves a fault by a frame or two.
_NEAR_FRAMES = 3
# A confirmed case fails at least every other time, so this many passes are no luck.
_TRIES_OF_SURE_CASE, _TRIES_OF_FLAKY_CASE = 2, 10
_CALL_CHARACTERS = 120


class Answer(NamedTuple):
    result: RecheckResult
    detail: str = ""
    finding: Finding | None = None

    @property
    def fails(self) -> bool:
        return self.result in ("same fault", "different fault")


class CrashSummary(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a call ended its process, with nothing that a rebuild is sure to change."""

    signal: str | None = None
    access: str | None = None
    argument: str = ""
    frames: tuple[str, ...] = ()
    sanitizer: bool = False  # AddressSanitizer ended it

    def is_like(self, other: "CrashSummary") -> bool:
        """Whether two answers are alike, wherever their faults happened."""
        arguments = {self.argument, other.argument} - {""}
        same_access = self.access == other.access or not (self.frames and other.frames)
        return self.signal == other.signal and len(arguments) < 2 and same_access

    def is_near(self, other: "CrashSummary") -> bool:
        old, new = self.frames, other.frames
        return not (old and new) or old[0] in new or new[0] in old


def death_in(finding: Finding) -> CrashSummary | None:
    outcome = finding.outcome
    if finding.kind not in CRASH_KINDS or outcome.ending != "died":
        return None
    frames = tuple(telling_functions(finding)[:_NEAR_FRAMES])
    return CrashSummary(
        outcome.death.signal,
        outcome.access.kind,
        finding.argument,
        frames,
        outcome.is_from_sanitizer,
    )


def is_same_fault(stored: Finding, found: Finding) -> bool:
    """Whether two findings of one case are one fault. Another build may move its frames."""
    blamed_alike = replace(found, outcome=found.outcome.having(stored.outcome.blame))
    if signature(stored) == signature(blamed_alike):
        return True
    before, now = death_in(stored), death_in(found)
    return bool(before and now and before.is_like(now) and before.is_near(now))


def missing_target(
    finding: Finding, operator: Callable[[str], Operator], loads: Loads
) -> str | None:
    targets = [found.expression for found in loads.targets]
    called = filter(None, (operator(case.operator).function for case in finding.cases))
    missing = (name for name in called if not is_among(name, targets))
    return next((f"it needs its --target, {name}" for name in missing), None)


def answer_without_fault(outcome: Outcome, needs: Needs, capabilities: Capabilities) -> Answer:
    if reason := why_undetectable(needs, capabilities, outcome):
        return Answer("could not run", reason)
    return Answer("passes", f'rejected with "{gist(outcome.message)}"' if outcome.message else "")


def wrongly_rejected(outcome: Outcome) -> Answer:
    said = f'rejects a call that its reference accepts, with "{gist(outcome.message)}"'
    return Answer("different fault", said)


def answer_after(verdict: Verdict, needs: Needs, capabilities: Capabilities) -> Answer:
    """Turns a verdict into an answer. Any fault counts as the same, for the caller to look into."""
    outcome = verdict.outcome
    if verdict.findings:
        return Answer("same fault", "", verdict.finding)
    answer, reference = answer_without_fault(outcome, needs, capabilities), outcome.reference
    was_valid = needs.values and reference and reference.error is None
    if was_valid and outcome.ending == "raised" and answer.result == "passes":
        return wrongly_rejected(outcome)
    return answer


def answer_to(stored: Finding, verdict: Verdict, capabilities: Capabilities) -> Answer:
    for same in (found for found in verdict.findings if is_same_fault(stored, found)):
        return Answer("same fault", "", same)
    found = verdict.finding
    # Poor words of torch's own are a rejection all the same.
    if found and not (found.outcome.blame.passed_on and found.kind == "cryptic-error"):
        return Answer("different fault", title(found), found)
    return answer_after(Verdict(verdict.outcome), needs_of(stored), capabilities)


def recheck_with(runner: Runner, finding: Finding) -> Answer:
    if missing := missing_target(finding, runner.operator, runner.environment.loads):
        return Answer("could not run", missing)
    trial = Trial(
        finding.cases,
        finding.detectors,
        on_cpu=finding.device == "cpu",
        asks_reference=needs_of(finding).acceptance,
    )
    return answer_to(finding, runner.run(trial), runner.capabilities)


def cases_to_recheck(store: Reader, bucket: str) -> list[StoredFinding]:
    """Lists the lead, and each kept case in its smallest form: a kernel may lack several checks."""
    lead = store.lead(bucket)
    smallest = {
        stored.root: stored
        for stored in store.findings(bucket)
        if stored.confirmed and not stored.finding.case.via
    }
    others = [stored for stored in smallest.values() if stored.id != lead.id]
    return [lead, *others] if lead.step != "logged" else []


def by_simulation(cases: list[StoredFinding]) -> dict[bool, list[StoredFinding]]:
    """Parts the simulated cases from the others, since neither kind answers for the other."""
    groups: dict[bool, list[StoredFinding]] = {}
    for stored in cases:
        groups.setdefault(stored.finding.profile.simulated, []).append(stored)
    return groups


def overall(answers: Iterable[Answer]) -> Answer:
    """Combines answers into one, which is a pass only if all of them are."""
    nothing = Answer("could not run", "it was read from a log, and has no call")
    return min(answers, key=lambda answer: RESULTS.index(answer.result), default=nothing)


class Rechecked(NamedTuple):
    """The cases of one bucket that had their turn."""

    answers: list[tuple[StoredFinding, Answer]]

    @property
    def mended(self) -> list[StoredFinding]:
        return [stored for stored, answer in self.answers if answer.result == "passes"]

    @property
    def answer(self) -> Answer:
        return overall(answer for _, answer in self.answers)

    def told(self, operator: Callable[[str], Operator]) -> Answer:
        """Returns the answer, saying which cases are mended where not all are."""
        answer = self.answer
        if not (answer.fails and self.mended):
            return answer
        failing = next(stored for stored, one in self.answers if one is answer)
        mended, still = (_call_text(s.finding, operator) for s in (self.mended[0], failing))
        more = f" and {len(self.mended) - 1} more" if len(self.mended) > 1 else ""
        said = f"mended: {mended}{more}; still fails: {still}"
        return answer._replace(detail=f"{answer.detail}; {said}".removeprefix("; "))

    def save(self, store: Writer, bucket: str, environment: Environment, simulated: bool) -> None:
        answer = self.told(store.operator)
        if len({one.result for _, one in self.answers}) < 2 and not answer.fails:
            store.save_recheck(bucket, environment, answer.result, answer.detail, simulated)
            return
        each: dict[str, Answer] = {}
        for stored, one in self.answers:  # a root has passed if all that came from it have
            each[stored.id] = one
            each[stored.root] = overall([one, each.get(stored.root, one)])
        results = {id_: one.result for id_, one in each.items()}
        store.save_rechecks(bucket, environment, results, answer.detail)


def _call_text(finding: Finding, operator: Callable[[str], Operator]) -> str:
    writer = CallWriter(finding.case, operator(finding.case.operator), finding.torch_device)
    return shorten(writer.one_line().removeprefix("torch.ops."), _CALL_CHARACTERS)


def recheck(cases: list[StoredFinding], attempt: Callable[[StoredFinding], Answer]) -> Rechecked:
    """Reruns the cases, up to the first that still has its fault."""
    answers = []
    for stored in cases:
        sure = stored.tries and stored.reproduced == stored.tries
        for _ in range(_TRIES_OF_SURE_CASE if sure else _TRIES_OF_FLAKY_CASE):
            if (answer := attempt(stored)).result != "passes":
                break
        answers.append((stored, answer))
        if answer.result == "same fault":
            break
    return Rechecked(answers)
