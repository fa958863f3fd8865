"""Runs one case on the CPU: journals it, makes the call, and on request looks closer."""

from functools import partial
from itertools import zip_longest
from typing import Any

import torch
from msgspec.structs import replace

from opfuzz._native import runtime
from opfuzz.worker.call.arguments import Builder
from opfuzz.worker.call.caller import Attempt, Caller
from opfuzz.worker.call.results import (
    changed_input,
    digests,
    first_outside_storage,
    read_only_inputs,
    tensors_in,
)
from opfuzz.worker.compare.comparison import Comparison, has_overlap, is_comparable
from opfuzz.worker.operators.tags import tags_of
from opfuzz.worker.operators.targets import call_in_order, reference_for, references
from opfuzz.worker.process.heap_meter import heap_bytes
from opfuzz.worker.process.journal import ACCEPTED, IDLE, PHASE, REPEATS, VARIANT, Journal
from optriage.case.model import Case, is_plainly_laid_out
from optriage.case.tree import tensors
from optriage.evidence.outcome import Difference, Flaw, Outcome, Reference


def _contiguous_copy(tensor: Any) -> Any:
    return torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor)


def _do_nothing(**arguments: object) -> None:
    pass


def _reference_callable(operator: str) -> Any:
    reference = reference_for(operator)
    return reference and partial(call_in_order, reference[1], tags_of(operator).order)


class Executor:
    """After `run`, the attributes describe that case."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._counters = journal, journal.counters
        self._caller, self._cpu = Caller(journal), Builder("cpu")
        self._reference_caller = Caller(journal, _reference_callable)
        self._copying = Builder("cpu", _contiguous_copy)
        self._attempt = Attempt()
        self._evidence: dict[str, Any] = {}  # further fields of the Outcome
        self.error: str | None = None
        self.events = 0  # the runtime's SAW_ bits
        self.suspicious = False  # the oracles should see it, whatever its error
        self._has_values = True
        self._idle_caller = Caller(journal, lambda operator: _do_nothing)
        self.worn_out = False  # the process should give way to a fresh one
        self.can_repeat = True  # false once a fault has left the device in doubt

    def run(self, case: Case, packed: bytes, mode: int, inspect: bool = False) -> None:
        """An exception from here is a fault of opfuzz's own."""
        self._journal.begin(packed)
        self._evidence, self.suspicious, self._caller.saw_new_blocks = {}, False, False
        self._attempt = attempt = self._attempted(case, mode, inspect)
        if references and attempt.error is None and not (self.suspicious or self.worn_out):
            self._compare_with_function(case, mode, attempt)
        if (
            self._caller.saw_new_blocks
        ):  # a block is new only once, whichever run of the case met it
            attempt.events |= runtime.SAW_NEW_BLOCKS
        attempt.result, attempt.arguments = None, {}
        self.error, self.events, self._counters[PHASE] = attempt.error, attempt.events, IDLE
        if attempt.error is None:
            self._counters[ACCEPTED] += 1
        if attempt.events & runtime.SAW_FULL_POOL:
            self.worn_out = True

    def repeat(self, case: Case, packed: bytes, mode: int, only_build: bool = False) -> None:
        """Just the call under test, with nothing of it kept but how it ended."""
        self._journal.begin(packed)
        self._counters[REPEATS] += 1
        self._evidence, self.suspicious = {}, False
        if only_build:
            attempt = self._repeated(self._idle_caller, replace(case, via=None), mode)
        else:
            self._attempt = attempt = self._repeated(self._caller, case, mode)
        attempt.result, attempt.arguments = None, {}
        self._counters[PHASE] = IDLE
        self.suspicious |= attempt.unbuilt or attempt.starved
        self.worn_out |= bool(attempt.events & runtime.SAW_FULL_POOL)

    def _repeated(self, caller: Caller, case: Case, mode: int) -> Attempt:
        return caller.call(case, self._cpu, mode)

    def held_bytes(self) -> int:
        return heap_bytes()

    @property
    def voided(self) -> str:
        """Why the case could not be simulated, if it could not."""
        return str(self._evidence.get("voided", ""))

    @property
    def uncompared(self) -> str:
        return str(self._evidence.get("uncompared", ""))

    def ask_reference(self, case: Case, mode: int) -> None:
        """Notes whether a user's reference takes the call that the operator has just rejected."""
        if self.error:
            self._run_reference(case, mode)

    def allow(self, seconds: float) -> None:
        """Says how long the calls that follow may take, where that is more than in fuzzing."""

    def note_leak(self, leaked: int) -> None:
        self._note(leaked=leaked)

    def check_device(self) -> None:
        """Raises if it no longer works."""

    def outcome(self) -> Outcome:
        attempt = self._attempt
        return Outcome(
            ending="returned" if attempt.error is None else "raised",
            phase="build" if attempt.unbuilt else "backward" if attempt.backward else "call",
            message=attempt.message,
            allocation_failed=attempt.starved,
            damaged_padding=bool(attempt.events & runtime.SAW_DAMAGED_PADDING),
            late=attempt.late,
            raised_in=attempt.raised_in,  # type: ignore[arg-type]
            **self._evidence,
        )

    def forget_output(self) -> None:
        """Call when an order begins, for which the parent has emptied the process's output file."""

    def _note(self, **evidence: object) -> None:
        self._evidence |= evidence
        self.suspicious = True

    def _attempted(self, case: Case, mode: int, inspect: bool) -> Attempt:
        if not inspect:
            return self._caller.call(case, self._cpu, mode)
        attempt = self._caller.call(
            case, self._cpu, mode, look_before=partial(read_only_inputs, case)
        )
        if attempt.error is not None:
            return attempt
        count = len(tensors_in(attempt.result))
        if (number := first_outside_storage(attempt.result)) is not None:
            self._note(flaw=Flaw("outside-storage", number, count))
            return attempt
        self._evidence["digests"] = first = digests(attempt.result)
        if mode and (number := self._first_uninitialized(case, mode, attempt, first)) is not None:
            self._note(flaw=Flaw("uninitialized", number, count))
        elif flaw := changed_input(case, attempt.before, attempt.arguments):
            self._note(flaw=flaw)
        elif not all(is_plainly_laid_out(t) for _, t in tensors(case)) and is_comparable(case):
            self._compare_with_contiguous(case, mode, attempt)
        return attempt

    def _first_uninitialized(
        self, case: Case, mode: int, attempt: Attempt, first: tuple[str, ...]
    ) -> int | None:
        def digests_under(other_mode: int) -> tuple[str, ...]:
            again = self._caller.call(case, self._cpu, other_mode)
            attempt.events |= again.events
            return first if again.error is not None else digests(again.result)

        second = digests_under(runtime.with_other_poison(mode))
        # A result can also differ by itself: an address, a clock, an unseeded generator.
        if second == first or digests_under(mode) != first:
            return None
        return next(n for n, (a, b) in enumerate(zip_longest(first, second)) if a != b)

    def _compare_with_contiguous(self, case: Case, mode: int, attempt: Attempt) -> None:
        """Only where both are accepted: an operator may ask for contiguous arguments."""
        copied = self._caller.call(case, self._copying, mode, VARIANT)
        if copied.error is None:
            comparison = Comparison(case, self._caller, mode, _contiguous_copy)
            if difference := self._difference(comparison, attempt, copied):
                self._note(reference=Reference("contiguous", difference=difference))

    def _difference(
        self, comparison: Comparison, actual: Attempt, expected: Attempt
    ) -> Difference | None:
        difference = comparison.difference(actual, expected, self._has_values)
        if comparison.uncompared and not difference:
            self._evidence["uncompared"] = comparison.uncompared
        return difference

    def _run_reference(self, case: Case, mode: int) -> Attempt | None:
        reference = reference_for(case.operator)
        if reference is None or case.via or has_overlap(case):
            return None
        expected = self._reference_caller.call(case, self._cpu, mode, VARIANT)
        error, name = expected.message or None, reference[0].expression
        self._evidence["reference"] = Reference("function", error, False, function=name)
        return expected

    def _compare_with_function(self, case: Case, mode: int, attempt: Attempt) -> None:
        """An error from the user's reference is no finding: it need not take every call."""
        if (expected := self._run_reference(case, mode)) is None:
            return
        attempt.events |= expected.events & runtime.SAW_FULL_POOL
        comparison = Comparison(case, self._reference_caller, mode)
        if expected.error is not None:
            self._evidence["uncompared"] = "the reference rejects the call"
        elif difference := self._difference(comparison, attempt, expected):
            reference = replace(self._evidence["reference"], binding=True, difference=difference)
            self._note(reference=reference)
