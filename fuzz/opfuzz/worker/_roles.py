"""What a child process does: fuzz slice after slice, or rerun cases."""

import os
import sys
import traceback
from typing import NoReturn

import torch

from opfuzz._generation.dice import Dice
from opfuzz._native import runtime
from opfuzz._protocol import Channel, Incident, OwnError, Rerun, Setup
from opfuzz.worker._backends import backend_for
from opfuzz.worker._device_executor import DeviceExecutor
from opfuzz.worker._executor import Executor
from opfuzz.worker._journal import IDLE, PHASE, PID, Journal
from opfuzz.worker._limits import mapped_bytes
from opfuzz.worker._slice import SliceRun
from opfuzz.worker._wheel import Wheel
from optriage._codec import unpack_case

STARTED, DONE, RETIRING = b"s", b"d", b"r"
_OUTPUT = 1  # the parent has pointed it at a file


def executor_for(setup: Setup, journal: Journal, output: int | None) -> Executor:
    """Starts the device."""
    if setup.traits.is_cpu:
        return Executor(journal)
    backend = backend_for(setup.device)
    backend.start(setup.memory_bytes)
    # Or a backward pass runs on a thread of the device's, out of the detectors' sight.
    torch.autograd.set_multithreading_enabled(False)
    return DeviceExecutor(journal, backend, output)


class _Role:
    def __init__(
        self, orders: Channel, journal: Journal, setup: Setup, memory_limit: int | None
    ) -> None:
        self._orders, self._journal, self._setup = orders, journal, setup
        self._memory_limit = memory_limit
        journal.counters[PID] = os.getpid()
        try:
            self._executor = executor_for(setup, journal, _OUTPUT)
            orders.socket.sendall(STARTED)
        except BaseException:
            traceback.print_exc()
            sys.stderr.flush()
            os._exit(1)

    def _answer(self, worn_out: bool) -> None:
        grown = self._memory_limit is not None and (mapped_bytes() or 0) > self._memory_limit
        self._orders.socket.sendall(RETIRING if worn_out or grown else DONE)

    def _end_with_own_error(self) -> NoReturn:
        """Call while handling an exception of opfuzz's own code."""
        error = sys.exception()
        if not isinstance(error, EOFError | MemoryError):
            self._journal.note(OwnError(f"{type(error).__name__}: {error}", traceback.format_exc()))
        self._journal.counters[PHASE] = IDLE
        try:
            self._orders.socket.sendall(RETIRING)
        finally:
            os._exit(0)


class Rerunner(_Role):
    def serve(self) -> NoReturn:
        try:
            on_cpu = self._executor if self._setup.traits.is_cpu else Executor(self._journal)
            while True:
                order: Rerun = self._orders.receive()
                self._rerun(order, on_cpu if order.on_cpu else self._executor)
        except BaseException:
            self._end_with_own_error()

    def _rerun(self, order: Rerun, executor: Executor) -> None:
        executor.forget_output()
        mode = runtime.mode_bits(order.detectors)
        for count, packed in enumerate(order.cases, 1):
            last = count == len(order.cases)
            executor.run(unpack_case(packed), packed, mode, last and order.detectors.inspect)
            if last or executor.outcome().poisoned:  # no later call would stand a chance
                self._journal.note(
                    Incident(order.cases[:count], order.detectors, executor.outcome())
                )
                break
        self._answer(executor.worn_out)


class Fuzzer(_Role):
    """Runs slice after slice behind the two functions that an engine calls."""

    def __init__(
        self, orders: Channel, journal: Journal, setup: Setup, memory_limit: int | None
    ) -> None:
        super().__init__(orders, journal, setup, memory_limit)
        self._dice, self._wheel = Dice(0, setup.dtypes), Wheel(setup)
        self._run: SliceRun | None = None
        self._has_input = False
        if native := runtime.loaded():
            native.opfuzz_record_coverage(True)

    def serve(self) -> NoReturn:
        """The built-in engine."""
        last = b""
        while True:
            last = self.next_input(last)
            self.execute()

    def next_input(self, offered: bytes) -> bytes:
        try:
            if self._run is None or self._run.finished:
                if self._run:
                    self._answer(self._executor.worn_out)
                order = self._orders.receive()
                self._executor.forget_output()
                self._run = SliceRun(
                    order, self._setup, self._wheel, self._dice, self._executor, self._journal
                )
            self._has_input = True
            return self._run.next_input(offered)
        except BaseException:
            self._end_with_own_error()

    def execute(self) -> bool:
        """libFuzzer starts with inputs of its own, and needs one of them to look new."""
        if not self._has_input or self._run is None:
            return self._run is None
        self._has_input = False
        try:
            return self._run.execute()
        except BaseException:
            self._end_with_own_error()
