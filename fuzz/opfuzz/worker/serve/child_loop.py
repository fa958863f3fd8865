"""What a child process does: it starts the device, and fuzzes, audits or reruns as it is told."""

import os
import sys
import time
import traceback
from typing import NoReturn

import torch
from msgspec.structs import replace

from opfuzz._generation.rng import Rng
from opfuzz._native import runtime
from opfuzz._protocol.channel import Channel
from opfuzz._protocol.messages import Incident, Kept, OwnFault, Rerun, Setup, Slice
from opfuzz.worker.checks import start_inspector
from opfuzz.worker.execute.run import Run
from opfuzz.worker.fuzzing.aimed_run import AimedRun
from opfuzz.worker.fuzzing.audit_run import AuditRun
from opfuzz.worker.fuzzing.detector_mix import DetectorMix
from opfuzz.worker.fuzzing.feedback import error_key
from opfuzz.worker.fuzzing.leak_watch import GrowthWatch
from opfuzz.worker.fuzzing.sketching import sketch_cases
from opfuzz.worker.fuzzing.slice_run import SliceRun
from opfuzz.worker.process.journal import CALLS, IDLE, IMPORTING, PHASE, PID, Journal
from opfuzz.worker.process.limits import mapped_bytes
from opfuzz.worker.process.native_detectors import record_coverage
from opfuzz.worker.record.inner_calls import inner_calls
from opfuzz.worker.serve.late_imports import LateImports
from opfuzz.worker.serve.parking import name_successor
from optriage.case.codec import unpack_case
from optriage.evidence.outcome import Detectors, InnerCalls, Outcome

STARTED, DONE, RETIRING = b"s", b"d", b"r"
_OUTPUT = 1  # the parent has pointed it at a file
# For whatever grows where no meter sees it.
_MOST_CALLS = 1_000_000


class ChildLoop:
    """Serves orders. Slices to fuzz run behind the two functions that an engine calls."""

    def __init__(
        self,
        orders: Channel,
        journal: Journal,
        setup: Setup,
        memory_limit: int | None,
        late_imports: LateImports,
    ) -> None:
        self._orders, self._journal, self._setup = orders, journal, setup
        self._memory_limit, self._late_imports = memory_limit, late_imports
        self._rng, self._mix = Rng(0, setup.dtypes), DetectorMix(setup)
        self._most_held = 0
        self._start()

    def _start(self) -> None:
        setup, journal = self._setup, self._journal
        journal.counters[PID] = os.getpid()
        self._run: SliceRun | None = None
        self._next_slice: Slice | None = None
        self._has_input = False
        try:
            self._inspector = start_inspector(setup, journal, _OUTPUT)
            self._executor = executor = self._inspector.executor
            self._growth = GrowthWatch(self._inspector, self._mix)
            room = setup.options.memory_bytes // 2
            self._most_held = self._most_held or executor.held_bytes() + room
            if setup.parks:
                name_successor(self._orders.fileno(), self._carry_on)
            journal.clock[0] = time.monotonic()
            self._orders.socket.sendall(STARTED)
        except BaseException:
            traceback.print_exc()
            sys.stderr.flush()
            os._exit(1)

    def _carry_on(self) -> NoReturn:
        """Takes over from a parked thread. If that holds what calls need, it never answers."""
        try:
            self._orders.receive()
            torch.default_generator.manual_seed(0)
            if not self._should_retire():
                self._start()
                self.serve()
        finally:
            os._exit(1)

    def serve(self) -> NoReturn:
        """Serves orders with the built-in engine."""
        last = b""
        while True:
            last = self.next_input(last)
            self.execute()

    def serve_until_fuzzing(self) -> None:
        """Serves every other order, so that an engine starts only where it is needed."""
        try:
            while self._next_slice is None:
                order = self._orders.receive()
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

    def next_input(self, offered: bytes) -> bytes:
        try:
            if self._run is None or self._run.finished:
                if self._run:
                    self._growth.end_slice(self._should_retire())
                    self._answer()
                self.serve_until_fuzzing()
                order, self._next_slice = self._next_slice, None
                assert order
                record_coverage(not (order.steering and order.steering.surveys))
                self._executor.begin_order()
                kind = AimedRun if order.steering else SliceRun
                self._run = kind(order, self._setup, self._mix, self._rng, self._inspector)
                self._growth.begin_slice()
            self._growth.between_calls()
            self._has_input = True
            return self._run.next_input(offered)
        except BaseException:
            self._end_with_own_fault()

    def execute(self) -> bool:
        """Runs a batch. libFuzzer starts with inputs of its own, and needs one to look new."""
        if not self._has_input or self._run is None:
            return self._run is None
        self._has_input = False
        try:
            return self._run.execute()
        except BaseException:
            self._end_with_own_fault()

    def _audit(self, order: Slice) -> None:
        record_coverage(False)  # no block that it used up would be kept
        self._executor.begin_order()
        AuditRun(order, self._setup, self._mix, self._rng, self._inspector).run()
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
