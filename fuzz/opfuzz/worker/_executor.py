"""Runs one case: journal it, build its arguments, call the operator under the detectors."""

import ctypes
import hashlib
from typing import Any

from opfuzz._native import runtime
from opfuzz.worker._builder import Builder, Unbuildable
from opfuzz.worker._describe import overload
from opfuzz.worker._journal import ACCEPTED, BACKWARD, CALL, IDLE, PHASE, Journal
from opfuzz.worker._loading import torch
from optriage._case import Case
from optriage._outcome import Outcome

_MOST_MESSAGE_CHARACTERS = 1000


def _nothing(*arguments: object) -> int:
    return 0


def tensors_in(result: Any) -> list[Any]:
    if isinstance(result, tuple | list):
        return [tensor for item in result for tensor in tensors_in(item)]
    return [result] if isinstance(result, torch.Tensor) else []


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
        self.digest: str | None = None

    def run(self, case: Case, packed: bytes, mode: int, digest: bool = False) -> None:
        """An exception from here is a fault of opfuzz's own."""
        call, counters = self._callables.get(case.operator), self._counters
        if call is None:
            call = self._callables[case.operator] = overload(case.operator)._op
        self.error = self.digest = None
        self._journal.begin(packed)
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
                outputs = [tensor for tensor in tensors_in(result) if tensor.requires_grad]
                torch.autograd.backward(outputs, [torch.ones_like(t) for t in outputs])
        except (Exception, SystemExit) as error:
            self.error, self.error_type = _message(error), type(error).__name__
        self.events, self.phase = self._end_call(), counters[PHASE]
        if self.error is None:
            counters[ACCEPTED] += 1
            if digest:
                self.digest = _digest((result, list(arguments.values())))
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
            digest=self.digest,
        )


def _message(error: BaseException) -> str:
    """Text that any encoder takes: torch may quote bytes that are no text at all."""
    text = str(error)
    return text if text.isascii() else text.encode(errors="replace").decode()


def _digest(result: Any) -> str:
    """Of the storage behind each dense tensor, and of plain numbers."""
    hashed = hashlib.blake2b(digest_size=8)

    def add(value: Any) -> None:
        if isinstance(value, tuple | list):
            for item in value:
                add(item)
        elif isinstance(value, bool | int | float | complex):
            hashed.update(repr(value).encode())
        elif isinstance(value, torch.Tensor) and value.layout == torch.strided and value.is_cpu:
            storage = value.untyped_storage()
            if not value._is_zerotensor() and storage.data_ptr():
                hashed.update(ctypes.string_at(storage.data_ptr(), storage.nbytes()))

    add(result)
    return hashed.hexdigest()
