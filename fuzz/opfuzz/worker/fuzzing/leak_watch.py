"""Finds the call behind a process's growth: one that keeps more memory on every repeat."""

import gc
import time
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from opfuzz._native import runtime
from opfuzz._protocol.messages import Incident
from opfuzz.worker.execute.cpu import Executor
from opfuzz.worker.fuzzing.detector_mix import DetectorMix
from opfuzz.worker.process.journal import CALLS, DETECTORS, HISTORY, Journal
from optriage.case.codec import unpack_case
from optriage.case.model import Case
from optriage.script.leak_assertion import LEAST_LEAK_BYTES, MOST_GROWTH_BYTES, ROUNDS

# While fuzzing, these make a suspect. Triage then runs all the rounds.
_GLANCES, _QUICK_ROUNDS = (1, 1, 2), ROUNDS[:4]
_QUICK_SECONDS, _THOROUGH_SECONDS = 0.1, 10.0
# An operator's first calls in a process fill caches, and later ones add a little.
_SETTLING_CALLS, _NOTABLE_BYTES = 40, 32 << 10
_RECENT_CASES = 16


def _steady_growth(
    executor: Executor,
    step: Callable[[], None],
    rounds: Sequence[int],
    deadline: float,
    collects: bool = True,
) -> int:
    """Bytes for each step, or 0 unless every round grows about as fast as any before it."""

    def held() -> int:
        if collects:
            gc.collect()
        return executor.held_bytes()

    if collects:  # what the last case left behind is replaced by this one's
        step()
    first = before = held()
    rates: list[int] = []
    for repeats in rounds:
        for _ in range(repeats):
            step()
            if executor.suspicious or time.monotonic() > deadline:
                return 0
        now = held()
        rate = (now - before) // repeats
        if rate < max(LEAST_LEAK_BYTES, min(rates, default=0) // 2):
            return 0
        rates.append(rate)
        if now - first > MOST_GROWTH_BYTES and len(rates) > 1:
            break
        before = now
    return rates[-1]


def look_for_leak(executor: Executor, case: Case, packed: bytes, mode: int) -> None:
    """The full test. Afterwards the executor's outcome says what was `leaked`."""
    deadline = time.monotonic() + _THOROUGH_SECONDS
    build = partial(executor.repeat, case, packed, mode, only_build=True)
    leaked = _steady_growth(
        executor, partial(executor.repeat, case, packed, mode), ROUNDS, deadline
    )
    # What making the arguments leaks is not this operator's doing.
    if leaked and _steady_growth(executor, build, ROUNDS[:5], deadline + 1) < leaked // 2:
        executor.note_leak(leaked)


class GrowthWatch:
    """Looks at a fuzzing process after each slice, since a crash may end it at any time."""

    def __init__(self, executor: Executor, journal: Journal, mix: DetectorMix) -> None:
        self._executor, self._journal, self._mix = executor, journal, mix
        self._held = self._first_call = self._settled_at = 0

    def begin_slice(self) -> None:
        self._held, self._first_call = self._executor.held_bytes(), self._journal.counters[CALLS]
        self._settled_at = self._first_call + _SETTLING_CALLS

    def between_calls(self) -> None:
        if 0 < self._settled_at <= self._journal.counters[CALLS]:
            self._held, self._settled_at = self._executor.held_bytes(), 0

    def end_slice(self, retiring: bool) -> None:
        if retiring or self._executor.held_bytes() - self._held > _NOTABLE_BYTES:
            calls = self._journal.counters[CALLS] - self._first_call
            most = HISTORY if retiring else _RECENT_CASES
            self._check(self._journal.recent_cases(min(calls, most)))

    def _check(self, recent: list[bytes]) -> None:
        executor, choice = self._executor, self._mix.usual
        self._journal.counters[DETECTORS] = choice
        detectors = self._mix.choices[choice]
        mode, started = runtime.mode_bits(detectors), time.monotonic()
        for packed in dict.fromkeys(reversed(recent)):
            if time.monotonic() - started > _QUICK_SECONDS or not executor.can_repeat:
                return
            step = partial(executor.repeat, unpack_case(packed), packed, mode)
            deadline = time.monotonic() + _THOROUGH_SECONDS / 10
            if _steady_growth(executor, step, _GLANCES, deadline, collects=False) and (
                leaked := _steady_growth(executor, step, _QUICK_ROUNDS, deadline)
            ):
                executor.note_leak(leaked)
                repeated = replace(detectors, repeated=True)
                self._journal.note(Incident([packed], repeated, executor.outcome()))
                return
