"""Runs one case on a device, after running it on the CPU for reference."""

import os
import re
from collections import deque
from functools import cache, partial
from typing import Any

from msgspec.structs import replace

from opfuzz._native import runtime
from opfuzz.worker.backends.base import Backend
from opfuzz.worker.backends.cpu import Cpu
from opfuzz.worker.call.arguments import Builder
from opfuzz.worker.call.caller import Attempt, Caller
from opfuzz.worker.call.margins import flaw_in_margins
from opfuzz.worker.call.results import changed_input, first_outside_storage, read_only_inputs
from opfuzz.worker.compare.comparison import Comparison, has_overlap, is_comparable
from opfuzz.worker.execute.cpu import Executor
from opfuzz.worker.operators.schemas import describe_operator
from opfuzz.worker.operators.targets import reference_for, targets
from opfuzz.worker.process.journal import CPU_REJECTED, HISTORY, REFERENCE, VARIANT, Journal
from optriage.case.dtypes import DTYPES
from optriage.case.model import Case, Tensor, elements_as
from optriage.case.tree import keeps_to, map_leaves, tensors
from optriage.evidence.device_reports import read_device_report
from optriage.evidence.error_messages import gist
from optriage.evidence.outcome import Reference

_MOST_OUTPUT_BYTES = 1 << 16
_OTHER_CONTENTS = ((0,), (1,), (0, 1, 2, 3, 4, 5, 6, 7), (9, 1, 2, 1, 7, 1, 3))
_ABOUT_FORM = re.compile(r"(?i)size|shape|dim|type|rank|\d-?d\b|vector|matri|length|empty|layout")
_ABOUT_VALUES = re.compile(r"(?i)LinAlgError|out of bounds|sum of|offsets|_lengths|batch_sizes")


def _filled_with(values: tuple[int, ...], value: Any) -> Any:
    if type(value) is not Tensor:
        return value
    return replace(value, values=elements_as(values, value.dtype))


@cache
def _has_cpu_side(operator: str) -> bool:
    """A target may take GPU tensors only, and a user's reference takes the CPU's place."""
    if operator in targets or reference_for(operator):
        return False
    traits = Cpu("cpu").traits()
    described = describe_operator(operator, traits.own_keys + traits.borrowed_keys)
    return bool(described and described.kernels)


class DeviceExecutor(Executor):
    def __init__(self, journal: Journal, backend: Backend, output: int | None) -> None:
        """`output` is the file that this process, and any checker around it, prints to."""
        super().__init__(journal)
        self._backend, self._traits, self._output = backend, backend.traits(), output
        self._builder = Builder(backend.device)
        self._caller.generators += filter(None, [backend.generator()])
        self._kept_off_device: deque[Case] = deque(maxlen=HISTORY)
        self._output_read, self._has_values = 0, self._traits.has_values

    def _attempted(self, case: Case, mode: int, inspect: bool) -> Attempt:
        look = partial(read_only_inputs, case) if inspect and self._traits.has_values else None
        if not keeps_to(self._traits.layouts, case):
            return skipped(Attempt())
        on_cpu = self._on_cpu(case, mode, look)
        if on_cpu and not self._is_usable(on_cpu):
            self._kept_off_device.append(case)
            return skipped(on_cpu)
        self._counters[CPU_REJECTED] = bool(on_cpu and on_cpu.error is not None)
        attempt = self._on_device(case, self._builder, mode, look_before=look)
        if self._met_device_fault(case, attempt):
            self._evidence["reference"] = on_cpu and self._reference_in(case, on_cpu)
        elif on_cpu:
            self._compare(case, mode, attempt, on_cpu)
        else:
            self._look_alone(case, mode, attempt)
        return attempt

    def _on_cpu(self, case: Case, mode: int, look: Any) -> Attempt | None:
        """None where the CPU has no kernel for the call."""
        if not _has_cpu_side(case.operator):
            return None
        attempt = self._caller.call(
            case, self._cpu, runtime.guarding_the_end(mode), REFERENCE, look
        )
        self.worn_out |= bool(attempt.events & runtime.SAW_FULL_POOL)
        return None if (attempt.error or "").startswith("Could not run") else attempt

    @staticmethod
    def _is_usable(on_cpu: Attempt) -> bool:
        """Neither a size that the CPU had no room for nor a broken result is anything to go by."""
        return (
            not (on_cpu.starved or on_cpu.unbuilt) and first_outside_storage(on_cpu.result) is None
        )

    def _reference_in(self, case: Case, on_cpu: Attempt) -> Reference:
        mixed = any(tensor.device for _, tensor in tensors(case))
        return Reference("cpu", on_cpu.message or None, not mixed and not has_overlap(case))

    def _compare(self, case: Case, mode: int, attempt: Attempt, on_cpu: Attempt) -> None:
        self._evidence["reference"] = reference = self._reference_in(case, on_cpu)
        if attempt.error is not None or on_cpu.error is not None:
            self.suspicious = not attempt.unbuilt and attempt.error != on_cpu.error
            blind = self.suspicious and not self._traits.has_values
            cpu_mode = runtime.guarding_the_end(mode)
            if blind and self._is_decided_by_values(case, cpu_mode, on_cpu, attempt):
                self._evidence["reference"] = replace(reference, binding=False)
        elif reference.binding and is_comparable(case):
            self._look_at_results(case, mode, attempt, on_cpu)

    def _repeated(self, caller: Caller, case: Case, mode: int) -> Attempt:
        if not keeps_to(self._traits.layouts, case) or case in self._kept_off_device:
            return skipped(Attempt())
        attempt = self._on_device(case, self._builder, mode, caller)
        self._met_device_fault(case, attempt)
        return attempt

    def held_bytes(self) -> int:
        return super().held_bytes() + self._backend.held_bytes()

    def check_device(self) -> None:
        self._backend.check()

    def _look_alone(self, case: Case, mode: int, attempt: Attempt) -> None:
        if attempt.error is not None:
            self.suspicious = not attempt.unbuilt
        elif attempt.before is not None and is_comparable(case):
            self._is_flawed(case, mode, attempt, may_change_input=False)

    def _on_device(
        self, case: Case, builder: Builder, mode: int, caller: Caller | None = None, **options: Any
    ) -> Attempt:
        guarded = mode if self._traits.guards_host else None
        caller = caller or self._caller
        return caller.call(case, builder, guarded, wait=self._backend.synchronize, **options)

    def _met_device_fault(self, case: Case, attempt: Attempt) -> bool:
        poisoned = attempt.error is not None and self._backend.is_poisoned()
        text = self._new_output() + (f"\n{gist(attempt.error)}" if attempt.error else "")
        report = read_device_report(text) if text else None
        if report and report.tool == "MLIR" and attempt.error is None and self._output is not None:
            # The graph compiler also complains on its way to a fallback that works.
            report, self._output_read = None, 0
            os.ftruncate(self._output, 0)  # or a later death would be put down to it
        if poisoned or report:
            self._note(poisoned=poisoned, report=report)
            self.can_repeat = False
        # After a report, what the device holds can no longer be trusted.
        self.worn_out |= bool(poisoned or report) or self._backend.has_grown()
        return bool(poisoned or report)

    def _new_output(self) -> str:
        if self._output is None:
            return ""
        start, self._output_read = self._output_read, os.fstat(self._output).st_size
        if self._output_read == start:
            return ""
        if self._output_read < start:  # the parent has trimmed it
            start = max(0, self._output_read - _MOST_OUTPUT_BYTES)
        return os.pread(self._output, _MOST_OUTPUT_BYTES, start).decode(errors="replace")

    def forget_output(self) -> None:
        self._output_read = 0

    def _is_decided_by_values(self, case: Case, mode: int, on_cpu: Attempt, blind: Attempt) -> bool:
        filled = [tensor for _, tensor in tensors(case) if tensor.numel]
        if blind.error is not None:  # with nothing to compute, the CPU often skips its checks
            return on_cpu.error is None and len(filled) < len(tensors(case))
        has_indices = any(DTYPES[tensor.dtype].category in ("int", "bool") for tensor in filled)
        if not filled:
            return False
        if _ABOUT_VALUES.search(on_cpu.message):
            return True
        if has_indices and not _ABOUT_FORM.search(on_cpu.error or ""):
            return True
        variants = (map_leaves(case, partial(_filled_with, values)) for values in _OTHER_CONTENTS)
        return any(
            self._caller.call(variant, self._cpu, mode, VARIANT).error != on_cpu.error
            for variant in variants
        )

    def _is_flawed(self, case: Case, mode: int, attempt: Attempt, may_change_input: bool) -> bool:
        """True also where the device is no longer fit for a comparison."""
        flaw = flaw_in_margins(
            case, self._backend, lambda b: self._on_device(case, b, mode, side=VARIANT)
        )
        if self._backend.is_poisoned() or read_device_report(self._new_output()):
            # The margins did that, so the case itself is not to blame.
            self.worn_out, self.can_repeat = True, False
            return True
        if not flaw and not may_change_input:
            flaw = changed_input(case, attempt.before, attempt.arguments)
        if flaw:
            self._note(flaw=flaw)
        return flaw is not None

    def _look_at_results(self, case: Case, mode: int, attempt: Attempt, on_cpu: Attempt) -> None:
        if attempt.before is not None:
            cpu_changed_input = bool(changed_input(case, on_cpu.before, on_cpu.arguments))
            if self._is_flawed(case, mode, attempt, cpu_changed_input):
                return
        comparison = Comparison(case, self._caller, runtime.guarding_the_end(mode))
        if difference := self._difference(comparison, attempt, on_cpu):
            self._note(reference=Reference("cpu", difference=difference))


def skipped(attempt: Attempt) -> Attempt:
    attempt.error, attempt.error_type = "", "Unbuildable"
    return attempt
