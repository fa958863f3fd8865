"""Has two builds run one trial, and decides whether they differ by more than luck."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from opfuzz._jobs.local import LocalJob
from opfuzz._protocol.messages import Exported
from optriage.case.auditable import is_auditable
from optriage.case.codec import pack
from optriage.case.model import Case, Quantized, Result
from optriage.case.schema import is_torchs
from optriage.case.tree import tensors, walk
from optriage.checks import AGAINST_CHECK
from optriage.checks.base.check import Evidence
from optriage.evidence.cryptic_rules import why_cryptic
from optriage.evidence.error_messages import gist, is_out_of_memory, mask
from optriage.evidence.outcome import Contrast, Detectors, Difference, Outcome, Unjudged
from optriage.finding.model import CRASH_KINDS, Finding
from optriage.finding.runner import Trial, Verdict
from optriage.finding.visibility import AGAINST, Needs, why_undetectable

# To whoever asks, it is a call that gives no result and no finding.
_SHARED = Verdict(Outcome("raised", message="both builds have the fault"))
_LUCK = Verdict(Outcome.not_run("how it ends depends on what lies in memory"))
_MILD, _GRAVE = 1, 2
_DIM = re.compile(r"dims?\d?|axis")


class _Side(NamedTuple):
    job: LocalJob
    first: Verdict  # of the trial itself
    fault: Finding | None = None  # the worst under any detectors
    is_steady: bool = True  # it ends alike under all of them


def _gravity(fault: Finding | None) -> int:
    """Ranks a fault. Undefined behaviour may show as any of the gravest kinds, by luck."""
    if fault is None:
        return 0
    return _GRAVE if fault.kind in (*CRASH_KINDS, "hang") else _MILD


def _is_wild(fault: Finding | None) -> bool:
    """Whether it faults at an address that may come from garbage, and so be harmless elsewhere."""
    if fault is None or fault.outcome.death.signal not in ("SIGSEGV", "SIGBUS"):
        return False
    access = fault.outcome.access
    return not (access.overrun or access.is_null or fault.outcome.death.stack_overflow)


def has_stray_dim(case: Case) -> bool:
    """Whether it names a dimension that no tensor has. Unchecked, that reads from the stack."""
    rank = max((len(tensor.shape) for _, tensor in tensors(case)), default=None)
    if rank is None or not is_torchs(case.operator):
        return False
    dims = (v for path, v in walk(case) if type(v) is int and _DIM.fullmatch(str(path[0])))
    return any(not -rank - 1 <= dim <= rank for dim in dims)


def _ending(outcome: Outcome) -> tuple[str, str]:
    return outcome.ending, mask(gist(outcome.message)) if outcome.ending == "raised" else ""


def _why_no_verdict(job: LocalJob, verdict: Verdict) -> str | None:
    if verdict.findings:
        return None
    if is_out_of_memory(verdict.outcome.message):
        return "it ran out of memory"
    # A call that a torch does not understand is rejected like any other.
    outcome = verdict.outcome
    outcome = replace(outcome, message="") if outcome.ending == "raised" else outcome
    return why_undetectable(Needs(kernels=False), job.capabilities, outcome)


def _further_looks(job: LocalJob, trial: Trial) -> Iterator[Trial]:
    """Yields the trial under the detectors that bring out what one placement lets pass."""
    usual = Detectors(inspect=True, checker=trial.detectors.checker)
    looks = [usual, replace(usual, guard="start", poison=0), replace(usual, guard="freed")]
    for detectors in looks if job.setup.guards else [replace(usual, guard="off")]:
        yield trial._replace(detectors=detectors, fresh=len(trial.cases) > 1)


def _examined(job: LocalJob, trial: Trial, first: Verdict) -> _Side:
    fault, is_steady = first.finding, True
    for look in _further_looks(job, trial):
        if _gravity(fault) == _GRAVE and not _is_wild(fault):
            break
        verdict = job.run(look)
        fault = max(fault, verdict.finding, key=_gravity)
        is_steady &= _ending(verdict.outcome) == _ending(first.outcome)
    return _Side(job, first, fault, is_steady)


def _quantized_in(case: Case) -> Iterator[Quantized]:
    for _, value in walk(case):
        if isinstance(value, Quantized):
            yield value
        elif isinstance(value, Result):
            yield from _quantized_in(value.case)


class Contraster:
    def __init__(self, tested: LocalJob, other: LocalJob) -> None:
        self._tested, self._other = tested, other

    def verdict_on(self, trial: Trial) -> Verdict:
        """Returns at most one finding, of the check `against`."""
        jobs, firsts = (self._tested, self._other), []
        for job in jobs:
            firsts.append(job.run(trial))
            if reason := _why_no_verdict(job, firsts[-1]):
                where = "on the other build, " if job is self._other else ""
                return Verdict(Outcome.not_run(where + reason))
        ours, theirs = firsts
        gravities = {_gravity(one.finding) for one in firsts}
        if gravities in ({_MILD}, {_GRAVE}):
            return _SHARED
        changed = None
        if gravities == {0} and ours.outcome.ending == theirs.outcome.ending:
            if ours.outcome.ending == "raised":
                return ours
            changed = self._changed_result(trial)
            if changed is None:
                return ours
        if not self._quantize_alike(trial):
            return Verdict(Outcome.not_run("the builds round a quantized argument differently"))
        tested, other = map(_examined, jobs, (trial, trial), firsts)
        if tested.fault or other.fault:
            return self._one_sided_fault(trial, tested, other)
        if not (tested.is_steady and other.is_steady):
            return _LUCK
        if changed is None:
            side = tested if ours.outcome.ending == "raised" else other
            return self._found(trial, side.job, side.first.outcome)
        return self._value_verdict(trial, ours, *changed)

    def _contrast(self, failing: LocalJob, fault: str = "", instead: str = "") -> Contrast:
        tested, other = self._tested.environment, self._other.environment
        is_fix = failing is self._other
        return Contrast(tested.torch, other.torch, is_fix, fault, instead, other.load_texts)

    def _one_sided_fault(self, trial: Trial, tested: _Side, other: _Side) -> Verdict:
        sound, faulty = sorted((tested, other), key=lambda side: _gravity(side.fault))
        if _gravity(sound.fault) == _gravity(faulty.fault):
            return _SHARED
        if not sound.is_steady:
            return _LUCK
        if trial.detectors.guard == "off" and faulty.fault is not faulty.first.finding:
            return Verdict(faulty.first.outcome)  # the question was whether it shows unwatched
        assert faulty.fault
        fault, ended = faulty.fault, sound.first.outcome
        instead = ended.message if ended.ending == "raised" else ""
        # Garbage that one build dies of may only trip the other up.
        is_accident = bool(instead and why_cryptic(instead))
        if _is_wild(fault) and (is_accident or not faulty.is_steady):
            return _LUCK
        if has_stray_dim(fault.case) and (is_accident or not instead):  # neither build checks it
            return _LUCK
        outcome = fault.outcome.having(self._contrast(faulty.job, fault.check, instead))
        return Verdict(outcome, (replace(fault, outcome=outcome, check=AGAINST),))

    def _found(self, trial: Trial, failing: LocalJob, outcome: Outcome) -> Verdict:
        outcome = outcome.having(self._contrast(failing))
        kind = AGAINST_CHECK.judge(Evidence(trial.cases[-1], outcome, failing.setup.options.rules))
        assert kind
        device = "cpu" if trial.on_cpu else failing.setup.device
        detectors = trial.detectors.for_variant()
        return Verdict(outcome, (Finding(kind, trial.cases, device, detectors, outcome, AGAINST),))

    def _products(self, job: LocalJob, trial: Trial, detectors: Detectors) -> list[Exported] | None:
        sketches = job.sketch(
            [pack(trial.cases[-1])], trial._replace(detectors=detectors), "products"
        )
        return sketches[0].products if sketches else None

    def _changed_result(self, trial: Trial) -> tuple[list[Exported], list[Exported]] | None:
        """Returns what each build gives, unless that is the same to the bit."""
        detectors = trial.detectors.for_variant()
        ours, theirs = (
            self._products(job, trial, detectors) for job in (self._tested, self._other)
        )
        return None if ours is None or theirs is None or ours == theirs else (ours, theirs)

    def _quantize_alike(self, trial: Trial) -> bool:
        """Whether both get the same arguments. Each rounds those that are quantized by itself."""
        readings = (Case("aten::int_repr", {"self": one}) for one in _quantized_in(trial.cases[-1]))
        return not any(self._changed_result(trial._replace(cases=(one,))) for one in readings)

    def _value_verdict(
        self, trial: Trial, plain: Verdict, ours: list[Exported], theirs: list[Exported]
    ) -> Verdict:
        """Has each build judge the other's result by its own, in double precision too.

        A build that strays from its own precise result allows the other as much. So where only the
        build under test objects, the other one is at fault.
        """
        if not is_auditable(replace(trial.cases[-1], backward=False), on_cpu=True):
            return Verdict(plain.outcome.having(Unjudged("such a call owes no certain result")))
        detectors = trial.detectors.for_variant()
        sides = (self._tested, ours, self._other), (self._other, theirs, self._tested)
        for job, products, judge in sides:
            looked = trial._replace(detectors=detectors)
            sketches = judge.sketch([pack(trial.cases[-1])], looked, "comparison", products)
            sign = sketches[0].sign if sketches else Unjudged("the comparison did not end")
            if isinstance(sign, Difference):
                if self._products(job, trial, detectors.with_other_poison()) == products:
                    return self._found(trial, job, Outcome("returned", (sign,)))
                sign = Unjudged("the result differs from call to call")
            if sign:
                return Verdict(plain.outcome.having(sign))
        return plain
