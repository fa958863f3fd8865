"""A job on this machine: it has a worker run cases, and the oracles judge them."""

import contextlib
import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from opfuzz._catalog.operators import Catalog
from opfuzz._files.scratch import check_room, scratch_folder
from opfuzz._jobs.blame import culprit_behind, own_death
from opfuzz._jobs.inherited_faults import with_blame
from opfuzz._jobs.job import Aborted, Job, SliceResult
from opfuzz._jobs.restarting_worker import RestartingWorker
from opfuzz._launch.plan import LaunchPlan, plan_launch, usual_memory
from opfuzz._launch.script_runner import ScriptRunner
from opfuzz._native.lines import with_lines
from opfuzz._oracles import is_ours, judge
from opfuzz._protocol.device_traits import Checker
from opfuzz._protocol.messages import Incident, Kept, OwnFault, Rerun, Slice
from optriage.base.errors import CannotFuzz
from optriage.base.log import suppressed
from optriage.case.codec import pack, unpack_case
from optriage.case.model import Case
from optriage.case.workload import may_be_slow, with_small_numbers
from optriage.evidence.cryptic_rules import USUAL_RULES, Rules
from optriage.evidence.error_messages import is_out_of_memory
from optriage.evidence.outcome import NO_DETECTORS, Detectors, DeviceReport, Outcome
from optriage.finding.model import Finding
from optriage.finding.runner import ScriptRun, Trial, Verdict
from optriage.finding.signature import signature

_NO_SUCH_CHECKER = Checker(missing="the device has none of that name")
_SURVEYED_CALL_SECONDS = _MOST_CPU_CHECKS = 2000
_CPU_CHECK_SECONDS = 1.0


def _cases_of(incident: Incident) -> tuple[Case, ...]:
    """Without any that an operator's stray write damaged in the journal."""
    cases = []
    for packed in incident.cases:
        with suppressed(msgspec.DecodeError):
            cases.append(unpack_case(packed))
    return tuple(cases)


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
        self._scripts = ScriptRunner(scratch, self.setup.traits, bool(self.setup.large_elements))
        self._worker = RestartingWorker(launch, scratch, on_own_fault, self._check_ground)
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

    def fuzz(self, orders: Sequence[Slice], seconds: float) -> list[SliceResult]:
        deadline, results = time.monotonic() + seconds, []
        for order in orders:
            results.append(self._result(order))
            if time.monotonic() > deadline:
                break
        return results

    def _result(self, order: Slice) -> SliceResult:
        started = time.monotonic()
        report = self._worker.ask(order)
        incidents = [note for note in report.notes if isinstance(note, Incident)]
        findings, to_try = [], []
        for incident in incidents:
            if finding := self._finding_in(incident):
                findings.append(finding)
            elif incident.outcome.ending == "timed-out" and (cases := _cases_of(incident)):
                smaller = with_small_numbers(cases[-1])
                if may_be_slow(cases[-1]) and not may_be_slow(smaller):
                    to_try.append(pack(smaller))
        death = next((i for i in incidents if i.outcome.ends_the_process), None)
        lessons = [note for note in report.notes if not isinstance(note, Incident | OwnFault)]
        return SliceResult(
            replace(report, notes=lessons),
            findings,
            to_try,
            fatal_moves=death.moves if death else None,
            timed_out=death is not None and death.outcome.ending == "timed-out",
            seconds=time.monotonic() - started,
        )

    def _finding_in(self, incident: Incident) -> Finding | None:
        if not is_ours(incident.outcome):
            return self._blamed(self._verdict_on(incident)).finding
        cases = _cases_of(incident)
        if (culprit := culprit_behind(self, cases, incident.outcome)) is None:
            self._on_own_fault(own_death(cases, incident.outcome))
        return culprit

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
            losses, report = self._surveyor.losses, self._surveyor.ask(order)
            if self._surveyor.losses == losses:  # or a first try has used their blocks up
                results += [note for note in report.notes if isinstance(note, Kept)]
            left = left[max(report.calls, 1) :]
        return results

    def end_survey(self) -> None:
        if surveyor := self._surveyor:
            self._surveyor = None
            surveyor.close()

    def _run(self, trial: Trial) -> Verdict:
        return self._blamed(self._unblamed(trial), trial)

    def _unblamed(self, trial: Trial) -> Verdict:
        packed = [pack(case) for case in trial.cases]
        settings = trial.detectors, trial.fresh, trial.seconds, trial.on_cpu
        notes = self._worker.ask(
            Rerun(packed, *settings, asks_reference=trial.asks_reference)
        ).notes
        if incident := next((note for note in notes if isinstance(note, Incident)), None):
            return self._verdict_on(incident, trial)
        said = next((note.summary for note in notes if isinstance(note, OwnFault)), "no answer")
        return Verdict(Outcome.not_run(f"opfuzz itself failed ({said})"), None)

    def _blamed(self, verdict: Verdict, trial: Trial | None = None) -> Verdict:
        """Marks a fault in a user's operator that is torch's to mend."""
        found = verdict.finding
        if not found or found.case.operator not in self._catalog.users_names:
            return verdict
        again = trial or Trial(
            found.cases[-1:], found.detectors, False, on_cpu=found.device == "cpu"
        )

        def run(cases: tuple[Case, ...]) -> Verdict:
            return self._unblamed(again._replace(cases=cases))

        found = with_blame(found, self._catalog.build.libraries, run)
        return Verdict(found.outcome, found) if found.outcome.passed_on else verdict

    def _verdict_on(self, incident: Incident, trial: Trial | None = None) -> Verdict:
        """Without a `trial`, the incident is from fuzzing."""
        cases, outcome, detectors = _cases_of(incident), incident.outcome, incident.detectors
        again = (trial or Trial(cases[-1:], detectors))._replace(fresh=True)
        on_cpu = again.on_cpu
        if cases and outcome.needs_alignment and detectors.guard != "off" and not detectors.aligned:
            # Our placement broke an alignment that torch's allocator promises.
            return self.run(again._replace(detectors=replace(detectors, aligned=True)))
        if cases and not trial and outcome.ending == "died" and is_out_of_memory(outcome.message):
            return self.run(again)  # alone, since those words may be an earlier call's
        if cases and detectors.checker and outcome.side == "reference":
            # A finding on the CPU is rerun without the device's checker, so it has to show there.
            return self.run(Trial(cases[-1:], Detectors(), on_cpu=True))
        checker = self.setup.traits.checkers.get(detectors.checker, _NO_SUCH_CHECKER)
        if cases and checker.guards_heap and outcome.signal in ("SIGSEGV", "SIGBUS"):
            plain = self.run(again._replace(detectors=replace(detectors, checker="")))
            if plain.outcome.ending != "died":
                text = f"{outcome.signal} at one of its guard pages"
                report = DeviceReport(detectors.checker, "bad-access", "", text)
                outcome = replace(outcome, report=report)
        shared = cases and not on_cpu and self._same_death_on_cpu(cases, detectors, outcome, trial)
        if shared:
            return shared
        if cases and not on_cpu and outcome.side == "subject":
            outcome = replace(outcome, borrowed=self._catalog.is_borrowed(cases[-1].operator))
        if outcome.frames:
            frames = with_lines(outcome.frames, self._catalog.build.libraries)
            outcome = replace(outcome, frames=frames)
        device = "cpu" if on_cpu else self.setup.device
        return Verdict(outcome, judge(cases, device, detectors, outcome, self.setup.rules))

    def _same_death_on_cpu(
        self, cases: tuple[Case, ...], detectors: Detectors, outcome: Outcome, trial: Trial | None
    ) -> Verdict | None:
        """A simulated GPU goes first, so its host code may die where the CPU's would have."""
        is_plain_death = outcome.ending == "died" and not (outcome.report or outcome.voided)
        on_device = outcome.overrun is not None and outcome.overrun.place == "device"
        goes_first = self.setup.traits.profile.simulated and outcome.side == "subject"
        if not (goes_first and is_plain_death) or on_device:
            return None
        ours = judge(cases, "cpu", detectors, outcome)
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

    def run_script(self, script: str, under: Detectors | None, new_interpreter: bool) -> ScriptRun:
        run = None if self._aborted else self._scripts.run(script, under, new_interpreter)
        if run is None or self._aborted:  # a killed script says nothing about the fault
            raise Aborted
        self._check_ground()
        return run


@contextlib.contextmanager
def lone_job(
    catalog: Catalog,
    device: str,
    on_own_fault: Callable[[OwnFault], None],
    without: Collection[str] = ("coverage", "atheris"),
    say: Callable[[str], None] = lambda step: None,
    *,
    rules: Rules = USUAL_RULES,
    large: bool = False,
) -> Iterator[tuple[LocalJob, list[str]]]:
    """A started job outside any campaign, and what it has to do without."""
    with scratch_folder() as scratch:
        memory = usual_memory(large)
        launch = plan_launch(
            catalog.build,
            device,
            scratch,
            without,
            say,
            0,
            memory,
            rules=rules,
            large=large,
        )
        with contextlib.closing(LocalJob(catalog, launch, scratch, on_own_fault)) as job:
            yield job, launch.missing + job.wait_until_ready()
