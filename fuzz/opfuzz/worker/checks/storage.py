"""Looks for a result whose sizes and strides reach outside its storage."""

from opfuzz.worker.call.results import first_outside_storage, tensors_in
from opfuzz.worker.execute.observer import Observer
from opfuzz.worker.execute.run import Run
from optriage.evidence.outcome import Flaw, Sign


class InsideStorage(Observer):
    def suits_process(self) -> bool:
        return self.traits.is_cpu

    def observe(self, run: Run) -> Sign | None:
        number, count = (
            first_outside_storage(run.attempt.result),
            len(tensors_in(run.attempt.result)),
        )
        return None if number is None else Flaw("outside-storage", number, count)
