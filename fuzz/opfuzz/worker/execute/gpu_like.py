"""Makes calls as on a real GPU, where the simulator acts as one, and drops those it cannot run."""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any

from opfuzz._native import cudasim
from opfuzz._protocol.device_traits import DeviceTraits
from opfuzz.worker.backends.base import Backend
from opfuzz.worker.backends.cuda_on_cudasim import CudaOnCudasim
from opfuzz.worker.call.caller import Attempt
from opfuzz.worker.execute.cpu import Look
from opfuzz.worker.execute.device import DeviceExecutor
from opfuzz.worker.execute.run import Run
from opfuzz.worker.execute.simulated import budget_for
from opfuzz.worker.process.journal import Journal
from optriage.evidence.outcome import Detectors


class GpuLikeExecutor(DeviceExecutor):
    """A void lasts until the next case begins, so that nothing is made of what follows it."""

    def __init__(
        self, journal: Journal, backend: Backend, output: int | None, traits: DeviceTraits
    ) -> None:
        super().__init__(journal, backend, output, traits)
        assert isinstance(backend, CudaOnCudasim)
        self._simulator, self._status = backend.simulator, journal.simulator
        self._simulator.cudasim_report_to(ctypes.byref(self._status), False)
        self._budget = budget_for(None)

    def begin_order(self, rerun_seconds: float | None = None) -> None:
        super().begin_order(rerun_seconds)
        self._budget = budget_for(rerun_seconds)
        self._renew()

    def _renew(self) -> None:
        self._simulator.cudasim_renew(self._budget)

    def _top_up(self) -> None:
        if not self._status.why_void:
            self._renew()

    def _call(self, run: Run, look: Look) -> None:
        self._renew()
        super()._call(run, look)

    def _on_device(self, *arguments: Any, **options: Any) -> Attempt:
        self._top_up()
        attempt = super()._on_device(*arguments, **options)
        self._top_up()  # for looking at the results
        return attempt

    def _note_faults(self, run: Run) -> bool:
        has_fault = not self._status.why_void and super()._note_faults(run)
        run.has_fault |= bool(self._status.why_void)
        return has_fault

    def _note_variant_faults(self, run: Run, variant: Run, attempt: Attempt) -> None:
        super()._note_variant_faults(run, variant, attempt)
        run.has_fault |= bool(self._status.why_void)

    @contextlib.contextmanager
    def aside(self, detectors: Detectors) -> Iterator[None]:
        was_void = self._status.why_void
        self._top_up()
        try:
            with super().aside(detectors):
                yield
        finally:
            if self._status.why_void:
                self._trouble = "a further call cannot be simulated"
                if not was_void:  # the call under test keeps its verdict
                    self._retire_if_spoilt()
                    self._renew()

    def end(self, run: Run) -> None:
        if reason := self._status.why_void:
            run.voided, run.attempt.error = reason, ""
            run.observations, run.variant_faults, run.suspicious = (), (), False
            self._retire_if_spoilt()
        super().end(run)

    def _retire_if_spoilt(self) -> None:
        # Such a runtime asks only once, and later calls would fail unseen.
        self.worn_out |= self._status.why_void.startswith(cudasim.OTHER_RUNTIME)
