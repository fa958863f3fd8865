"""Adds up what a campaign's slices have done."""

import contextlib
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence

from opfuzz._jobs.job import SliceResult
from opfuzz._protocol.messages import Reply, Uncompared
from optriage.checks import CHECKS
from optriage.finding.visibility import AGAINST
from optriage.store.records import CheckCalls

_RECENT_SECONDS = 15


class CheckTally:
    """Counts, for each check, the calls that it has judged and those that it could not."""

    def __init__(self) -> None:
        self.ran: Counter[str] = Counter()
        self._unjudged: Counter[str] = Counter()
        self._calls = 0

    def add(self, reply: Reply) -> None:
        self._calls += reply.calls
        self.ran.update(reply.checks_ran)
        self._unjudged.update(reply.checks_unjudged)

    def by_check(self) -> dict[str, CheckCalls]:
        names = [*CHECKS, *[AGAINST] * (AGAINST in self.ran)]
        pairs = {name: (self.ran[name], self._unjudged[name]) for name in names}
        return {
            name: CheckCalls(ran, max(0, self._calls - ran - unjudged), unjudged)
            for name, (ran, unjudged) in pairs.items()
        }


class Tally:
    """A campaign's totals."""

    def __init__(self) -> None:
        self.calls = self.accepted = self.voided = self.restarts = self.own_faults = 0
        self.uncompared = self.large_calls = self.replayed = self.distinct = 0
        self.last_own_fault, self.checks = "no reason is known", CheckTally()
        self._lock = threading.Lock()
        self.worker_seconds = 0.0  # that went on slices
        activities = "calls", "restarts", "timeouts", "supervisor", "triage", "pruning"
        self.time_spent: dict[str, float] = dict.fromkeys(activities, 0.0)
        self._samples: deque[tuple[float, int]] = deque()

    def add_slices(self, results: Sequence[SliceResult], seconds: float) -> None:
        spent = self.time_spent
        for result in results:
            reply = result.reply
            self.checks.add(reply)
            self.calls += reply.calls
            self.accepted += reply.accepted
            self.distinct += reply.distinct
            self.voided += len(reply.voided)
            self.uncompared += sum(isinstance(note, Uncompared) for note in reply.notes)
            self.large_calls += reply.large_calls
            self.restarts += result.fatal_moves is not None and not reply.carried_on
            spent["calls"] += reply.call_seconds
            spent["timeouts"] += reply.timeout_seconds
            spent["restarts"] += max(0, reply.seconds - reply.call_seconds - reply.timeout_seconds)
        spent["supervisor"] += max(0, seconds - sum(h.reply.seconds for h in results))
        self.worker_seconds += seconds

    def count_as_replayed(self) -> None:
        """Sets the calls so far apart, as a smoke's corpus."""
        self.replayed = self.calls
        self.calls = self.accepted = self.voided = self.distinct = 0

    @contextlib.contextmanager
    def spending_on(self, activity: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        with self._lock:
            self.time_spent[activity] += time.monotonic() - started

    @property
    def calls_per_second(self) -> float:
        """The rate of one worker, over all its fuzzing."""
        return self.judged_calls / self.worker_seconds if self.worker_seconds else 0

    @property
    def judged_calls(self) -> int:
        """The calls that count in a rate."""
        return self.calls - self.voided

    def sample(self) -> None:
        """Notes the count of calls, for `recent_rate`."""
        now, samples = time.monotonic(), self._samples
        samples.append((now, self.judged_calls))
        while len(samples) > 2 and now - samples[0][0] > _RECENT_SECONDS:
            samples.popleft()

    def recent_rate(self) -> float:
        """Returns the calls a second of all jobs together."""
        self.sample()
        (then, earlier), (now, calls) = self._samples[0], self._samples[-1]
        return (calls - earlier) / (now - then) if now > then else 0.0
