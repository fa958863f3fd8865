"""A worker that is replaced when it is lost or old, or when its device falls silent."""

import time
from collections.abc import Callable
from pathlib import Path

from opfuzz._jobs.job import Aborted, JobLost, Waits
from opfuzz._launch.plan import LaunchPlan
from opfuzz._launch.worker_process import WorkerGone, WorkerProcess
from opfuzz._protocol.messages import (
    DeviceUnresponsive,
    Incident,
    Missing,
    OwnFault,
    ReleaseDevice,
    Reply,
    Rerun,
    Slice,
)
from optriage.base.errors import CannotFuzz
from optriage.base.log import suppressed
from optriage.evidence.outcome import NO_DETECTORS

_MOST_LOSSES_IN_A_ROW = 3
_MOST_AGE_SECONDS = 6 * 3600
_PROBE = Rerun([], NO_DETECTORS, fresh=False, seconds=0, on_cpu=False)


class CheckerFailed(Exception):
    """No process starts under the checker, though the device works without it."""


class RestartingWorker:
    def __init__(
        self,
        launch: LaunchPlan,
        scratch: Path,
        on_own_fault: Callable[[OwnFault], None],
        check_ground: Callable[[], None],
    ) -> None:
        self._launch, self._scratch, self._on_own_fault = launch, scratch, on_own_fault
        self._check_ground, self._aborted = check_ground, False
        self.losses = 0
        self.waits, self.lost_parts = Waits(), list[str]()
        self._ahead: Slice | None = None  # an order that `ask` has yet to be called with
        self._early_reply: Reply | None = None
        self._start()

    def _start(self) -> None:
        self._sent: Slice | None = None  # to this very process
        launch = self._launch
        self._worker = WorkerProcess(self._scratch, launch.setup, launch.preload, launch.python)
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
        self._start()

    def send_ahead(self, order: Slice) -> None:
        """Has the worker begin an order, whose reply `ask` gives. Others may be asked meanwhile."""
        self._ahead = order
        if self._missing is not None:  # or it has just been replaced, and is still starting
            self._worker.send(order)
            self._sent = order

    def ask(self, order: Slice | Rerun) -> Reply:
        if self._ahead is None:
            return self._reply_to(order)
        reply = self._early_reply = self._early_reply or self._reply_to(self._ahead)
        if order is not self._ahead:
            return self._reply_to(order)
        self._ahead = self._early_reply = None
        return reply

    def _reply_to(self, order: Slice | Rerun) -> Reply:
        if self._sent is None and time.monotonic() - self._launched > _MOST_AGE_SECONDS:
            self._replace()
        reply = self._persist_with(order)
        self._check_ground()
        for note in reply.notes:
            if isinstance(note, OwnFault):
                self._on_own_fault(note)
        return reply

    def release_device(self) -> None:
        """Leaves the device to another process, if it takes only one."""
        with suppressed(WorkerGone, CannotFuzz):  # it then holds nothing
            self.wait_until_ready()
            self._worker.ask(ReleaseDevice(), self._launch.setup.patience_seconds)

    def _persist_with(self, order: Slice | Rerun) -> Reply:
        losses, silenced_after = 0, None
        while True:
            fatal = None
            try:
                if silenced_after:
                    self._exchange(_PROBE)
                reply = self._exchange(order)
                # On a device that is gone, any call would seem to hang or to break it.
                if fatal := self._fatal_on_device(order, reply):
                    self._exchange(_PROBE)
                return reply
            except (WorkerGone, CannotFuzz) as loss:
                if self._aborted:
                    raise Aborted from None
                self._check_ground()
                losses, self.losses = losses + 1, self.losses + 1
                if fatal and fatal == silenced_after:  # it answered before this call, not after
                    self._replace()
                    return reply
                if losses == _MOST_LOSSES_IN_A_ROW:
                    raise JobLost(f"{losses} workers in a row were lost: {loss}") from None
                self._on_own_fault(OwnFault(f"a worker was lost and replaced: {loss}", ""))
                silenced_after = fatal or silenced_after
                self._replace()

    def _exchange(self, order: Slice | Rerun) -> Reply:
        self.wait_until_ready()
        seconds = order.seconds * (len(order.cases) if isinstance(order, Rerun) else 1)
        patience = self._launch.setup.patience_seconds
        if order is not self._sent:
            self._worker.send(order)
        self._sent = None
        reply: Reply = self._worker.receive(min(seconds, 600) + patience)
        self.waits.add(order, reply)
        self.lost_parts += [note.part for note in reply.notes if isinstance(note, Missing)]
        for silence in (note for note in reply.notes if isinstance(note, DeviceUnresponsive)):
            if isinstance(order, Rerun) and order.detectors.checker:
                self._exchange(_PROBE)
                raise CheckerFailed(silence.reason)
            raise WorkerGone(silence.reason)
        return reply

    def _fatal_on_device(self, order: Slice | Rerun, reply: Reply) -> bytes | None:
        """Returns the case that ended its process on the device, if one did."""
        traits = self._launch.setup.traits
        if (
            traits.is_cpu
            or traits.profile.sees_accesses
            or (isinstance(order, Rerun) and order.on_cpu)
        ):
            return None
        for note in (note for note in reply.notes if isinstance(note, Incident)):
            if note.outcome.ends_the_process and note.outcome.side != "cpu" and note.cases:
                return note.cases[-1]
        return None
