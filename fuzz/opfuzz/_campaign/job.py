"""One of the --jobs: a worker that is replaced when it is lost, serving as triage's runner."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from opfuzz._campaign.equipment import Equipment
from opfuzz._catalog import Catalog
from opfuzz._oracles import judge
from opfuzz._processes import WorkerGone, WorkerProcess
from opfuzz._protocol import Incident, OwnError, Report, Rerun, Slice
from opfuzz._scripts import ScriptRunner
from optriage._case import Case
from optriage._codec import pack, unpack_case
from optriage._errors import CannotFuzz, InputError
from optriage._finding import Environment
from optriage._outcome import Detectors, Outcome
from optriage._runner import ScriptRun, Trial, Verdict
from optriage._schema import Operator
from optriage._validity import problem_with

# A worker's parent enforces time limits itself; this is for when the parent is stuck or stopped.
_PATIENCE_SECONDS = 30
_MOST_LOSSES_IN_A_ROW = 3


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
        self._scripts = ScriptRunner(scratch)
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
        for _ in range(_MOST_LOSSES_IN_A_ROW):
            try:
                report: Report = self._worker.ask(order, min(seconds, 600) + _PATIENCE_SECONDS)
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

    def operator(self, name: str) -> Operator:
        if name not in self._catalog.operators:
            raise InputError(f"this torch has no operator {name} (is a --load missing?)")
        return self._catalog.operators[name]

    def can_run(self, case: Case) -> bool:
        return problem_with(case, self._catalog.callable_names) is None

    def run(self, trial: Trial) -> Verdict:
        if not all(map(self.can_run, trial.cases)):
            return Verdict(Outcome("raised", "build"), None)
        detectors = trial.detectors
        order = Rerun([pack(case) for case in trial.cases], detectors, trial.fresh, trial.seconds)
        incident = next((n for n in self.ask(order).notes if isinstance(n, Incident)), None)
        if incident is None:  # our own code failed, which is on record
            return Verdict(Outcome("raised", "build"), None)
        outcome = incident.outcome
        if outcome.needs_alignment and detectors.guard != "off" and not detectors.aligned:
            # Our placement broke an alignment that torch's allocator promises.
            return self.run(trial._replace(detectors=replace(detectors, aligned=True)))
        device = self._equipment.setup.device
        return Verdict(outcome, judge(cases_of(incident), device, detectors, outcome))

    def run_script(self, script: str, under: Detectors | None, new_interpreter: bool) -> ScriptRun:
        run = None if self._aborted else self._scripts.run(script, under, new_interpreter)
        if run is None or self._aborted:  # a killed script says nothing about the fault
            raise Aborted
        return run
