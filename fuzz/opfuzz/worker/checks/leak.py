"""Repeats a call, and measures the memory that stays allocated."""

import gc
import time
from collections.abc import Callable, Sequence
from functools import partial

from opfuzz.worker.execute.observer import Observer
from opfuzz.worker.execute.run import Run
from optriage.case.codec import pack
from optriage.case.schema import is_torchs
from optriage.case.tree import as_contiguous
from optriage.checks.leak import LEAST_LEAK_BYTES, MOST_GROWTH_BYTES, ROUNDS
from optriage.evidence.outcome import Growth, Sign, Unjudged

# While fuzzing, these make a suspect. Triage then runs all the rounds.
_GLANCES, _QUICK_ROUNDS = (1, 1, 2), ROUNDS[:4]
_QUICK_SECONDS, _THOROUGH_SECONDS = 1.0, 10.0


class Leak(Observer):
    looks_at = "repeated"

    def suits_process(self) -> bool:
        return not self.traits.sanitized  # which hides the heap's size

    def applies(self, run: Run) -> bool:
        return not run.attempt.starved

    def observe(self, run: Run) -> Sign | None:
        repeat = partial(self.executor.repeat, run)
        if not self.executor.is_thorough:
            deadline = time.monotonic() + _QUICK_SECONDS
            grows = self._steady_growth(repeat, _GLANCES, deadline, collects=False)
            leaked = grows and self._steady_growth(repeat, _QUICK_ROUNDS, deadline)
        else:
            deadline = time.monotonic() + _THOROUGH_SECONDS
            leaked = self._steady_growth(repeat, ROUNDS, deadline)
            # What making the arguments leaks is not this operator's doing.
            build = partial(repeat, only_build=True)
            if (
                leaked
                and (self._steady_growth(build, ROUNDS[:5], deadline + 1) or 0) >= leaked // 2
            ):
                leaked = 0
        if leaked is None:
            return Unjudged("the call is too slow to repeat often enough, or failed on a repeat")
        return Growth(leaked, of_views=self._is_of_views(run)) if leaked else None

    def _is_of_views(self, run: Run) -> bool:
        case = as_contiguous(run.case)
        if (
            self.traits.is_cpu
            or not (run.returned and is_torchs(case.operator))
            or case == run.case
        ):
            return False
        repeat = partial(self.executor.repeat, Run(case, pack(case), run.detectors))
        seconds = _THOROUGH_SECONDS if self.executor.is_thorough else _QUICK_SECONDS
        return self._steady_growth(repeat, _QUICK_ROUNDS, time.monotonic() + seconds) == 0

    def _steady_growth(
        self,
        step: Callable[[], bool],
        rounds: Sequence[int],
        deadline: float,
        collects: bool = True,
    ) -> int | None:
        """Returns the bytes for each step, 0 unless every round grows about as fast, or None."""

        def held() -> int:
            if collects:
                gc.collect()
            return self.executor.held_bytes()

        first = before = held()
        rates: list[int] = []
        for repeats in rounds:
            for _ in range(repeats):
                if not step() or time.monotonic() > deadline:
                    return None
            now = held()
            rate = (now - before) // repeats
            if rate < max(LEAST_LEAK_BYTES, min(rates, default=0) // 2):
                return 0
            rates.append(rate)
            if now - first > MOST_GROWTH_BYTES and len(rates) > 1:
                break
            before = now
        return rates[-1]
