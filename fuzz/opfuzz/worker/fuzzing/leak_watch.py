"""Has the leak check look at the latest calls of a process that has grown."""

import time

from msgspec.structs import replace

from opfuzz._protocol.messages import Incident
from opfuzz.worker.execute.inspector import Inspector
from opfuzz.worker.execute.run import Run
from opfuzz.worker.fuzzing.detector_mix import DetectorMix
from opfuzz.worker.process.journal import CALLS, DETECTORS, HISTORY
from optriage.case.codec import unpack_case

_QUICK_SECONDS = 0.1
# An operator's first calls in a process fill caches, and later ones add a little.
_SETTLING_CALLS, _NOTABLE_BYTES = 40, 32 << 10
_RECENT_CASES = 16


class GrowthWatch:
    """Looks at a fuzzing process after each slice, since a crash may end it at any time."""

    def __init__(self, inspector: Inspector, mix: DetectorMix) -> None:
        self._inspector, self._mix = inspector, mix
        self._executor, self._journal = inspector.executor, inspector.executor.journal
        self._held = self._first_call = self._settled_at = 0

    def begin_slice(self) -> None:
        self._held, self._first_call = self._executor.held_bytes(), self._journal.counters[CALLS]
        self._settled_at = self._first_call + _SETTLING_CALLS

    def between_calls(self) -> None:
        if 0 < self._settled_at <= self._journal.counters[CALLS]:
            self._held, self._settled_at = self._executor.held_bytes(), 0

    def end_slice(self, retiring: bool) -> None:
        has_grown = retiring or self._executor.held_bytes() - self._held > _NOTABLE_BYTES
        if has_grown and self._inspector.has("leak"):
            calls = self._journal.counters[CALLS] - self._first_call
            most = HISTORY if retiring else _RECENT_CASES
            self._check(self._journal.recent_cases(min(calls, most)))

    def _check(self, recent: list[bytes]) -> None:
        self._journal.counters[DETECTORS] = choice = self._mix.usual
        detectors = replace(self._mix.choices[choice], repeated=True, check="leak")
        deadline = time.monotonic() + _QUICK_SECONDS
        for packed in dict.fromkeys(reversed(recent)):
            if time.monotonic() > deadline or not self._executor.is_sound:
                return
            run = self._inspector.run(Run(unpack_case(packed), packed, detectors))
            if (outcome := self._inspector.outcome(run)).growth:
                self._journal.note(Incident([packed], detectors, outcome))
                return
