"""A worker that is replaced when it is lost or old, or when its device falls silent."""

import time
from collections.abc import Callable
from pathlib import Path

from opfuzz._campaign.equipment import Equipment
from opfuzz._campaign.job import Aborted, JobLost
from opfuzz._processes import WorkerGone, WorkerProcess
from opfuzz._protocol import Incident, OwnError, Report, Rerun, Silence, Slice
from opfuzz._scratch import check_room
from optriage._errors import CannotFuzz
from optriage._outcome import NO_DETECTORS

# A worker's parent enforces time limits itself; this is for when the parent is stuck.
_PATIENCE_SECONDS = 30
_PATIENCE_WITH_SLOW_WORK_SECONDS = 1200  # starting a device, or a large case
_MOST_LOSSES_IN_A_ROW = 3
_MOST_AGE_SECONDS = 6 * 3600
_PROBE = Rerun([], NO_DETECTORS, fresh=False, seconds=0, on_cpu=False)


class WorkerSlot:
    def __init__(
        self, equipment: Equipment, scratch: Path, on_own_error: Callable[[OwnError], None]
    ) -> None:
        self._equipment, self._scratch, self._on_own_error = equipment, scratch, on_own_error
        self._aborted = False
        self._launch()

    def _launch(self) -> None:
        self._worker = WorkerProcess(self._scratch, self._equipment.setup, self._equipment.preload)
        self._launched, self._missing = time.monotonic(), None
        if self._aborted:  # just before there was a process to kill
            self._worker.kill()

    def wait_until_ready(self) -> list[str]:
        """Returns what turned out to be missing."""
        if self._missing is None:
            self._missing = self._worker.started().missing
        return list(self._missing)

    def abort(self) -> None:
        self._aborted = True
        self._worker.kill()

    def close(self) -> None:
        self._worker.close()

    def _replace(self) -> None:
        self._worker.close()
        self._launch()

    def ask(self, order: Slice | Rerun) -> Report:
        if time.monotonic() - self._launched > _MOST_AGE_SECONDS:
            self._replace()
        for losses in range(1, _MOST_LOSSES_IN_A_ROW + 1):
            try:
                report = self._exchange(order)
                # On a device that is gone, any call would seem to hang or to break it.
                if self._ended_on_device(order, report):
                    self._exchange(_PROBE)
                break
            except (WorkerGone, CannotFuzz) as loss:
                if self._aborted:
                    raise Aborted from None
                check_room(self._scratch, "the scratch folder")
                if losses == _MOST_LOSSES_IN_A_ROW:
                    raise JobLost(f"{losses} workers in a row were lost: {loss}") from None
                self._on_own_error(OwnError(f"a worker was lost and replaced: {loss}", ""))
                self._replace()
        check_room(self._scratch, "the scratch folder")
        for note in report.notes:
            if isinstance(note, OwnError):
                self._on_own_error(note)
        return report

    def _exchange(self, order: Slice | Rerun) -> Report:
        self.wait_until_ready()
        seconds = order.seconds * (len(order.cases) if isinstance(order, Rerun) else 1)
        setup = self._equipment.setup
        quick = setup.traits.is_cpu and setup.traits.start == "fork" and not setup.large_elements
        patience = _PATIENCE_SECONDS if quick else _PATIENCE_WITH_SLOW_WORK_SECONDS
        report: Report = self._worker.ask(order, min(seconds, 600) + patience)
        for silence in (note for note in report.notes if isinstance(note, Silence)):
            raise WorkerGone(silence.reason)
        return report

    def _ended_on_device(self, order: Slice | Rerun, report: Report) -> bool:
        if self._equipment.setup.traits.is_cpu or (isinstance(order, Rerun) and order.on_cpu):
            return False
        outcomes = (note.outcome for note in report.notes if isinstance(note, Incident))
        return any(one.ends_the_process and one.side != "reference" for one in outcomes)
