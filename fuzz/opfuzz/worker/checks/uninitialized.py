"""Makes the call again with another poison in new memory, and compares the results."""

from opfuzz._native import runtime
from opfuzz.worker.call.results import VARIES, digests, first_unequal, tensors_in
from opfuzz.worker.execute.observer import Observer
from opfuzz.worker.execute.run import Run
from optriage.evidence.outcome import Detectors, Flaw, Sign, Unjudged


class Uninitialized(Observer):
    def suits_process(self) -> bool:
        return self.traits.is_cpu and runtime.loaded() is not None

    def applies(self, run: Run) -> bool:
        return run.detectors.guard != "off" and any(run.digests)

    def observe(self, run: Run) -> Sign | None:
        def digests_under(detectors: Detectors) -> tuple[str, ...]:
            again = self.executor.variant(run.case, detectors)
            return run.digests if again.error is not None else digests(again.result)

        first, second = run.digests, digests_under(run.detectors.with_other_poison())
        if second == first:
            return None
        if digests_under(run.detectors) != first:  # an address, a clock, an unseeded generator
            return Unjudged(VARIES)
        return Flaw(
            "uninitialized", first_unequal(first, second), len(tensors_in(run.attempt.result))
        )
