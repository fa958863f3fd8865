"""What a child process does: fuzz slice after slice, or rerun cases."""

import os
import sys
import traceback
from typing import NoReturn

import torch

from opfuzz._generation.rng import Rng
from opfuzz._native import runtime
from opfuzz._protocol.channel import Channel
from opfuzz._protocol.messages import Incident, Kept, OwnFault, Rerun, Setup
from opfuzz.worker.backends import backend_for
from opfuzz.worker.execute.cpu import Executor
from opfuzz.worker.execute.device import DeviceExecutor
from opfuzz.worker.execute.simulated import SimulatedExecutor
from opfuzz.worker.fuzzing.detector_mix import DetectorMix
from opfuzz.worker.fuzzing.feedback import error_key
from opfuzz.worker.fuzzing.leak_watch import GrowthWatch, look_for_leak
from opfuzz.worker.fuzzing.slice_run import SliceRun
from opfuzz.worker.process.journal import CALLS, IDLE, PHASE, PID, Journal
from opfuzz.worker.process.limits import mapped_bytes
from opfuzz.worker.process.native_detectors import record_coverage
from optriage.case.codec import unpack_case

STARTED, DONE, RETIRING = b"s", b"d", b"r"
_OUTPUT = 1  # the parent has pointed it at a file
# For whatever grows where no meter sees it.
_MOST_CALLS = 1_000_000


def executor_for(setup: Setup, journal: Journal, output: int | None) -> Executor:
    """Starts the device."""
    if setup.traits.is_cpu:
        return Executor(journal)
    backend = backend_for(setup.device)
    backend.start(setup.memory_bytes)
    # Or a backward pass runs on a thread of the device's, out of the detectors' sight.
    torch.autograd.set_multithreading_enabled(False)
    kind = SimulatedExecutor if setup.traits.profile.simulated else DeviceExecutor
    return kind(journal, backend, output)


class _Role:
    def __init__(
        self, orders: Channel, journal: Journal, setup: Setup, memory_limit: int | None
    ) -> None:
        self._orders, self._journal, self._setup = orders, journal, setup
        self._memory_limit = memory_limit
        journal.counters[PID] = os.getpid()
        try:
            self._executor = executor_for(setup, journal, _OUTPUT)
            self._most_held = self._executor.held_bytes() + setup.memory_bytes // 2
            orders.socket.sendall(STARTED)
        except BaseException:
            traceback.print_exc()
            sys.stderr.flush()
            os._exit(1)

    def _should_retire(self) -> bool:
        if self._executor.worn_out or self._journal.counters[CALLS] > _MOST_CALLS:
            return True
        if self._memory_limit is None:
            return self._executor.held_bytes() > self._most_held
        return (mapped_bytes() or 0) > self._memory_limit

    def _answer(self) -> None:
        self._orders.socket.sendall(RETIRING if self._should_retire() else DONE)

    def _end_with_own_fault(self) -> NoReturn:
        """Call while handling an exception of opfuzz's own code."""
        error = sys.exception()
        if not isinstance(error, EOFError | MemoryError):
            self._journal.note(OwnFault(f"{type(error).__name__}: {error}", traceback.format_exc()))
        self._journal.counters[PHASE] = IDLE
        try:
            self._orders.socket.sendall(RETIRING)
        finally:
            os._exit(0)


class RerunLoop(_Role):
    def serve(self) -> NoReturn:
        try:
            executor = self._executor
            while True:
                order: Rerun = self._orders.receive()
                executor.forget_output()
                executor.allow(order.seconds)
                if not order.cases:
                    executor.check_device()
                (self._survey if order.surveys else self._rerun)(order, executor)
                self._answer()
        except BaseException:
            self._end_with_own_fault()

    def _rerun(self, order: Rerun, executor: Executor) -> None:
        mode = runtime.mode_bits(order.detectors)
        for count, packed in enumerate(order.cases, 1):
            last = count == len(order.cases)
            case = unpack_case(packed)
            executor.run(case, packed, mode, last and order.detectors.inspect)
            if last and order.asks_reference:
                executor.ask_reference(case, mode)
            if last and order.detectors.repeated and executor.can_repeat:
                look_for_leak(executor, case, packed, mode)
            if last or executor.outcome().poisoned:  # no later call would stand a chance
                self._journal.note(
                    Incident(order.cases[:count], order.detectors, executor.outcome())
                )
                break

    def _survey(self, order: Rerun, executor: Executor) -> None:
        record_coverage(True)
        for packed in order.cases:
            executor.run(unpack_case(packed), packed, runtime.mode_bits(order.detectors))
            error = None if executor.error is None else error_key(executor.error)
            self._journal.note(Kept(packed, error, bool(executor.events & runtime.SAW_NEW_BLOCKS)))
            if executor.worn_out:
                break


class FuzzLoop(_Role):
    """Runs slice after slice behind the two functions that an engine calls."""

    def __init__(
        self, orders: Channel, journal: Journal, setup: Setup, memory_limit: int | None
    ) -> None:
        super().__init__(orders, journal, setup, memory_limit)
        self._rng, self._mix = Rng(0, setup.dtypes), DetectorMix(setup)
        self._run: SliceRun | None = None
        self._has_input = False
        self._growth = GrowthWatch(self._executor, journal, self._mix)
        record_coverage(True)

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
                    self._growth.end_slice(self._should_retire())
                    self._answer()
                order = self._orders.receive()
                self._executor.forget_output()
                self._run = SliceRun(
                    order, self._setup, self._mix, self._rng, self._executor, self._journal
                )
                self._growth.begin_slice()
            self._growth.between_calls()
            self._has_input = True
            return self._run.next_input(offered)
        except BaseException:
            self._end_with_own_fault()

    def execute(self) -> bool:
        """libFuzzer starts with inputs of its own, and needs one of them to look new."""
        if not self._has_input or self._run is None:
            return self._run is None
        self._has_input = False
        try:
            return self._run.execute()
        except BaseException:
            self._end_with_own_fault()
