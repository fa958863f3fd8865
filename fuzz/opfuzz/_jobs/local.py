"""A job on this machine: it has a worker run cases, and the checks judge them."""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

import msgspec
from msgspec.structs import replace

from opfuzz._catalog.operators import Catalog
from opfuzz._files.scratch import check_room, scratch_folder
from opfuzz._jobs.blame import culprit_behind, own_death
from opfuzz._jobs.inherited_faults import with_blame
from opfuzz._jobs.job import Aborted, Job, SliceResult
from opfuzz._jobs.restarting_worker import CheckerFailed, RestartingWorker
from opfuzz._launch.plan import LaunchPlan, plan_launch
from opfuzz._launch.script_runner import ScriptRunner
from opfuzz._native.lines import with_lines
from opfuzz._protocol.messages import (
    Exported,
    Gap,
    Incident,
    Kept,
    OwnFault,
    Ran,
    Reply,
    Rerun,
    Sketch,
    Sketches,
    Slice,
)
from opfuzz._protocol.options import WorkerOptions
from optriage.base.errors import CannotFuzz
from optriage.base.log import log, suppressed
from optriage.case.codec import pack, unpack_case
from optriage.case.model import Case
from optriage.case.workload import may_be_slow, with_small_numbers
from optriage.checks import CHECKS
from optriage.checks.base.check import Evidence
from optriage.evidence.error_messages import is_out_of_memory, refusal_text
from optriage.evidence.outcome import NO_DETECTORS, Detectors, DeviceReport, Outcome
from optriage.evidence.support_gaps import is_support_gap
from optriage.finding.model import Finding
from optriage.finding.runner import ScriptRun, Trial, Verdict
from optriage.oracle.judging import is_ours, judge
from optriage.oracle.signature import signature

_SURVEYED_CALL_SECONDS = _MOST_CPU_CHECKS = 2000
_CPU_CHECK_SECONDS = 1.0
_SLICES_PER_TURN = 8
FOR_RERUNS = WorkerOptions(without=("coverage", "atheris"))


def _cases_of(incident: Incident) -> tuple[Case, ...]:
    """Unpacks its cases, less any that an operator's stray write has damaged in the journal."""
    cases = []
    for packed in incident.cases:
        with suppressed(msgspec.DecodeError):
            cases.append(unpack_case(packed))
    return tuple(cases)


def _is_gap(case: Case, outcome: Outcome) -> bool:
    """Whether the device names what it does not support, of a call that the CPU accepts."""
    is_valid = outcome.reference is not None and outcome.reference.error is None
    return is_valid and is_support_gap(outcome.message, case.operator)


def _trial_instead(outcome: Outcome, trial: Trial, is_from_fuzzing: bool) -> Trial | None:
    """Returns a trial to go by, where the outcome of this one may be misleading."""
    detectors = trial.detectors
    if outcome.access.needs_alignment and detectors.guard != "off" and not detectors.aligned:
        # Our placement broke an alignment that torch's allocator promises.
        return trial._replace(detectors=replace(detectors, aligned=True))
    if is_from_fuzzing and outcome.ending == "died" and is_out_of_memory(outcome.message):
        return trial  # alone, since those words may be an earlier call's
    if detectors.checker and outcome.side == "cpu":
        # A finding on the CPU is rerun without the device's checker, so it has to show there.
        return Trial(trial.cases[-1:], Detectors(), on_cpu=True)
    return None


def _stamp(path: str) -> tuple[int, int] | None:
    with suppressed(OSError):
        status = os.stat(path)
        return status.st_mtime_ns, status.st_size
    return None


class LocalJob(Job):
    def __init__(
        self,
        catalog: Catalog,
        launch: LaunchPlan,
        scratch: Path,
        on_own_fault: Callable[[OwnFault], None],
    ) -> None:
        super().__init__(catalog, launch.setup)
        self._launch, self._scratch, self._on_own_fault = launch, scratch, on_own_fault
        self._aborted = False
        self._deaths_on_cpu: dict[tuple[str, str | bytes], Verdict | None] = {}
        self._stamps = {path: _stamp(path) for path in catalog.build.libraries}
        self._scripts = ScriptRunner(
            scratch,
            self.setup.traits,
            bool(self.setup.options.large_elements),
            python=launch.python.path,
        )
        self._worker = RestartingWorker(launch, scratch, on_own_fault, self._check_ground)
        self.waits, self.lost_parts = self._worker.waits, self._worker.lost_parts
        self._surveyor: RestartingWorker | None = None

    def _check_ground(self) -> None:
        """Raises where evidence could no longer be trusted."""
        check_room(self._scratch, "the scratch folder")
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:  # its blocks and symbols have moved
                raise CannotFuzz(f"{path} has changed; run again to carry on with the new build")

    def wait_until_ready(self) -> list[str]:
        """Returns what turned out to be missing."""
        missing = self._worker.wait_until_ready()
        if any(note.startswith("guard pages") for note in missing):
            self.setup = replace(self.setup, guards=False)
        return missing

    def abort(self) -> None:
        self._aborted = True
        for worker in filter(None, (self._worker, self._surveyor)):
            worker.abort()
        self._scripts.kill()

    def close(self) -> None:
        self.end_survey()
        self._scripts.close()
        self._worker.close()

    def slices_per_turn(self, operators: int) -> int:
        return _SLICES_PER_TURN if operators >= _SLICES_PER_TURN else 1

    def fuzz(self, orders: Iterable[Slice], seconds: float) -> Iterator[SliceResult]:
        """Has the worker run each slice while the one before is judged and stored."""
        deadline, waiting = time.monotonic() + seconds, iter(orders)
        order = next(waiting, None)
        while order:
            asked = time.monotonic()
            reply = self._worker.ask(order)
            started = min(asked, time.monotonic() - reply.seconds)
            order = next(waiting, None) if time.monotonic() <= deadline else None
            if order:
                self._worker.send_ahead(order)
            yield self._result(reply, started)

    def _result(self, reply: Reply, started: float) -> SliceResult:
        incidents = [note for note in reply.notes if isinstance(note, Incident)]
        findings: list[Finding] = []
        to_try = []
        lessons = [note for note in reply.notes if not isinstance(note, Incident | OwnFault)]
        doubts: Counter[str] = Counter()
        for incident in incidents:
            if found := self._findings_in(incident):
                findings += found
                continue
            outcome = incident.outcome
            for case in _cases_of(incident)[-1:]:
                evidence = Evidence(case, outcome, self.setup.options.rules)
                doubts.update(name for name, check in CHECKS.items() if check.is_in_doubt(evidence))
                if outcome.ending == "timed-out" and may_be_slow(case):
                    smaller = with_small_numbers(case)
                    to_try += [] if may_be_slow(smaller) else [pack(smaller)]
                elif outcome.ending == "raised" and _is_gap(case, outcome):
                    lessons.append(Gap(refusal_text(outcome.message)))
        death = next((i for i in incidents if i.outcome.ends_the_process), None)
        self._count_other_checks(reply, doubts, died=death is not None)
        return SliceResult(
            replace(reply, notes=lessons),
            findings,
            to_try,
            fatal_moves=death.moves if death else None,
            timed_out=death is not None and death.outcome.ending == "timed-out",
            seconds=time.monotonic() - started,
        )

    def _count_other_checks(self, reply: Reply, doubts: Counter[str], died: bool) -> None:
        """Adds the counts of those that have no observer to count for them."""
        voided = len(reply.voided)
        made = reply.calls - reply.unbuilt - voided
        calls = {"calls": made, "errors": made - reply.accepted - died}
        if not self.setup.traits.is_cpu:
            calls["device calls"] = made
        for name, check in CHECKS.items():
            if check.looks_at in calls and name not in self.setup.options.checks_off:
                reply.checks_ran[name] = max(0, calls[check.looks_at] - doubts[name])
                reply.checks_unjudged[name] = max(voided, doubts[name])

    def _findings_in(self, incident: Incident) -> tuple[Finding, ...]:
        if not is_ours(incident.outcome):
            return self._blamed(self._verdict_on(incident)).findings
        cases = _cases_of(incident)
        if culprit := culprit_behind(self, cases, incident.outcome):
            return (culprit,)
        self._on_own_fault(own_death(cases, incident.outcome))
        return ()

    def survey(self, cases: Sequence[bytes]) -> list[Kept]:
        if self._surveyor is None:
            plan = self.setup.coverage
            blank = plan and plan.blank_copy(self._scratch / "surveyed")
            setup = replace(self.setup, coverage=blank, engine="builtin")
            launch = self._launch._replace(setup=setup)
            self._surveyor = RestartingWorker(
                launch, self._scratch, self._on_own_fault, self._check_ground
            )
        if self._aborted:
            raise Aborted
        detectors = Detectors() if self.setup.guards else NO_DETECTORS
        left, results = list(cases), []
        while left:
            order = Rerun(left, detectors, False, _SURVEYED_CALL_SECONDS, False, surveys=True)
            losses, reply = self._surveyor.losses, self._surveyor.ask(order)
            if self._surveyor.losses == losses:  # or a first try has used their blocks up
                results += [note for note in reply.notes if isinstance(note, Kept)]
            left = left[max(reply.calls, 1) :]
        return results

    def end_survey(self) -> None:
        if surveyor := self._surveyor:
            self._surveyor = None
            surveyor.close()

    def sketch(
        self, cases: list[bytes], like: Trial, what: Sketches, foreign: Sequence[Exported] = ()
    ) -> list[Sketch]:
        """Says what each case does, up to the first that ends its process. Nothing is judged."""
        order = Rerun(cases, like.detectors, False, like.seconds, like.on_cpu)
        notes = self._worker.ask(replace(order, sketches=what, foreign=[*foreign])).notes
        sketches = [note for note in notes if isinstance(note, Sketch)]
        for death in (note.outcome for note in notes if isinstance(note, Incident)):
            if what == "digests" and len(sketches) < len(cases):
                is_slow = death.ending == "timed-out"
                sketches.append(Sketch(cases[len(sketches)], "timed-out" if is_slow else "faulted"))
        return sketches

    def _run(self, trial: Trial) -> Verdict:
        return self._blamed(self._unblamed(trial), trial)

    def run_together(self, trials: Sequence[Trial]) -> list[Verdict]:
        like, traits = trials[0], self.setup.traits
        trials = [*takewhile(lambda trial: self.can_run(*trial.cases), trials)]
        if not trials or like.detectors.checker or traits.restarts_slowly:
            return []
        packed = [pack(*trial.cases) for trial in trials]
        order = Rerun(packed, like.detectors, False, like.seconds, like.on_cpu, each=True)
        notes = self._worker.ask(order).notes
        outcomes = [note.outcome for note in notes if type(note) is Ran]
        reported = [
            [Incident([case], like.detectors, outcome)]
            for case, outcome in zip(packed, outcomes, strict=False)
        ]
        reported += filter(None, [[note for note in notes if type(note) is Incident]])
        return [
            self._blamed(self._verdict_on_all(incidents, trial), trial)
            for incidents, trial in zip(reported, trials, strict=False)
        ]

    def _verdict_on_all(self, incidents: list[Incident], trial: Trial) -> Verdict:
        """Judges a trial. It has several where a variant has faulted after the call's own sign."""
        verdicts = [self._verdict_on(incident, trial) for incident in incidents]
        return Verdict(verdicts[0].outcome, tuple(f for one in verdicts for f in one.findings))

    def _unblamed(self, trial: Trial) -> Verdict:
        packed = [pack(case) for case in trial.cases]
        settings = trial.detectors, trial.fresh, trial.seconds, trial.on_cpu
        order = Rerun(packed, *settings, asks_reference=trial.asks_reference, traces=trial.traces)
        try:
            notes = self._worker.ask(order).notes
        except CheckerFailed as failure:
            return Verdict(Outcome.not_run(self._give_up_checker(trial, str(failure))))
        if incidents := [note for note in notes if type(note) is Incident]:
            return self._verdict_on_all(incidents, trial)
        said = next((note.summary for note in notes if isinstance(note, OwnFault)), "no answer")
        return Verdict(Outcome.not_run(f"opfuzz itself failed ({said})"))

    def _give_up_checker(self, trial: Trial, reason: str) -> str:
        name, traits = trial.detectors.checker, self.setup.traits
        checkers = traits.checkers | {name: replace(traits.checkers[name], missing=reason)}
        self.setup = replace(self.setup, traits=replace(traits, checkers=checkers))
        self.lost_parts.append(f"the checker {name}: under it, {reason}")
        return f"under {name}, {reason}"

    def _blamed(self, verdict: Verdict, trial: Trial | None = None) -> Verdict:
        """Marks each fault in a user's operator that is torch's to mend."""

        def blamed(found: Finding) -> Finding:
            if found.case.operator not in self._catalog.users_names:
                return found
            again = trial or Trial((), found.detectors, False, on_cpu=found.device == "cpu")
            libraries = self._catalog.build.libraries
            return with_blame(
                found, libraries, lambda c: self._unblamed(again._replace(cases=(c,)))
            )

        return verdict._replace(findings=tuple(map(blamed, verdict.findings)))

    def _verdict_on(self, incident: Incident, trial: Trial | None = None) -> Verdict:
        """Completes the evidence, and has it judged. Without a `trial`, it is from fuzzing."""
        cases, outcome, detectors = _cases_of(incident), incident.outcome, incident.detectors
        if not cases:
            return Verdict(outcome)
        again = (trial or Trial(cases[-1:], detectors))._replace(fresh=True)
        if instead := _trial_instead(outcome, again, is_from_fuzzing=trial is None):
            return self.run(instead)
        if not again.on_cpu and (
            shared := self._same_death_on_cpu(cases, detectors, outcome, trial)
        ):
            return shared
        outcome = outcome.having(self._checkers_report(outcome, again))
        if frames := outcome.death.frames:
            frames = with_lines(frames, self._catalog.build.libraries)
            outcome = outcome.having(replace(outcome.death, frames=frames))
        device = "cpu" if again.on_cpu else self.setup.device
        return judge(
            cases,
            device,
            detectors,
            outcome,
            self.setup.options.rules,
            self.setup.options.checks_off,
        )

    def _checkers_report(self, outcome: Outcome, trial: Trial) -> DeviceReport | None:
        """Speaks for a checker whose guard page has killed a call that lives without it."""
        name, signal = trial.detectors.checker, outcome.death.signal
        if not (name and self.setup.traits.checkers[name].guards_heap):
            return None
        plain = trial._replace(detectors=replace(trial.detectors, checker=""))
        if signal not in ("SIGSEGV", "SIGBUS") or self.run(plain).outcome.ending == "died":
            return None
        return DeviceReport(name, "bad-access", "", f"{signal} at one of its guard pages")

    def _same_death_on_cpu(
        self, cases: tuple[Case, ...], detectors: Detectors, outcome: Outcome, trial: Trial | None
    ) -> Verdict | None:
        """Returns the CPU's verdict if it dies alike, which a simulator hides by going first."""
        is_plain_death = outcome.ending == "died" and not (outcome.report or outcome.device.voided)
        on_device = outcome.access.overrun is not None and outcome.access.overrun.place == "device"
        goes_first = self.setup.traits.profile.sees_accesses and outcome.side == "subject"
        if not (goes_first and is_plain_death) or on_device:
            return None
        ours = judge(cases, "cpu", detectors, outcome).finding
        if ours is None:
            return None
        # Fuzzing meets one death again and again, but a trial is about its own case.
        key = signature(ours), pack(ours.case) if trial else ours.case.operator
        if key not in self._deaths_on_cpu:
            if len(self._deaths_on_cpu) > _MOST_CPU_CHECKS:
                self._deaths_on_cpu.clear()
            verdict = self.run(Trial(cases[-1:], detectors, False, _CPU_CHECK_SECONDS, True))
            is_same = verdict.finding and signature(verdict.finding) == key[0]
            self._deaths_on_cpu[key] = verdict if is_same else None
        return self._deaths_on_cpu[key]

    def run_script(self, script: str, under: Detectors | None, other_heap: bool) -> ScriptRun:
        if self.setup.traits.keeps_spare:
            self._worker.release_device()
        run = None if self._aborted else self._scripts.run_in_fork(script, under, other_heap)
        if run is None or self._aborted:  # a killed script says nothing about the fault
            raise Aborted
        self._check_ground()
        return run


@contextlib.contextmanager
def lone_job(
    catalog: Catalog,
    device: str,
    on_own_fault: Callable[[OwnFault], None],
    options: WorkerOptions = FOR_RERUNS,
    say: Callable[[str], None] = log.info,
) -> Iterator[tuple[LocalJob, list[str]]]:
    """Starts a job outside any campaign, and says what it has to do without."""
    with scratch_folder() as scratch:
        launch = plan_launch(catalog.build, device, scratch, options, say)
        with contextlib.closing(LocalJob(catalog, launch, scratch, on_own_fault)) as job:
            yield job, launch.missing + job.wait_until_ready()
