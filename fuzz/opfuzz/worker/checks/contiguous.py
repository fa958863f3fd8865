"""Makes the call again with contiguous copies of its strided arguments, and compares the two."""

from typing import Any

import torch

from opfuzz.worker.call.results import tensors_by_path
from opfuzz.worker.compare.comparison import Comparison, is_comparable
from opfuzz.worker.execute.observer import Observer
from opfuzz.worker.execute.run import Run
from opfuzz.worker.operators.schemas import schema_of
from optriage.case.lengths import has_sound_lengths
from optriage.case.model import Case, is_plainly_laid_out
from optriage.case.tree import as_contiguous, tensors
from optriage.evidence.outcome import Sign, Unjudged


def _copied(tensor: Any) -> Any:
    return torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor)


def _has_reshaped_an_input(case: Case, arguments: dict[str, Any]) -> bool:
    written, before = schema_of(case.operator).written, dict(tensors(case))
    return any(
        path in before and path[0] not in written and tensor.shape != before[path].shape
        for path, tensor in tensors_by_path(arguments)
    )


class Contiguous(Observer):
    def suits_process(self) -> bool:
        return self.traits.is_cpu

    def applies(self, run: Run) -> bool:
        is_strided = not all(is_plainly_laid_out(tensor) for _, tensor in tensors(run.case))
        return run.returned and is_strided and is_comparable(run.case)

    def observe(self, run: Run) -> Sign | None:
        copied = self.executor.variant(run.case, run.detectors, _copied, as_contiguous(run.case))
        if copied.error is not None:
            return Unjudged("the call is rejected with contiguous copies")
        sign = Comparison(run, self.executor.variant, _copied).sign(copied)
        if sign and not has_sound_lengths(run.case):
            return Unjudged("its lengths, offsets or batch sizes are malformed")
        if sign and _has_reshaped_an_input(run.case, copied.arguments):
            return Unjudged("the call changes an input's shape, which `inputs` answers for")
        return sign
