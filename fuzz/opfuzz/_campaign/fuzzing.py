"""Hands jobs their slices, and learns from what comes back. Safe to use from every job's thread."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from opfuzz._campaign.aimed_schedule import AimedSchedule
from opfuzz._campaign.budget import Budget
from opfuzz._campaign.checkpoint import Checkpoint
from opfuzz._campaign.pacing import Novelty, Pacing, RepeatablePacing
from opfuzz._campaign.schedule import Schedule
from opfuzz._campaign.settings import Settings
from opfuzz._campaign.tally import Tally
from opfuzz._campaign.triage_queue import TriageQueue
from opfuzz._jobs.job import Job, SliceResult
from opfuzz._protocol.messages import Slice
from optriage.base.errors import CannotFuzz
from optriage.base.log import log
from optriage.case.codec import pack
from optriage.finding.model import CRASH_KINDS, MILD_KINDS, Finding

_MOST_EMPTY_SLICES, _MOST_FAILED_STARTS = 50, 5
_IDLE_SECONDS = 0.02


class Fuzzing:
    def __init__(
        self,
        schedule: Schedule,
        settings: Settings,
        queue: TriageQueue,
        checkpoint: Checkpoint,
        tally: Tally,
    ) -> None:
        self._schedule, self._queue, self._checkpoint, self._tally = (
            schedule,
            queue,
            checkpoint,
            tally,
        )
        self.budget = Budget(settings.seconds, settings.calls)
        self.pacing = RepeatablePacing() if settings.repeatable else Pacing()
        self._lock = threading.Lock()
        self._empty_slices = 0

    def replay_corpus(self, job: Job) -> None:
        for order in self._schedule.replays():
            self.budget.promised += order.calls
            self._run(job, [order])
        self._tally.count_as_replayed()

    def survey(self, job: Job, after: Callable[[], None]) -> None:
        """Takes a turn at an aimed campaign's survey. Whoever ends it calls `after`."""
        schedule, budget, orders = self._schedule, self.budget, list[Slice]()
        assert isinstance(schedule, AimedSchedule)
        with self._lock:
            while len(orders) < job.slices_per_turn(len(schedule.states)) and budget.lasts():
                if not (order := schedule.survey_slice(budget.seconds_left)):
                    break
                orders.append(order)
                budget.promised += order.calls
            if schedule.is_surveying and not budget.promised:
                after()
                schedule.end_survey()
                return
        if orders:
            self._run(job, orders)
        else:
            time.sleep(_IDLE_SECONDS)  # another job's slice may yet bring more

    def take_turn(self, job: Job, jobs: int) -> bool:
        """Has the job fuzz its next slices. False if the budget has none for it."""
        if first := self._next_slice():
            most = job.slices_per_turn(len(self._schedule.picked) // jobs)
            self._run(job, [first], islice(iter(self._next_slice, None), most - 1))
        return first is not None

    def _next_slice(self) -> Slice | None:
        with self._lock:
            budget = self.budget
            if not budget.lasts() or budget.unpromised_calls <= 0:
                return None
            order = self._schedule.next_slice(budget.seconds_left, budget.unpromised_calls)
            budget.promised += order.calls
            return order

    def _run(self, job: Job, orders: list[Slice], further: Iterable[Slice] = ()) -> None:
        """Runs the orders. Each `further` one is picked only when the job asks for it."""

        def handed_out() -> Iterator[Slice]:
            yield from tuple(orders)
            for order in further:
                orders.append(order)
                yield order

        started, done = time.monotonic(), list[SliceResult]()
        try:
            for result in job.fuzz(handed_out(), self.budget.seconds_left):
                self._learn(orders[len(done)], result)
                done.append(result)
        finally:
            with self._lock:
                self._tally.add_slices(done, time.monotonic() - started if done else 0)
                if not self._schedule.is_surveying:  # or few calls would buy nothing else
                    self.budget.spent += sum(result.reply.calls for result in done)
                self.budget.promised -= sum(order.calls for order in orders)
                for order in orders[len(done) :]:
                    self._schedule.take_back(order)
        if self._empty_slices > (_MOST_EMPTY_SLICES if self._tally.calls else _MOST_FAILED_STARTS):
            raise CannotFuzz(f"workers make no calls: {self._tally.last_own_fault}")

    def _learn(self, order: Slice, result: SliceResult) -> None:
        with self._lock:
            result = self._schedule.sift(order, result)
        news, reply, name = [*map(self._record, result.findings)], result.reply, order.operator.name
        counts = reply.calls, reply.accepted, len(result.findings), result.seconds
        log.debug("Fuzzed %s: %d calls, %d returned, %d faults, %.2f s", name, *counts)
        new_buckets, new_cases = sum(n.bucket for n in news), sum(n.case for n in news)
        with self._lock:
            for packed in result.to_try:
                self._schedule.add_untried(name, packed)
            if order.climb and result.fatal_moves is not None:
                self._schedule.climbs.add_death(name, result.findings)
            cost = self.pacing.cost(order, result)
            self._schedule.learn(order, reply, cost, new_buckets, new_cases, result.fatal_moves)
            self._checkpoint.note(self._schedule.states[name], reply)
            self._empty_slices = 0 if reply.calls else self._empty_slices + 1

    def _record(self, finding: Finding) -> Novelty:
        """Records a finding, and returns what the schedule should hear of it."""
        novelty = self.pacing.novelty(finding, self._queue.add(finding))
        if novelty.case and finding.kind in CRASH_KINDS:
            with self._lock:
                self._schedule.add_failing(finding.case.operator, pack(finding.case))
        # Time would otherwise go to whichever operators have the most messages, or to the CPU.
        is_minor = finding.kind in MILD_KINDS or self._queue.is_aside(finding.device)
        return Novelty() if is_minor else novelty
