"""Makes a case's call on a device, after making it on the CPU for reference."""

import os
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch

from opfuzz._native import runtime
from opfuzz._protocol.device_traits import DeviceTraits
from opfuzz._protocol.messages import Incident
from opfuzz.worker.backends.base import Backend
from opfuzz.worker.backends.cpu import Cpu
from opfuzz.worker.call.arguments import Builder
from opfuzz.worker.call.caller import Attempt, Caller
from opfuzz.worker.call.results import first_outside_storage
from opfuzz.worker.execute.cpu import Executor, Look
from opfuzz.worker.execute.outcomes import outcome_of_run
from opfuzz.worker.execute.run import Run
from opfuzz.worker.operators.schemas import describe_operator, has_overlap
from opfuzz.worker.operators.targets import reference_for, targets
from opfuzz.worker.process.journal import CHECK, CPU, CPU_REJECTED, SUBJECT, Journal
from optriage.case.codec import pack
from optriage.case.model import Case
from optriage.case.tree import keeps_to, tensors
from optriage.evidence.device_reports import has_dropped_work, read_device_report
from optriage.evidence.error_messages import gist
from optriage.evidence.outcome import Detectors, DeviceState, Reference

_MOST_OUTPUT_BYTES = 1 << 16
LACKS_LAYOUT = "the device lacks one of its layouts"
_DROPPED = "the device dropped its work, for want of memory or for another program's fault"


@cache
def _has_cpu_side(operator: str) -> bool:
    """Whether to call it on the CPU too. A target or a user's reference rules that out."""
    if operator in targets or reference_for(operator):
        return False
    traits = Cpu("cpu").traits()
    described = describe_operator(operator, traits.own_keys + traits.borrowed_keys)
    return bool(described and described.kernels)


def _seeder(device_type: str) -> Any:
    """Returns what seeds a device through its module, as torch.manual_seed does, or None."""
    module = getattr(torch, device_type, None)
    seed = getattr(module, "manual_seed", None) or getattr(module, "manual_seed_all", None)
    return seed and SimpleNamespace(manual_seed=seed)


class DeviceExecutor(Executor):
    def __init__(
        self, journal: Journal, backend: Backend, output: int | None, traits: DeviceTraits
    ) -> None:
        """Runs on a backend. `output` is the file that this process and any checker print to."""
        super().__init__(journal, traits)
        self.backend, self.builder, self._output = backend, Builder(backend.device), output
        self._caller.generators += filter(None, [backend.generator() or _seeder(traits.type)])
        self.device, self._output_read = backend.device, 0
        self._has_skipped = False  # a kernel, in the call under test

    def _call(self, run: Run, look: Look) -> None:
        run.has_values = self.traits.has_values
        if not keeps_to(self.traits.layouts, run.case):
            run.attempt = Attempt().skipped(LACKS_LAYOUT)
            return
        on_cpu = self._on_cpu(run, look)
        if on_cpu and not is_usable(on_cpu):
            run.attempt = on_cpu.skipped(on_cpu.message)
            return
        self._counters[CPU_REJECTED] = bool(on_cpu and on_cpu.error is not None)
        run.attempt = self._on_device(run.case, self.builder, run.detectors, look_before=look)
        self._note_faults(run)
        self._set_beside(run, on_cpu)

    def _on_cpu(self, run: Run, look: Look) -> Attempt | None:
        """Returns None where the CPU has no kernel for the call."""
        if not _has_cpu_side(run.case.operator):
            return None
        mode = runtime.mode_bits(run.detectors.guarding("end"))
        attempt = self._caller.call(run.case, self.cpu, mode, CPU, look)
        self.worn_out |= bool(attempt.events & runtime.SAW_FULL_POOL)
        return None if (attempt.error or "").startswith("Could not run") else attempt

    def _set_beside(self, run: Run, on_cpu: Attempt | None) -> None:
        """Notes how the CPU's call ended, and whether the device has to agree with that."""
        cpu_error = on_cpu and on_cpu.error
        run.suspicious |= not run.attempt.unbuilt and run.attempt.error != cpu_error
        if on_cpu:
            is_mixed = any(tensor.device for _, tensor in tensors(run.case))
            # A kernel that was skipped might have asserted on what the CPU rejects.
            binding = not (is_mixed or has_overlap(run.case) or (cpu_error and self._has_skipped))
            run.note(Reference(on_cpu.message or None, binding))
            run.on_cpu = on_cpu if binding else None

    def _on_device(
        self,
        case: Case,
        builder: Builder,
        detectors: Detectors,
        caller: Caller | None = None,
        **options: Any,
    ) -> Attempt:
        bits = runtime.mode_bits if self.traits.guards_host_tensors else runtime.heap_guard_bits
        mode = bits(detectors) if self.traits.guards_host else None
        caller = caller or self._caller
        return caller.call(case, builder, mode, wait=self.backend.synchronize, **options)

    def variant_on_device(self, run: Run, builder: Builder, journalled: Case) -> Attempt:
        """Makes the call with other arguments. Any fault is put down to the case `journalled`."""
        plain = run.detectors.for_variant()
        with self.journal.running_variant(journalled, plain) as fits:
            attempt = self._on_device(run.case, builder, plain, side=SUBJECT if fits else CHECK)
        self._note_variant_faults(run, Run(journalled, pack(journalled), plain), attempt)
        return attempt

    def invoke_aside(self, function: Callable[[], Any], seed: int) -> Any:
        try:
            result = super().invoke_aside(function, seed)
            self.backend.synchronize()
        except RuntimeError:
            if self.backend.is_lost():
                self._trouble, self.is_sound, self.worn_out = "the device was lost", False, True
            raise
        if has_dropped_work(self._unread_output()):
            self._trouble, self.worn_out = _DROPPED, True
        return result

    def _repeated(self, run: Run, case: Case, caller: Caller) -> Attempt:
        attempt = self._on_device(case, self.builder, run.detectors, caller)
        self._note_variant_faults(run, Run(case, run.packed, run.detectors), attempt)
        return attempt

    def _note_variant_faults(self, run: Run, variant: Run, attempt: Attempt) -> None:
        variant.attempt = attempt
        if self._note_faults(variant):
            outcome = outcome_of_run(variant, self.traits)
            run.variant_faults += (Incident([variant.packed], variant.detectors, outcome),)
            run.suspicious = True

    def _note_faults(self, run: Run) -> bool:
        """Notes a report of the device, or its loss. True if there is either."""
        error = run.attempt.error
        lost = error is not None and self.backend.is_lost()
        text = self._new_output() + (f"\n{gist(error)}" if error else "")
        report = read_device_report(text) if text else None
        if report and report.tool == "MLIR" and error is None and self._output is not None:
            # The graph compiler also complains on its way to a fallback that works.
            report, self._output_read = None, 0
            os.ftruncate(self._output, 0)  # or a later death would be put down to it
        if not (lost or report) and has_dropped_work(text):
            run.attempt.skipped(_DROPPED)  # its results were never computed
            self.worn_out = True
        if lost or report:  # what the device holds can no longer be trusted
            run.note(DeviceState(lost=lost), report)
            run.suspicious, run.has_fault, self.is_sound = True, True, False
        self.worn_out |= not self.is_sound or self.backend.has_grown()
        return bool(lost or report)

    def _unread_output(self) -> str:
        """Returns what is new, and leaves it for the next call's faults to be read from."""
        read, text = self._output_read, self._new_output()
        self._output_read = read
        return text

    def _new_output(self) -> str:
        if self._output is None:
            return ""
        start, self._output_read = self._output_read, os.fstat(self._output).st_size
        if self._output_read == start:
            return ""
        if self._output_read < start:  # the parent has trimmed it
            start = max(0, self._output_read - _MOST_OUTPUT_BYTES)
        return os.pread(self._output, _MOST_OUTPUT_BYTES, start).decode(errors="replace")

    def begin_order(self, rerun_seconds: float | None = None) -> None:
        super().begin_order(rerun_seconds)
        self._output_read = 0

    def held_bytes(self) -> int:
        return super().held_bytes() + self.backend.held_bytes()

    def check_device(self) -> None:
        self.backend.check()


def is_usable(on_cpu: Attempt) -> bool:
    """Whether the CPU had room for the call, and gave a result that can be read."""
    return not (on_cpu.starved or on_cpu.unbuilt) and first_outside_storage(on_cpu.result) is None
