"""How a campaign is doing."""

import time
from collections import deque
from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from opfuzz._campaign.triage_queue import NewBucket
from opfuzz._jobs.job import SliceResult
from opfuzz._protocol.messages import Uncompared

_RECENT_SECONDS = 15


class Status(NamedTuple):
    phase: Literal["fuzzing", "triage"]
    seconds: float  # in this phase
    jobs: int
    calls: int
    accepted: int
    voided: int
    uncompared: int
    large_calls: int
    calls_per_second: float  # for each worker, over all its fuzzing
    recent_rate: float  # of all jobs together
    overloads_called: int
    overloads_accepted: int
    overloads: int
    blocks: int | None
    restarts: int
    time_spent: dict[str, float]
    new_buckets: Sequence[NewBucket]
    seconds_since_bucket: float | None
    triage_done: int
    triage_left: int
    unchecked: Sequence[str]  # why steps of triage could not be taken
    own_faults: int


class Listener(Protocol):
    def note(self, text: str) -> None:
        """From any thread."""

    def update(self, status: Status) -> None: ...


class Tally:
    """A campaign's totals."""

    def __init__(self) -> None:
        self.calls = self.accepted = self.voided = self.restarts = self.own_faults = 0
        self.uncompared = self.large_calls = 0
        self.worker_seconds = 0.0  # that went on slices
        activities = "calls", "restarts", "timeouts", "supervisor", "triage", "pruning"
        self.time_spent: dict[str, float] = dict.fromkeys(activities, 0.0)
        self._samples: deque[tuple[float, int]] = deque()

    def add_slices(self, results: Sequence[SliceResult], seconds: float) -> None:
        spent = self.time_spent
        for result in results:
            report = result.report
            self.calls += report.calls
            self.accepted += report.accepted
            self.voided += len(report.voided)
            self.uncompared += sum(isinstance(note, Uncompared) for note in report.notes)
            self.large_calls += report.large_calls
            self.restarts += result.fatal_moves is not None
            spent["calls"] += report.call_seconds
            spent["timeouts"] += report.timeout_seconds
            spent["restarts"] += max(
                0, report.seconds - report.call_seconds - report.timeout_seconds
            )
        spent["supervisor"] += max(0, seconds - sum(h.report.seconds for h in results))
        self.worker_seconds += seconds

    @property
    def judged_calls(self) -> int:
        """Those that count in a rate."""
        return self.calls - self.voided

    def recent_rate(self) -> float:
        now, samples = time.monotonic(), self._samples
        samples.append((now, self.judged_calls))
        while len(samples) > 2 and now - samples[0][0] > _RECENT_SECONDS:
            samples.popleft()
        then, calls = samples[0]
        return (self.judged_calls - calls) / (now - then) if now > then else 0.0
