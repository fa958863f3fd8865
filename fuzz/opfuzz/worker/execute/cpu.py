"""Makes a case's call on the CPU, and the further calls that checks ask for."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from msgspec.structs import replace

from opfuzz._native import runtime
from opfuzz._protocol.device_traits import DeviceTraits
from opfuzz.worker.call.arguments import Builder
from opfuzz.worker.call.caller import Attempt, Caller
from opfuzz.worker.call.results import digests
from opfuzz.worker.execute.run import Run
from opfuzz.worker.process.heap_meter import heap_bytes
from opfuzz.worker.process.journal import CHECK, CPU, IDLE, PHASE, REPEATS, SIDE, SUBJECT, Journal
from optriage.case.model import Case
from optriage.evidence.outcome import Detectors
from optriage.finding.runner import HANG_SECONDS

Look: TypeAlias = Callable[[dict[str, Any]], Any] | None  # gets the arguments before the call


def _do_nothing(**arguments: object) -> None:
    pass


class Executor:
    def __init__(self, journal: Journal, traits: DeviceTraits) -> None:
        self.journal, self.traits, self._counters = journal, traits, journal.counters
        self.cpu = self.builder = Builder("cpu")
        self._caller = Caller(journal)
        self._idle_caller = Caller(journal, lambda operator: _do_nothing)
        self.device, self._trouble = "cpu", ""
        self.worn_out = False  # the process should give way to a fresh one
        self.is_sound = True  # false once a fault has left the device in doubt
        self.is_thorough = False  # it makes reruns, for which checks may take their time
        self.is_patient = False  # the rerun is to confirm a finding, and not one of many tries

    def begin(self, run: Run, look: Look) -> None:
        """Journals the case and makes its call. An exception from here is opfuzz's own fault."""
        self.journal.begin(run.packed)
        self._caller.saw_new_blocks = False
        self._call(run, look)

    def _call(self, run: Run, look: Look) -> None:
        detectors = run.detectors
        mode = runtime.mode_bits(detectors)
        run.attempt = attempt = self._caller.call(run.case, self.cpu, mode, look_before=look)
        if detectors.inspect and attempt.error is None:
            run.digests = digests(attempt.result)

    def end(self, run: Run) -> None:
        """Releases the call's tensors, which is when damage to the heap can surface."""
        attempt, counters = run.attempt, self._counters
        if self._caller.saw_new_blocks:  # a block is new only once, whichever call has met it
            attempt.events |= runtime.SAW_NEW_BLOCKS
        if counters[SIDE] == CHECK:
            counters[SIDE] = SUBJECT
        attempt.result, attempt.arguments, run.on_cpu = None, {}, None
        if run.audited:
            run.audited.answers.clear()  # they point back at it
            run.audited = None
        counters[PHASE] = IDLE
        if attempt.events & runtime.SAW_FULL_POOL:
            self.worn_out = True

    def variant(
        self,
        case: Case,
        detectors: Detectors,
        finish: Callable[[Any], Any] | None = None,
        journalled: Case | None = None,
        seed: int = 0,
    ) -> Attempt:
        """Makes another call on the CPU, as a case of its own, so that its crash is a finding.

        `finish` changes each dense argument. `journalled` is then the nearest plain case to that.
        """
        builder = Builder("cpu", finish) if finish else self.cpu
        side, mode = SUBJECT if self.traits.is_cpu else CPU, runtime.mode_bits(detectors)
        plain = detectors.for_variant()
        with self.journal.running_variant(journalled or case, plain) as fits:
            attempt = self._caller.call(case, builder, mode, side if fits else CHECK, seed=seed)
        self.worn_out |= bool(attempt.events & runtime.SAW_FULL_POOL)
        return attempt

    @contextlib.contextmanager
    def aside(self, detectors: Detectors) -> Iterator[None]:
        """Runs a rule of an audit, which makes its calls through `invoke_aside`."""
        self._trouble = ""
        mode = runtime.tensor_guard_bits(detectors) if self.traits.guards_host else None
        events: list[int] = []
        try:
            with self._caller.aside(mode) as events:
                yield
        finally:
            self.worn_out |= bool(sum(events) & runtime.SAW_FULL_POOL)

    def invoke_aside(self, function: Callable[[], Any], seed: int) -> Any:
        return self._caller.invoke(function, seed)

    def trouble_aside(self) -> str:
        """Says why nothing that the last rule has computed can be trusted, if that is so."""
        return self._trouble

    def repeat(self, run: Run, only_build: bool = False) -> bool:
        """Makes the call under test again and keeps nothing of it. False if that failed."""
        self.journal.begin(run.packed)
        self._counters[REPEATS] += 1
        if only_build:
            attempt = self._repeated(run, replace(run.case, via=None), self._idle_caller)
        else:
            attempt = self._repeated(run, run.case, self._caller)
        self.worn_out |= bool(attempt.events & runtime.SAW_FULL_POOL)
        return not (attempt.unbuilt or attempt.starved or run.variant_faults)

    def _repeated(self, run: Run, case: Case, caller: Caller) -> Attempt:
        return caller.call(case, self.cpu, runtime.mode_bits(run.detectors))

    def held_bytes(self) -> int:
        return heap_bytes()

    def begin_order(self, rerun_seconds: float | None = None) -> None:
        """Starts on a slice or a rerun, for which the parent has emptied the output file."""
        self.is_thorough = rerun_seconds is not None
        self.is_patient = (rerun_seconds or 0) >= HANG_SECONDS

    def check_device(self) -> None:
        """Raises if the device no longer works."""
