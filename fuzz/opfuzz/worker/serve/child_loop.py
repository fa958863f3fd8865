"""What a child process does: it starts the device, and fuzzes, audits or reruns as it is told."""

import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import NoReturn

import torch
from msgspec.structs import replace

from opfuzz._generation.rng import Rng
from opfuzz._native import runtime
from opfuzz._protocol.channel import Channel
from opfuzz._protocol.messages import Incident, Kept, OwnFault, Ran, Rerun, Setup, Slice
from opfuzz.worker.checks import start_inspector
from opfuzz.worker.execute.run import Run
from opfuzz.worker.fuzzing.aimed_run import AimedRun
from opfuzz.worker.fuzzing.audit_run import AuditRun
from opfuzz.worker.fuzzing.detector_mix import DetectorMix
from opfuzz.worker.fuzzing.feedback import error_key
from opfuzz.worker.fuzzing.leak_watch import GrowthWatch
from opfuzz.worker.fuzzing.repeats import Repeats
from opfuzz.worker.fuzzing.sketching import sketch_cases
from opfuzz.worker.fuzzing.slice_run import SliceRun, Turn
from opfuzz.worker.fuzzing.workbench import Workbench
from opfuzz.worker.process.journal import CALLS, IDLE, IMPORTING, PHASE, PID, THREAD, Journal
from opfuzz.worker.process.limits import mapped_bytes
from opfuzz.worker.process.native_detectors import record_coverage
from opfuzz.worker.record.inner_calls import inner_calls
from opfuzz.worker.serve.late_imports import LateImports
from opfuzz.worker.serve.parking import Successor
from optriage.case.codec import unpack_case
from optriage.evidence.outcome import Detectors, InnerCalls, Outcome

STARTED, DONE, RETIRING = b"s", b"d", b"r"
_OUTPUT = 1  # the parent has pointed it at a file
# For whatever grows where no meter sees it.
_MOST_CALLS = 1_000_000


class ChildLoop:
    """Serves orders. Slices to fuzz run in turns, which an engine asks for."""

    def __init__(
        self,
        orders: Channel,
        journal: Journal,
        setup: Setup,
        memory_limit: int | None,
        late_imports: LateImports,
        repeats: Repeats,
    ) -> None:
        self._orders, self._journal, self._setup = orders, journal, setup
        self._memory_limit, self._late_imports = memory_limit, late_imports
        self._repeats = repeats
        self.parks = setup.parks and runtime.loaded_for(runtime.CRASH_REPORTS) is not None
        self._most_held = 0
        self._next_slice: Slice | None = None
        # The built-in engine offers whichever input has last reached something new.
        self._offered = b""
        self._next_offer: Callable[[], bytes] = lambda: self._offered
        self._report: Callable[[Turn], None] = self._keep_if_new
        self._is_in_turn = False
        self._start(is_awaited=True)

    def _start(self, is_awaited: bool) -> None:
        """Readies the calling thread for calls."""
        setup, journal = self._setup, self._journal
        journal.counters[PID], journal.counters[THREAD] = os.getpid(), threading.get_native_id()
        self._run: SliceRun | None = None
        self._successor: Successor | None = None
        try:
            self._inspector = start_inspector(setup, journal, _OUTPUT)
            self._executor = executor = self._inspector.executor
            mix, rng = DetectorMix(setup), Rng(0, setup.dtypes)
            self._bench = Workbench(setup, mix, rng, self._inspector, self._repeats)
            self._growth = GrowthWatch(self._inspector, mix)
            room = setup.options.memory_bytes // 2
            self._most_held = self._most_held or executor.held_bytes() + room
            journal.clock[0] = time.monotonic()
            if is_awaited:
                self._orders.socket.sendall(STARTED)
        except BaseException:
            traceback.print_exc()
            sys.stderr.flush()
            os._exit(1)

    def _expect_faults(self) -> None:
        if self.parks and self._successor is None:
            self._successor = Successor(self._orders.fileno(), self._take_over)

    def _take_over(self, after_fault: bool) -> NoReturn:
        """Serves on a new thread. If a parked one holds what calls need, it never answers."""
        try:
            if after_fault:
                self._journal.counters[THREAD] = threading.get_native_id()
                self._orders.receive()
                torch.default_generator.manual_seed(0)
            if not (after_fault and self._should_retire()):
                self._start(is_awaited=after_fault)
                self.serve()
        finally:
            os._exit(1)

    def hand_over(self, next_offer: Callable[[], bytes], report: Callable[[Turn], None]) -> None:
        """Serves on other threads from now on, and leaves the calling one to an engine."""
        assert self._successor
        self._next_offer, self._report = next_offer, report
        self._successor.hand_over()

    def _keep_if_new(self, turn: Turn) -> None:
        if turn.is_new:
            self._offered = turn.last

    def serve(self) -> NoReturn:
        while True:
            if not self._is_in_turn:  # or else a fault has cut one short, which the engine awaits
                self._offered, self._is_in_turn = self._next_offer(), True
            self._report(self.take_turn(self._offered))
            self._is_in_turn = False

    def serve_until_fuzzing(self) -> None:
        """Serves every other order, so that an engine starts only where it is needed."""
        try:
            while self._next_slice is None:
                order = self._orders.receive()
                if not self._setup.ends_after(order):
                    self._expect_faults()
                if order.audits or (isinstance(order, Slice) and order.climb):
                    self._late_imports.watch()
                if isinstance(order, Rerun):
                    self._serve_rerun(order)
                elif order.audits:
                    self._audit(order)
                else:
                    self._next_slice = order
        except BaseException:
            self._end_with_own_fault()

    def take_turn(self, offered: bytes) -> Turn:
        """Fuzzes for a while. `offered` is the engine's choice of parent, of any slice."""
        try:
            if self._run is None or self._run.finished:
                if self._run:
                    self._growth.end_slice(self._should_retire())
                    self._answer()
                self._run = self._begin_slice()
            self._growth.between_calls()
            return self._run.take_turn(offered)
        except BaseException:
            self._end_with_own_fault()

    def _begin_slice(self) -> SliceRun:
        self.serve_until_fuzzing()
        self._expect_faults()
        order, self._next_slice = self._next_slice, None
        assert order
        record_coverage(not (order.steering and order.steering.surveys))
        self._executor.begin_order()
        run = (AimedRun if order.steering else SliceRun)(order, self._bench)
        self._growth.begin_slice()
        return run

    def _audit(self, order: Slice) -> None:
        record_coverage(False)  # no block that it used up would be kept
        self._executor.begin_order()
        AuditRun(order, self._bench).run()
        self._answer()

    def _serve_rerun(self, order: Rerun) -> None:
        record_coverage(order.surveys)
        self._executor.begin_order(order.seconds)
        if not order.cases:
            self._executor.check_device()
        if order.sketches:
            sketch_cases(order, self._inspector)
        elif order.traces:
            self._trace(order)
        else:
            (self._survey if order.surveys else self._rerun)(order)
        self._answer()

    def _trace(self, order: Rerun) -> None:
        executor = self._executor
        builder = executor.cpu if order.on_cpu else executor.builder
        calls = InnerCalls(inner_calls(unpack_case(order.cases[-1]), builder, self._journal))
        outcome = Outcome("returned", (calls,), side="check")
        self._journal.note(Incident(order.cases, order.detectors, outcome))

    def _rerun(self, order: Rerun) -> None:
        if any(unpack_case(packed).via for packed in order.cases):
            self._late_imports.watch()  # an optimizer imports the compiler, which takes seconds
        if order.each:
            self._rerun_each(order)
            return
        unchecked = replace(order.detectors, inspect=False, repeated=False, audit=False)
        for count, packed in enumerate(order.cases, 1):
            is_last = count == len(order.cases)
            detectors = order.detectors if is_last else unchecked
            run = self._run_watched(packed, detectors, is_last and order.asks_reference)
            outcome = self._inspector.outcome(run)
            if is_last or outcome.device.lost:  # no later call would stand a chance
                incident = Incident(order.cases[:count], order.detectors, outcome)
                for note in (incident, *run.variant_faults):
                    self._journal.note(note)
                break

    def _rerun_each(self, order: Rerun) -> None:
        for packed in order.cases:
            run = self._run_watched(packed, order.detectors, order.asks_reference)
            outcome = self._inspector.outcome(run)
            if run.has_fault or run.variant_faults:
                for note in (Incident([packed], order.detectors, outcome), *run.variant_faults):
                    self._journal.note(note)
                break
            self._journal.note(Ran(outcome))
            if self._executor.worn_out or self._journal.half_full:
                break

    def _run_watched(self, packed: bytes, detectors: Detectors, asks_reference: bool) -> Run:
        """Runs a case, and again if an import has kept the detectors from a part of it."""
        counters = self._journal.counters
        while True:
            run, importing = Run(unpack_case(packed), packed, detectors), counters[IMPORTING]
            run.asks_reference = asks_reference
            self._inspector.run(run)
            if counters[IMPORTING] == importing or run.has_fault:
                return run

    def _survey(self, order: Rerun) -> None:
        for packed in order.cases:
            attempt = self._inspector.run(Run(unpack_case(packed), packed, order.detectors)).attempt
            error = None if attempt.error is None else error_key(attempt.error)
            self._journal.note(Kept(packed, error, bool(attempt.events & runtime.SAW_NEW_BLOCKS)))
            if self._executor.worn_out:
                break

    def _should_retire(self) -> bool:
        if self._executor.worn_out or self._journal.counters[CALLS] > _MOST_CALLS:
            return True
        if self._memory_limit is None:
            return self._executor.held_bytes() > self._most_held
        return (mapped_bytes() or 0) > self._memory_limit

    def _answer(self) -> None:
        self._orders.socket.sendall(RETIRING if self._should_retire() else DONE)

    def _end_with_own_fault(self) -> NoReturn:
        """Reports the exception that is being handled as opfuzz's own fault, and exits."""
        error = sys.exception()
        if not isinstance(error, EOFError | MemoryError):
            self._journal.note(OwnFault(f"{type(error).__name__}: {error}", traceback.format_exc()))
        self._journal.counters[PHASE] = IDLE
        try:
            self._orders.socket.sendall(RETIRING)
        finally:
            os._exit(0)
