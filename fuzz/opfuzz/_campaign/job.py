"""One of the --jobs: a worker that is replaced when it is lost, serving as triage's runner."""

import contextlib
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from opfuzz._campaign.equipment import DEFAULT_MEMORY_BYTES, Equipment, equip, memory_for_large
from opfuzz._catalog import Catalog
from opfuzz._device import Checker
from opfuzz._native.lines import with_lines
from opfuzz._oracles import judge
from opfuzz._processes import WorkerGone, WorkerProcess
from opfuzz._protocol import Incident, OwnError, Report, Rerun, Setup, Slice
from opfuzz._scripts import ScriptRunner
from optriage._case import Case
from optriage._codec import pack, unpack_case
from optriage._cryptic import Rules
from optriage._errors import CannotFuzz, InputError
from optriage._finding import Environment
from optriage._outcome import Detectors, DeviceReport, Outcome
from optriage._public import PublicApi
from optriage._runner import ScriptRun, Trial, Verdict
from optriage._schema import Operator
from optriage._validity import problem_with

# A worker's parent enforces time limits itself; this is for when the parent is stuck or stopped.
_PATIENCE_SECONDS = 30
_PATIENCE_WITH_SLOW_WORK_SECONDS = 1200  # starting a device, or a large case
_MOST_LOSSES_IN_A_ROW = 3
_NO_SUCH_CHECKER = Checker(missing="the device has none of that name")


class Aborted(Exception):
    """The job was told to stop at once."""


def cases_of(incident: Incident) -> tuple[Case, ...]:
    """Without any that an operator's stray write damaged in the journal."""
    cases = []
    for packed in incident.cases:
        with contextlib.suppress(msgspec.DecodeError):
            cases.append(unpack_case(packed))
    return tuple(cases)


class Job:
    def __init__(
        self,
        catalog: Catalog,
        equipment: Equipment,
        scratch: Path,
        on_own_error: Callable[[OwnError], None],
    ) -> None:
        self._catalog, self._equipment, self._scratch = catalog, equipment, scratch
        self._on_own_error = on_own_error
        self._aborted = False
        self._scripts = ScriptRunner(scratch, self.setup.traits, bool(self.setup.large_elements))
        self._worker = self._launch()

    def _launch(self) -> WorkerProcess:
        return WorkerProcess(self._scratch, self._equipment.setup, self._equipment.preload)

    def wait_until_ready(self) -> list[str]:
        """Returns what turned out to be missing."""
        return list(self._worker.started().missing)

    def abort(self) -> None:
        """From any thread."""
        self._aborted = True
        self._worker.kill()
        self._scripts.kill()

    def close(self) -> None:
        self._scripts.close()
        self._worker.close()

    def ask(self, order: Slice | Rerun) -> Report:
        seconds = order.seconds * (len(order.cases) if isinstance(order, Rerun) else 1)
        setup = self._equipment.setup
        quick = setup.traits.is_cpu and setup.traits.start == "fork" and not setup.large_elements
        patience = _PATIENCE_SECONDS if quick else _PATIENCE_WITH_SLOW_WORK_SECONDS
        for _ in range(_MOST_LOSSES_IN_A_ROW):
            try:
                report: Report = self._worker.ask(order, min(seconds, 600) + patience)
            except WorkerGone as gone:
                reason = str(gone)
                self._replace_worker(reason)
                continue
            for note in report.notes:
                if isinstance(note, OwnError):
                    self._on_own_error(note)
            return report
        raise CannotFuzz(f"workers keep getting lost: {reason}")

    def _replace_worker(self, reason: str) -> None:
        if not self._aborted:
            self._on_own_error(OwnError(f"a worker was lost and replaced: {reason}", ""))
            self._worker.close()
            self._worker = self._launch()
        try:
            if not self._aborted:
                self._worker.started()
        finally:
            if self._aborted:
                raise Aborted

    @property
    def environment(self) -> Environment:
        return self._catalog.build.environment

    @property
    def setup(self) -> Setup:
        return self._equipment.setup

    @property
    def confirming_checker(self) -> str:
        traits = self.setup.traits
        name = traits.confirming_checker
        return name if name and not traits.checkers[name].missing else ""

    @property
    def public(self) -> PublicApi:
        return self._catalog.public

    def operator(self, name: str) -> Operator:
        if name not in self._catalog.operators:
            raise InputError(f"this torch has no operator {name} (is a --load missing?)")
        return self._catalog.operators[name]

    def can_run(self, case: Case) -> bool:
        return problem_with(case, self._catalog.runnable_names) is None

    def run(self, trial: Trial) -> Verdict:
        detectors = trial.detectors
        checker = self.setup.traits.checkers.get(detectors.checker, _NO_SUCH_CHECKER)
        if not all(map(self.can_run, trial.cases)) or (detectors.checker and checker.missing):
            return Verdict(Outcome("raised", "build"), None)
        packed = [pack(case) for case in trial.cases]
        order = Rerun(packed, detectors, trial.fresh, trial.seconds, trial.on_cpu)
        incident = next((n for n in self.ask(order).notes if isinstance(n, Incident)), None)
        if incident is None:  # our own code failed, which is on record
            return Verdict(Outcome("raised", "build"), None)
        return self.verdict_on(incident, trial)

    def verdict_on(self, incident: Incident, trial: Trial | None = None) -> Verdict:
        """Without a `trial`, the incident is from fuzzing."""
        cases, outcome, detectors = cases_of(incident), incident.outcome, incident.detectors
        again = (trial or Trial(cases[-1:], detectors))._replace(fresh=True)
        on_cpu = again.on_cpu
        if cases and outcome.needs_alignment and detectors.guard != "off" and not detectors.aligned:
            # Our placement broke an alignment that torch's allocator promises.
            return self.run(again._replace(detectors=replace(detectors, aligned=True)))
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
        if cases and not on_cpu and outcome.side == "subject":
            outcome = replace(outcome, borrowed=self._catalog.is_borrowed(cases[-1].operator))
        if outcome.frames:
            frames = with_lines(outcome.frames, self._catalog.build.libraries)
            outcome = replace(outcome, frames=frames)
        device = "cpu" if on_cpu else self.setup.device
        return Verdict(outcome, judge(cases, device, detectors, outcome, self.setup.rules))

    def run_script(self, script: str, under: Detectors | None, new_interpreter: bool) -> ScriptRun:
        run = None if self._aborted else self._scripts.run(script, under, new_interpreter)
        if run is None or self._aborted:  # a killed script says nothing about the fault
            raise Aborted
        return run


@contextlib.contextmanager
def lone_job(
    catalog: Catalog,
    device: str,
    on_own_error: Callable[[OwnError], None],
    without: Collection[str] = ("coverage", "atheris"),
    on_slow_step: Callable[[str], None] = lambda step: None,
    *,
    rules: Rules | None = None,
    large: bool = False,
) -> Iterator[tuple[Job, list[str]]]:
    """A started job outside any campaign, and what it has to do without."""
    with tempfile.TemporaryDirectory(prefix="opfuzz-") as folder:
        scratch, memory = Path(folder), memory_for_large() if large else DEFAULT_MEMORY_BYTES
        equipment = equip(
            catalog.build,
            device,
            scratch,
            without,
            on_slow_step,
            0,
            memory,
            rules=rules,
            large=large,
        )
        with contextlib.closing(Job(catalog, equipment, scratch, on_own_error)) as job:
            yield job, equipment.missing + job.wait_until_ready()
