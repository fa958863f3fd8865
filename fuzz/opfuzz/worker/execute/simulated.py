"""Runs one case on the simulated GPU, and then on the CPU for reference.

The device goes first, since a fault there costs nothing, while the CPU often dies of the same call.
"""

import ctypes
import fcntl
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from opfuzz._native import cudasim, runtime
from opfuzz._native.cudasim import FAULT, REFUSED_LAUNCH, SKIPPED_KERNEL, VOIDED
from opfuzz.worker.backends.base import Backend
from opfuzz.worker.call.arguments import Builder, Unbuildable
from opfuzz.worker.call.caller import Attempt, Caller
from opfuzz.worker.call.results import changed_input, read_only_inputs
from opfuzz.worker.execute.device import DeviceExecutor, skipped
from opfuzz.worker.operators.loading import users_operators
from opfuzz.worker.process.crash_printer import unnamed_file
from opfuzz.worker.process.journal import CPU_REJECTED, SUBJECT, Journal
from optriage.case.model import Case
from optriage.case.tree import keeps_to
from optriage.evidence.device_reports import read_device_report
from optriage.evidence.outcome import Reference
from optriage.evidence.simulator_reports import read_access, read_refused_launch

# Warp instructions. While fuzzing, a call gets as many as take the time of some fifty others.
_FUZZING_BUDGET, _BUDGET_PER_SECOND = 500_000, 20_000_000
_REPORT_BYTES, _MOST_SHARED_ERRORS = 1 << 15, 2000
_RUNTIME_EVENTS = runtime.SAW_NEW_BLOCKS | runtime.SAW_FAILED_ALLOCATION


class SimulatedExecutor(DeviceExecutor):
    def __init__(self, journal: Journal, backend: Backend, output: int | None) -> None:
        if output is None:  # a harness that runs alone, whose output is libFuzzer's
            output = unnamed_file()
            fcntl.fcntl(output, fcntl.F_SETFL, os.O_APPEND)
        super().__init__(journal, backend, output)
        simulator = cudasim.loaded()
        assert simulator, "the backend has started"
        self._status, self._begin_call = journal.simulator, simulator.cudasim_begin_call
        simulator.cudasim_report_to(ctypes.byref(self._status), False)
        simulator.cudasim_print_to(output)
        self._budget = _FUZZING_BUDGET
        self._met = 0  # the simulator's events in the call under test
        # Operators with messages that the CPU has given too. Asking it again would tell nothing.
        self._shared_errors: set[tuple[str, str | None]] = set()

    def allow(self, seconds: float) -> None:
        self._shared_errors.clear()
        self._budget = max(_FUZZING_BUDGET, int(seconds * _BUDGET_PER_SECOND))

    def _attempted(self, case: Case, mode: int, inspect: bool) -> Attempt:
        if not keeps_to(self._traits.layouts, case):
            return skipped(Attempt())
        look = partial(read_only_inputs, case) if inspect else None
        self._counters[CPU_REJECTED] = False
        attempt = self._on_device(case, self._builder, mode, look_before=look)
        if self._met_device_fault(case, attempt):
            report = self._evidence.get("report")
            # Only the CPU can tell an assert on bad input from a bug.
            if report and report.fault == "assert" and (on_cpu := self._on_cpu(case, mode, None)):
                self._evidence["reference"] = self._reference_in(case, on_cpu)
            return attempt
        error = case.operator, attempt.error
        if attempt.unbuilt or attempt.starved or (error in self._shared_errors and not inspect):
            return attempt
        # Without PTX, only the host code of torch's operators is under test.
        is_host_only = bool(self._traits.without_kernels) and case.operator not in users_operators
        self._has_values = not (self._met & SKIPPED_KERNEL or is_host_only)
        if not self._has_values:
            self._evidence["skipped_kernels"], attempt.before, look = True, None, None
        self._renew(mode)  # for looking at the results
        on_cpu = self._on_cpu(case, mode, look)
        if on_cpu is None:
            self._look_alone(case, mode, attempt)
        elif self._is_usable(on_cpu):
            self._compare(case, mode, attempt, on_cpu)
            if attempt.error and attempt.error == on_cpu.error:
                if len(self._shared_errors) > _MOST_SHARED_ERRORS:
                    self._shared_errors.clear()
                self._shared_errors.add(error)
        return attempt

    def run(self, case: Case, packed: bytes, mode: int, inspect: bool = False) -> None:
        super().run(case, packed, mode, inspect)
        if self.error is None and self._status.events & (FAULT | VOIDED) and not self._met & FAULT:
            # Reading the results failed, so what was made of them is not to be trusted.
            self._evidence = {"voided": self._status.why_void or "its results cannot be read"}
            self.suspicious = False
            self._new_output()

    def _new_output(self) -> str:
        """Its end, since other calls' warnings come first. The file is then emptied for a death."""
        assert self._output is not None
        start = max(0, os.fstat(self._output).st_size - _REPORT_BYTES)
        text = os.pread(self._output, _REPORT_BYTES, start).decode(errors="replace")
        os.ftruncate(self._output, 0)
        return text

    def _renew(self, mode: int) -> None:
        self._begin_call(self._budget, runtime.poison_in(mode))

    def _on_device(
        self, case: Case, builder: Builder, mode: int, caller: Caller | None = None, **options: Any
    ) -> Attempt:
        self._renew(mode)
        options["look_before"] = partial(self._after_building, options.get("look_before"))
        attempt = super()._on_device(case, builder, mode, caller, **options)
        attempt.events |= self._status.events & _RUNTIME_EVENTS
        if options.get("side", SUBJECT) == SUBJECT:
            self._met = self._status.events
        return attempt

    def _after_building(
        self, look: Callable[[dict[str, Any]], Any] | None, arguments: dict[str, Any]
    ) -> Any:
        """Kernels make some arguments, and a fault in those is not the operator's."""
        before = look(arguments) if look and not self._status.events & SKIPPED_KERNEL else None
        if self._status.events & (FAULT | VOIDED):
            raise Unbuildable
        return before

    def _met_device_fault(self, case: Case, attempt: Attempt) -> bool:
        """True for a call that is void too."""
        if not self._met & (FAULT | VOIDED | REFUSED_LAUNCH):
            return False
        text = self._new_output()
        if reason := self._status.why_void:
            self._evidence["voided"], attempt.error = reason, ""
            # Such a runtime asks only once, and later calls would fail unseen.
            self.worn_out |= reason.startswith(cudasim.OTHER_RUNTIME)
        elif attempt.unbuilt:
            return True
        elif self._met & FAULT and (report := read_device_report(text)):
            self._note(report=report, recovered=True, **read_access(text, case))
        elif self._met & FAULT:  # the parent trims the file now and then
            self._evidence["voided"], attempt.error = "the report of its fault was lost", ""
        else:
            self._evidence["refused_launch"] = read_refused_launch(text)
            return False
        return True

    def _reference_in(self, case: Case, on_cpu: Attempt) -> Reference:
        reference = super()._reference_in(case, on_cpu)
        # A kernel that was skipped might have asserted on what the CPU rejects.
        unsure = self._met & SKIPPED_KERNEL and on_cpu.error is not None
        return replace(reference, binding=False) if unsure else reference

    def _is_flawed(self, case: Case, mode: int, attempt: Attempt, may_change_input: bool) -> bool:
        """Margins would add nothing to exact checks."""
        flaw = None if may_change_input else changed_input(case, attempt.before, attempt.arguments)
        if flaw:
            self._note(flaw=flaw)
        return flaw is not None
