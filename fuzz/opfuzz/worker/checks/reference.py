"""Calls the function that a user has named as the operator's reference, and compares the two."""

from collections.abc import Container
from functools import partial
from typing import Any

from opfuzz._native import runtime
from opfuzz.worker.call.arguments import Builder
from opfuzz.worker.call.caller import Attempt, Caller
from opfuzz.worker.compare.comparison import Comparison
from opfuzz.worker.execute.cpu import Executor
from opfuzz.worker.execute.observer import Observer
from opfuzz.worker.execute.run import Run
from opfuzz.worker.operators.schemas import has_overlap, schema_of
from opfuzz.worker.operators.targets import call_in_order, reference_for, references, targets
from opfuzz.worker.process.journal import CHECK
from optriage.case.model import Case
from optriage.case.tree import tensors
from optriage.evidence.outcome import Detectors, Reference, Sign, Unjudged


def _function_for(operator: str) -> Any:
    reference = reference_for(operator)
    return reference and partial(call_in_order, reference[1], schema_of(operator).positional)


class UsersReference(Observer):
    looks_at = "every"

    def __init__(self, executor: Executor, checks_off: Container[str] = ()) -> None:
        super().__init__(executor, checks_off)
        self._caller = Caller(executor.journal, _function_for)

    def suits_process(self) -> bool:
        return bool(references)

    def applies(self, run: Run) -> bool:
        has_one = reference_for(run.case.operator) and not (run.case.via or has_overlap(run.case))
        # The dispatcher resolves a lazy negation for an operator. No plain function expects one.
        if run.case.operator in targets and any(t.neg or t.conj for _, t in tensors(run.case)):
            return False
        return bool(has_one and (run.returned or (run.asks_reference and run.attempt.error)))

    def observe(self, run: Run) -> Sign | None:
        reference, expected = reference_for(run.case.operator), self._call(run.case, run.detectors)
        assert reference
        run.note(Reference(expected.message or None, False, reference[0].expression))
        if expected.error is not None:  # it need not take every call
            return Unjudged("the reference rejects the call") if run.returned else None
        return Comparison(run, self._call).sign(expected) if run.returned else None

    def _call(
        self,
        case: Case,
        detectors: Detectors,
        finish: Any = None,
        journalled: Case | None = None,
        seed: int = 0,
    ) -> Attempt:
        """Calls the reference. It is no case of the operator, so its crash is no finding."""
        builder = Builder("cpu", finish) if finish else self.executor.cpu
        attempt = self._caller.call(case, builder, runtime.mode_bits(detectors), CHECK, seed=seed)
        self.executor.worn_out |= bool(attempt.events & runtime.SAW_FULL_POOL)
        return attempt
