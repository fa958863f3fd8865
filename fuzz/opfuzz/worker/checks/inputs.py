"""Compares each dense input that a call is not to write with what it was before."""

from typing import Any

from opfuzz.worker.call.caller import Attempt
from opfuzz.worker.call.results import digest_of, is_dense, tensors_by_path
from opfuzz.worker.execute.observer import Observer
from opfuzz.worker.execute.run import Run
from opfuzz.worker.operators.schemas import schema_of
from optriage.case.model import Case
from optriage.case.tree import Path, has_alias
from optriage.evidence.outcome import Flaw, Sign


class Inputs(Observer):
    def suits_process(self) -> bool:
        return self.traits.has_values

    def before(self, case: Case, arguments: dict[str, Any]) -> dict[Path, object]:
        written = schema_of(case.operator).written
        return {
            path: (tensor.shape, digest_of(tensor))
            for path, tensor in tensors_by_path(arguments)
            if path[0] not in written and is_dense(tensor)
        }

    def applies(self, run: Run) -> bool:
        takes_a_step = run.case.via and run.case.via.grad  # as an optimizer is meant to
        return run.returned and run.has_values and not (has_alias(run.case) or takes_a_step)

    def observe(self, run: Run) -> Sign | None:
        path = self._first_changed(run.case, run.attempt)
        if path is None or (run.on_cpu and self._first_changed(run.case, run.on_cpu)):
            return None  # what the CPU does too is not the device's fault
        return Flaw("changed-input", argument=path)

    def _first_changed(self, case: Case, attempt: Attempt) -> Path | None:
        before, after = attempt.before[Inputs], self.before(case, attempt.arguments)
        return next((path for path in before if after.get(path) != before[path]), None)
