"""Puts a device's tensors inside poisoned margins, to see stray writes and reads on any device."""

from functools import partial
from typing import Any

import torch
from msgspec.structs import replace

from opfuzz.worker.call.arguments import Builder
from opfuzz.worker.call.results import VARIES, digests, first_unequal, tensors_in
from opfuzz.worker.compare.comparison import is_comparable
from opfuzz.worker.execute.device import DeviceExecutor
from opfuzz.worker.execute.observer import Observer
from opfuzz.worker.execute.run import Run
from opfuzz.worker.operators.schemas import schema_of
from optriage.case.dtypes import DTYPES
from optriage.case.model import Tensor
from optriage.case.tree import is_whole_argument, map_dense, tensors, total_elements
from optriage.checks.margins import HELPER, MARGIN_BYTES, POISONS
from optriage.evidence.outcome import Flaw, Sign, Unjudged

_MOST_ELEMENTS = 1 << 20
_helper: dict[str, Any] = {"torch": torch}
exec(HELPER, _helper)  # so that a script cannot differ from what was run


def _with_margin(tensor: Tensor) -> Tensor:
    return replace(tensor, offset=tensor.offset + MARGIN_BYTES // DTYPES[tensor.dtype].item_bytes)


def _has_resized_an_argument(run: Run) -> bool:
    """Whether it has, as `addbmm_` does. Inside margins that would grow into them."""
    given = ((run.attempt.arguments[name], value) for name, value in run.case.args.items())
    return any(type(value) is Tensor and built.shape != value.shape for built, value in given)


class Margins(Observer):
    executor: DeviceExecutor

    def suits_process(self) -> bool:
        is_exact = self.traits.is_cpu or self.traits.profile.sees_accesses
        return self.traits.has_values and not is_exact

    def applies(self, run: Run) -> bool:
        case, dense, schema = run.case, tensors(run.case), schema_of(run.case.operator)
        return (
            run.returned
            and bool(dense)
            and not (run.on_cpu and run.on_cpu.error is not None)
            and is_comparable(case)
            and total_elements(case) <= _MOST_ELEMENTS
            and all(is_whole_argument(at) and not (t.conj or t.neg or t.device) for at, t in dense)
            # An `out=` tensor may rightly grow into its margin, and so may one that is empty.
            and not (schema.random or any(one.is_out for one in schema.parameters))
            and all(tensor.numel for path, tensor in dense if path[0] in schema.written)
            and not _has_resized_an_argument(run)
        )

    def observe(self, run: Run) -> Sign | None:
        seen, shifted = [], map_dense(run.case, _with_margin)
        # The repeats tell a result that follows the poison from one that varies by itself.
        for poison in (*POISONS, *POISONS):
            blocks: list[Any] = []
            device = self.executor.backend.device
            place = partial(_helper["in_margins"], device=device, poison=poison, blocks=blocks)
            attempt = self.executor.variant_on_device(run, Builder("cpu", place), shifted)
            if attempt.error is not None or run.variant_faults:
                return Unjudged("the call fails inside margins")
            for (path, _), block in zip(tensors(run.case), blocks, strict=True):
                if not _helper["is_intact"](block, poison):
                    return Flaw("stray-write", argument=path)
            seen.append(digests(attempt.result))
            if len(seen) == 2 and seen[0] == seen[1]:
                return None
        if seen[:2] != seen[2:]:
            return Unjudged(VARIES)
        return Flaw("stray-read", first_unequal(*seen[:2]), len(tensors_in(attempt.result)))
