"""Compares what a call gave on a device with what it gave on the CPU."""

import re
from functools import partial
from typing import Any

from msgspec.structs import replace

from opfuzz.worker.call.caller import Attempt
from opfuzz.worker.compare.comparison import Comparison, is_comparable
from opfuzz.worker.execute.observer import Observer
from opfuzz.worker.execute.run import Run
from optriage.case.dtypes import DTYPES
from optriage.case.model import Tensor, elements_as
from optriage.case.tree import map_leaves, tensors
from optriage.evidence.outcome import Sign, Unjudged

_OTHER_CONTENTS = ((0,), (1,), (0, 1, 2, 3, 4, 5, 6, 7), (9, 1, 2, 1, 7, 1, 3))
_ABOUT_FORM = re.compile(r"(?i)size|shape|dim|type|rank|\d-?d\b|vector|matri|length|empty|layout")
_ABOUT_VALUES = re.compile(r"(?i)LinAlgError|out of bounds|sum of|offsets|_lengths|batch_sizes")


def _filled_with(values: tuple[int, ...], value: Any) -> Any:
    if type(value) is not Tensor:
        return value
    return replace(value, values=elements_as(values, value.dtype))


class AgainstCpu(Observer):
    looks_at = "every"

    def suits_process(self) -> bool:
        return not self.traits.is_cpu

    def applies(self, run: Run) -> bool:
        return run.on_cpu is not None

    def observe(self, run: Run) -> Sign | None:
        on_cpu = run.on_cpu
        assert on_cpu
        if run.returned and on_cpu.error is None:
            comparison = Comparison(run, self.executor.variant)
            return comparison.sign(on_cpu) if is_comparable(run.case) else None
        # The outcome has both errors, for the check to judge.
        is_blind = not self.traits.has_values and run.attempt.error != on_cpu.error
        if is_blind and self._is_decided_by_values(run, on_cpu):
            return Unjudged("the CPU's answer depends on values that the device does not have")
        return None

    def _is_decided_by_values(self, run: Run, on_cpu: Attempt) -> bool:
        case, detectors = run.case, run.detectors.guarding("end")
        filled = [tensor for _, tensor in tensors(case) if tensor.numel]
        if not run.returned:  # with nothing to compute, the CPU often skips its checks
            return on_cpu.error is None and len(filled) < len(tensors(case))
        if not filled:
            return False
        has_indices = any(DTYPES[tensor.dtype].category in ("int", "bool") for tensor in filled)
        is_about_form = _ABOUT_FORM.search(on_cpu.error or "")
        if _ABOUT_VALUES.search(on_cpu.message) or (has_indices and not is_about_form):
            return True
        variants = (map_leaves(case, partial(_filled_with, values)) for values in _OTHER_CONTENTS)
        return any(self.executor.variant(one, detectors).error != on_cpu.error for one in variants)
