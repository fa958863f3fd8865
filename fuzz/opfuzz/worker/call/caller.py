"""Makes one call: builds the arguments and calls the operator under the detectors."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Self

import torch

from opfuzz._native import runtime
from opfuzz.worker.call.arguments import Builder, Unbuildable
from opfuzz.worker.call.error_origin import innermost_code, words_nearby
from opfuzz.worker.call.public_call import call_public
from opfuzz.worker.call.results import is_opaque, read_back, tensors_in
from opfuzz.worker.operators.loading import users_operators
from opfuzz.worker.operators.schemas import overload
from opfuzz.worker.operators.targets import targets
from opfuzz.worker.process.journal import (
    ATTEMPTS,
    BACKWARD,
    BUILD,
    CALL,
    CHECK,
    IDLE,
    PHASE,
    SIDE,
    SUBJECT,
    USE,
    Journal,
)
from opfuzz.worker.process.watch import Watch, watch_for
from optriage.case.model import Case

_MOST_MESSAGE_CHARACTERS = 1000


class Attempt:
    """One call of an operator, or of a reference."""

    arguments: dict[str, Any]
    result: Any = None
    error: str | None = None  # empty where there is no verdict, as for a call that was not made
    message = ""  # the error after the name of its exception, or why the call was not made
    raised_in: Any = ""  # as in Blame
    words: Sequence[str] = ()  # that the code which raised may want for a text argument
    unbuilt = False  # the call was not made, for want of its arguments
    events = 0  # the runtime's SAW_ bits
    marks: tuple[int, ...] = ()  # those of an aimed campaign that it has reached
    backward = False  # it got as far as the backward pass
    late = False  # the error came when the device was waited for
    before: Any = None  # what observers noted of the arguments

    def skipped(self, reason: str) -> Self:
        self.error, self.message, self.unbuilt = "", reason, True
        return self

    @property
    def starved(self) -> bool:
        return bool(self.events & runtime.SAW_FAILED_ALLOCATION)


def _nothing(*arguments: object) -> int:
    return 0


def own_callable(operator: str) -> Any:
    return targets[operator].call if operator in targets else overload(operator)._op


class Caller:
    def __init__(self, journal: Journal, find: Callable[[str], Any] = own_callable) -> None:
        """Prepares to make calls. `find` gives what to call for an operator."""
        self._counters, self._find = journal.counters, find
        self._callables: dict[str, Any] = {}
        self.generators = [torch.default_generator]  # each is seeded before every call
        self.saw_new_blocks = False  # in any call since this was last cleared
        self._watch = watch_for(journal)
        native = runtime.loaded()
        self._begin_case = native.opfuzz_begin_case if native else _nothing
        self._begin_call = native.opfuzz_begin_call if native else _nothing
        self._end_call = native.opfuzz_end_call if native else _nothing

    def call(
        self,
        case: Case,
        builder: Builder,
        mode: int | None,
        side: int = SUBJECT,
        look_before: Callable[[dict[str, Any]], Any] | None = None,
        wait: Callable[[], None] | None = None,
        seed: int = 0,
    ) -> Attempt:
        """Builds the arguments and makes the call. With no `mode`, no allocation is limited.

        The journal stays in the call's phase, as damage can surface when its tensors are released.
        """
        call, counters, attempt = self._callables.get(case.operator), self._counters, Attempt()
        if call is None:
            call = self._callables[case.operator] = self._find(case.operator)
        if case.via:
            call = partial(call_public, case)
        counters[SIDE], counters[PHASE] = side, BUILD
        counters[ATTEMPTS] += 1
        self._begin_case(mode or 0)
        try:
            attempt.arguments = builder.arguments(case)
            if look_before:
                attempt.before = look_before(attempt.arguments)
        except BaseException as error:
            attempt.events, counters[PHASE] = self._end_call(), IDLE
            if not isinstance(error, Unbuildable | MemoryError) and not attempt.starved:
                raise
            return attempt.skipped(_message(error)[:_MOST_MESSAGE_CHARACTERS])
        for generator in self.generators:
            generator.manual_seed(seed)
        counters[PHASE] = CALL
        if watch := self._watch if side == SUBJECT else None:
            watch.begin()
        if mode is not None:
            self._begin_call()
        try:
            attempt.result = call(**attempt.arguments)
            if case.backward:
                attempt.backward, counters[PHASE] = True, BACKWARD
                _backward(attempt.result, watch)
            if wait:
                attempt.late = True
                wait()
                attempt.late = False
            elif side == SUBJECT and is_opaque(attempt.result):
                counters[PHASE] = USE
                if watch:
                    watch.pause()
                read_back(attempt.result)
                counters[PHASE] = CALL
        except (Exception, SystemExit) as error:
            attempt.error = text = _message(error)
            attempt.message = f"{type(error).__name__}: {text}"[:_MOST_MESSAGE_CHARACTERS]
            if case.operator in users_operators:
                attempt.raised_in = innermost_code(error)
                if str in map(type, case.args.values()):
                    attempt.words = words_nearby(error)
        attempt.events = self._end_call()
        if watch:
            attempt.marks = watch.pause()
        if attempt.events & runtime.SAW_NEW_BLOCKS:
            self.saw_new_blocks = True
        return attempt

    @contextlib.contextmanager
    def aside(self, mode: int | None) -> Iterator[list[int]]:
        """Runs a check's own code, whose crash is no finding. Yields a list for its events."""
        events: list[int] = []
        self._counters[SIDE] = CHECK
        self._begin_case(mode or 0)
        if mode is not None:
            self._begin_call()
        try:
            yield events
        finally:
            events.append(self._end_call())

    def invoke(self, function: Callable[[], Any], seed: int) -> Any:
        self._counters[ATTEMPTS] += 1
        for generator in self.generators:
            generator.manual_seed(seed)
        return function()


def _backward(result: Any, watch: Watch | None) -> None:
    """Runs a backward pass. torch.autograd.backward would import sympy, 45 MB for each fork."""
    if outputs := tuple(tensor for tensor in tensors_in(result) if tensor.requires_grad):
        if watch:  # or every operator would seem to fill tensors
            watch.pause()
        gradients = tuple(map(torch.ones_like, outputs))
        if watch:
            watch.resume()
        torch.autograd.Variable._execution_engine.run_backward(
            outputs, gradients, False, False, (), allow_unreachable=True, accumulate_grad=True
        )


def _message(error: BaseException) -> str:
    """Gives an error's text in a form that any encoder takes: torch may quote raw bytes."""
    while type(error).__name__ == "CompilationError" and error.__cause__:
        error = error.__cause__  # Triton's own text only quotes the kernel
    text = str(error)
    return text if text.isascii() else text.encode(errors="replace").decode()
