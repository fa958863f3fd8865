"""Runs one case: journal it, build its arguments, call the operator under the detectors."""

from itertools import zip_longest
from typing import Any

import torch

from opfuzz._native import runtime
from opfuzz.worker._builder import Builder, Unbuildable
from opfuzz.worker._describe import overload
from opfuzz.worker._journal import ACCEPTED, BACKWARD, BUILD, CALL, IDLE, PHASE, Journal
from opfuzz.worker._results import digests, first_outside_storage, tensors_in
from optriage._case import Case
from optriage._outcome import Flaw, Outcome

_MOST_MESSAGE_CHARACTERS = 1000


def _nothing(*arguments: object) -> int:
    return 0


class Executor:
    """After `run`, the attributes describe that call."""

    def __init__(self, journal: Journal, device: str) -> None:
        self._journal, self._counters = journal, journal.counters
        self._builder = Builder(device)
        self._callables: dict[str, Any] = {}
        self._reseed = torch.default_generator.manual_seed
        native = runtime.loaded()
        self._begin_case = native.opfuzz_begin_case if native else _nothing
        self._begin_call = native.opfuzz_begin_call if native else _nothing
        self._end_call = native.opfuzz_end_call if native else _nothing
        self.error: str | None = None
        self.error_type = ""
        self.phase = CALL
        self.events = 0  # the runtime's SAW_ bits
        self.digests: tuple[str, ...] = ()
        self.flaw: Flaw | None = None
        self._result_count = 0

    def run(self, case: Case, packed: bytes, mode: int, inspect: bool = False) -> None:
        """An exception from here is a fault of opfuzz's own."""
        self._journal.begin(packed)
        self.flaw = None
        self._call(case, mode, inspect)
        if self.error is None:
            self._counters[ACCEPTED] += 1
            if inspect and mode and self.flaw is None:
                self._vary_poison(case, mode)

    def _vary_poison(self, case: Case, mode: int) -> None:
        events, first = self.events, self.digests
        self._call(case, runtime.with_other_poison(mode), True)
        if self.error is None and (second := self.digests) != first:
            # A result can also differ by itself: an address, a clock, an unseeded generator.
            self._call(case, mode, True)
            differing = [
                n for n, pair in enumerate(zip_longest(first, second)) if len(set(pair)) > 1
            ]
            if self.digests == first:
                self.flaw = Flaw("uninitialized", differing[0], self._result_count)
        self.error, self.digests, self.events = None, first, self.events | events

    def _call(self, case: Case, mode: int, inspect: bool) -> None:
        call, counters = self._callables.get(case.operator), self._counters
        if call is None:
            call = self._callables[case.operator] = overload(case.operator)._op
        self.error, self.digests, counters[PHASE] = None, (), BUILD
        self._begin_case(mode)
        try:
            arguments = self._builder.arguments(case)
        except BaseException as error:
            self.events, counters[PHASE] = self._end_call(), IDLE
            if not isinstance(error, Unbuildable | MemoryError) and not self._starved:
                raise
            self.error, self.error_type = "", "Unbuildable"
            return
        self._reseed(0)
        result = None
        counters[PHASE] = CALL
        self._begin_call()
        try:
            result = call(**arguments)
            if case.backward:
                counters[PHASE] = BACKWARD
                _backward(result)
        except (Exception, SystemExit) as error:
            self.error, self.error_type = _message(error), type(error).__name__
        self.events, self.phase = self._end_call(), counters[PHASE]
        if inspect and self.error is None:
            self._result_count = len(tensors_in(result))
            if (number := first_outside_storage(result)) is not None:
                self.flaw = Flaw("outside-storage", number, self._result_count)
            self.digests = digests(result)
        # Damage that the call did can surface as its tensors are released.
        del result, arguments
        counters[PHASE] = IDLE

    @property
    def _starved(self) -> bool:
        return bool(self.events & runtime.SAW_FAILED_ALLOCATION)

    def outcome(self) -> Outcome:
        message = f"{self.error_type}: {self.error}"[:_MOST_MESSAGE_CHARACTERS]
        return Outcome(
            ending="returned" if self.error is None else "raised",
            phase="backward" if self.phase == BACKWARD else "call",
            message="" if self.error is None else message,
            allocation_failed=self._starved,
            damaged_padding=bool(self.events & runtime.SAW_DAMAGED_PADDING),
            digests=self.digests,
            flaw=self.flaw,
        )


def _backward(result: Any) -> None:
    """As torch.autograd.backward, which imports sympy: 45 MB more for every fork to copy."""
    if outputs := tuple(tensor for tensor in tensors_in(result) if tensor.requires_grad):
        gradients = tuple(map(torch.ones_like, outputs))
        torch.autograd.Variable._execution_engine.run_backward(
            outputs, gradients, False, False, (), allow_unreachable=True, accumulate_grad=True
        )


def _message(error: BaseException) -> str:
    """Text that any encoder takes: torch may quote bytes that are no text at all."""
    text = str(error)
    return text if text.isascii() else text.encode(errors="replace").decode()
