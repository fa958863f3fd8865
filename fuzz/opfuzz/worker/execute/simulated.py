"""Makes a case's call on the simulated GPU, and then on the CPU for reference.

The device goes first, since a fault there costs nothing, while the CPU often dies of the same call.
"""

import contextlib
import ctypes
import fcntl
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from msgspec.structs import replace

from opfuzz._native import cudasim, runtime
from opfuzz._native.cudasim import FAULT, HAZARD, LAUNCHED, REFUSED_LAUNCH, SKIPPED_KERNEL, VOIDED
from opfuzz._protocol.device_traits import DeviceTraits
from opfuzz.worker.backends import cpu_stand_in
from opfuzz.worker.backends.base import Backend
from opfuzz.worker.call.arguments import Builder, Unbuildable
from opfuzz.worker.call.caller import Attempt, Caller
from opfuzz.worker.execute.cpu import Look
from opfuzz.worker.execute.device import LACKS_LAYOUT, DeviceExecutor, is_usable
from opfuzz.worker.execute.run import Run
from opfuzz.worker.execute.simulator_faults import first_undefined, report_against
from opfuzz.worker.operators.loading import users_operators
from opfuzz.worker.process.crash_printer import unnamed_file
from opfuzz.worker.process.journal import CPU_REJECTED, Journal
from optriage.case.model import Case
from optriage.case.tree import keeps_to
from optriage.evidence.outcome import (
    Detectors,
    DeviceReport,
    DeviceState,
    Product,
    RefusedLaunch,
    Setting,
)
from optriage.evidence.simulator_reports import read_access, read_refused_launch

# Warp instructions. While fuzzing, a call gets as many as take the time of some fifty others.
_FUZZING_BUDGET, _BUDGET_PER_SECOND = 500_000, 20_000_000
# A launch on reserved tensors runs a few blocks, but each may stride through billions of elements.
_RESERVED_BYTES, _SAMPLING_BUDGET = 1 << 18, 1_500_000
_REPORT_BYTES, _MOST_SHARED_ERRORS = 1 << 15, 2000
_RUNTIME_EVENTS = runtime.SAW_NEW_BLOCKS | runtime.SAW_FAILED_ALLOCATION


def budget_for(rerun_seconds: float | None) -> int:
    """Gives the warp instructions that a call may take, in a rerun or else while fuzzing."""
    return max(_FUZZING_BUDGET, int((rerun_seconds or 0) * _BUDGET_PER_SECOND))


class SimulatedExecutor(DeviceExecutor):
    def __init__(
        self, journal: Journal, backend: Backend, output: int | None, traits: DeviceTraits
    ) -> None:
        if output is None:  # a harness that runs alone, whose output is libFuzzer's
            output = unnamed_file()
            fcntl.fcntl(output, fcntl.F_SETFL, os.O_APPEND)
        super().__init__(journal, backend, output, traits)
        simulator = cudasim.loaded()
        assert simulator, "the backend has started"
        self._simulator = simulator
        self._side_stream, self._on_other_device = torch.cuda.Stream(), Builder("cuda:1")
        self._undefined: Product | None = None  # of the latest call
        self._status, self._begin_call = journal.simulator, simulator.cudasim_begin_call
        simulator.cudasim_report_to(ctypes.byref(self._status), False)
        simulator.cudasim_print_to(output)
        # A parked thread may have been in a setting, or hold a lock. Then this one never starts.
        simulator.cudasim_reserve_from(0)
        backend.generator().manual_seed(0)
        self._budget = _FUZZING_BUDGET
        self._aside_detectors = Detectors()
        self._met = 0  # the simulator's events in the call under test
        # Operators with messages that the CPU has given too. Asking it again would tell nothing.
        self._shared_errors: set[tuple[str, str | None]] = set()

    def begin_order(self, rerun_seconds: float | None = None) -> None:
        super().begin_order(rerun_seconds)
        if rerun_seconds is not None:
            self._shared_errors.clear()
            self._budget = budget_for(rerun_seconds)

    def _call(self, run: Run, look: Look) -> None:
        case = run.case
        if not keeps_to(self.traits.layouts, case):
            run.attempt = Attempt().skipped(LACKS_LAYOUT)
            return
        self._counters[CPU_REJECTED] = False
        cpu_stand_in.switch(case.operator in users_operators)
        if run.detectors.setting:
            self._call_in_setting(run)
            return
        run.attempt = attempt = self._on_device(case, self.builder, run.detectors, look_before=look)
        self._has_skipped = bool(self._met & SKIPPED_KERNEL)
        if self._note_faults(run):
            # Only the CPU can tell an assert on bad input from a bug.
            if any(type(one) is DeviceReport and one.fault == "assert" for one in run.observations):
                self._set_beside(run, self._on_cpu(run, None))
            return
        error = case.operator, attempt.error
        is_known = error in self._shared_errors and not run.detectors.inspect
        if attempt.unbuilt or attempt.starved or is_known:
            return
        # Without PTX, only the host code of torch's operators is under test.
        is_host_only = self.traits.without_kernels and case.operator not in users_operators
        if self._has_skipped or is_host_only:
            run.has_values, attempt.before, look = False, None, None
        self._renew(run.detectors)  # for looking at the results
        on_cpu = self._on_cpu(run, look)
        if on_cpu is None or is_usable(on_cpu):
            self._set_beside(run, on_cpu)
        if on_cpu and attempt.error and attempt.error == on_cpu.error:
            if len(self._shared_errors) > _MOST_SHARED_ERRORS:
                self._shared_errors.clear()
            self._shared_errors.add(error)

    def _call_in_setting(self, run: Run) -> None:
        with self._in_setting(run.detectors.setting) as builder:
            run.attempt = self._on_device(run.case, builder, run.detectors)
        self._note_faults(run)
        run.suspicious |= any(type(one) is RefusedLaunch for one in run.observations)
        self._renew(run.detectors)

    @contextlib.contextmanager
    def _in_setting(self, setting: Setting) -> Iterator[Builder]:
        """Yields what builds the arguments there."""
        if setting == "side-stream":
            with torch.cuda.stream(self._side_stream):
                yield self.builder
        elif setting == "other-device":
            with torch.cuda.device(0):  # which comes back, whatever the operator has set
                yield self._on_other_device
        else:
            budget, self._budget = self._budget, max(self._budget, _SAMPLING_BUDGET)
            self._simulator.cudasim_reserve_from(_RESERVED_BYTES)
            try:
                yield self.builder
            finally:
                self._simulator.cudasim_reserve_from(0)
                self._budget = budget

    def end(self, run: Run) -> None:
        if run.returned and self._status.events & (FAULT | VOIDED) and not self._met & FAULT:
            # Reading the results failed, so what was made of them is not to be trusted.
            run.voided = self._status.why_void or "its results cannot be read"
            run.observations, run.suspicious = (), False
            self._new_output()
        super().end(run)

    def _new_output(self) -> str:
        """Returns the end of the new output, and empties the file for a later death."""
        assert self._output is not None
        start = max(0, os.fstat(self._output).st_size - _REPORT_BYTES)
        text = os.pread(self._output, _REPORT_BYTES, start).decode(errors="replace")
        os.ftruncate(self._output, 0)
        return text

    @contextlib.contextmanager
    def aside(self, detectors: Detectors) -> Iterator[None]:
        self._aside_detectors = detectors
        self._renew(detectors)
        try:
            with super().aside(detectors):
                yield
        finally:
            self._note_trouble()

    def invoke_aside(self, function: Callable[[], Any], seed: int) -> Any:
        self._note_trouble()
        if self._trouble:
            raise RuntimeError(self._trouble)
        return super().invoke_aside(function, seed)

    def _note_trouble(self) -> None:
        """Looks at what the simulator has met since it was last asked, and renews its budget."""
        if self._status.events & (FAULT | HAZARD | VOIDED | SKIPPED_KERNEL | REFUSED_LAUNCH):
            self._trouble = "a further call faults, or cannot be simulated"
            self._new_output()
        self._renew(self._aside_detectors)

    def _renew(self, detectors: Detectors) -> None:
        self._begin_call(self._budget, detectors.poison)

    def _on_device(
        self,
        case: Case,
        builder: Builder,
        detectors: Detectors,
        caller: Caller | None = None,
        **options: Any,
    ) -> Attempt:
        self._renew(detectors)
        options["look_before"] = partial(self._after_building, options.get("look_before"))
        attempt = super()._on_device(case, builder, detectors, caller, **options)
        attempt.events |= self._status.events & _RUNTIME_EVENTS
        is_whole = self._status.events & (LAUNCHED | SKIPPED_KERNEL | FAULT | VOIDED) == LAUNCHED
        has_results = is_whole and attempt.error is None and not detectors.setting
        self._undefined = first_undefined(self._simulator, case, attempt) if has_results else None
        self._met = self._status.events
        return attempt

    def _after_building(self, look: Look, arguments: dict[str, Any]) -> Any:
        """Refuses arguments whose making has faulted, which is not the operator's doing."""
        before = look(arguments) if look and not self._status.events & SKIPPED_KERNEL else None
        if self._status.events & (FAULT | VOIDED):
            raise Unbuildable
        return before

    def _note_faults(self, run: Run) -> bool:
        """Notes what the simulator has reported. True for a fault, and for a call that is void."""
        if not self._met & (FAULT | HAZARD | VOIDED | REFUSED_LAUNCH):
            return False
        text, attempt, setting = self._new_output(), run.attempt, run.detectors.setting
        report = report_against(run.case, setting, text)
        if report and report.fault == "launch" and not run.returned:  # then its error is judged
            report = None
        if reason := self._status.why_void:
            run.voided, attempt.error = reason, ""
            # Such a runtime asks only once, and later calls would fail unseen.
            self.worn_out |= reason.startswith(cudasim.OTHER_RUNTIME)
        elif attempt.unbuilt:
            return True
        elif report:
            is_of_values = report.text.endswith("reaches a result")
            report = replace(report, product=self._undefined if is_of_values else None)
            access = read_access(text, run.case) if report.fault == "bad-access" else None
            run.note(report, DeviceState(recovered=True), access)
            run.suspicious = True
        elif self._met & FAULT:  # the parent trims the file now and then
            lost = "another fault comes first" if setting else "the report of its fault was lost"
            run.voided, attempt.error = lost, ""
        else:
            run.note(read_refused_launch(text) if setting in ("", "reserved") else None)
            return False
        run.has_fault = True
        return True
