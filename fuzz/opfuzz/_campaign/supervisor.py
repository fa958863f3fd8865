"""Runs a campaign: a thread for each job, all drawing on one schedule and one triage queue."""

import contextlib
import math
import signal
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from opfuzz._campaign.checkpoint import Checkpoint
from opfuzz._campaign.pacing import Novelty, Pacing, RepeatablePacing
from opfuzz._campaign.pool import JobPool
from opfuzz._campaign.pruning import is_overgrown, prune
from opfuzz._campaign.schedule import OperatorState, Schedule
from opfuzz._campaign.settings import Settings
from opfuzz._campaign.status import Listener, Status, Tally
from opfuzz._campaign.throttle import Throttle
from opfuzz._campaign.triage_queue import TriageQueue
from opfuzz._catalog.scope import Scope
from opfuzz._jobs.job import Aborted, Job, JobLost, SliceResult
from opfuzz._launch.worker_process import stop_signals
from opfuzz._protocol.messages import OwnFault, Slice
from optriage.base.errors import CannotFuzz
from optriage.base.log import log
from optriage.case.codec import pack
from optriage.finding.model import CRASH_KINDS, MILD_KINDS, Finding
from optriage.store.writer import Writer

_MOST_EMPTY_SLICES, _MOST_FAILED_STARTS = 50, 5
_FEW_SLICES = 6
_TICK_SECONDS, _IDLE_SECONDS = 0.25, 0.02
_SAVE_SECONDS = 2.0
_LAST_SLICES_SECONDS = 5  # for those that are under way when all time is up
_PRUNING_CHECK_SECONDS = 300
# For a database that another program has locked: until a word of it, and until giving up.
_QUIET_LOCK_SECONDS, _MOST_LOCK_SECONDS = 3, 3600


class Campaign:
    def __init__(
        self,
        store: Writer,
        scope: Scope,
        settings: Settings,
        pool: JobPool,
        listener: Listener,
        triage_queue: TriageQueue | None = None,
    ) -> None:
        """A `backlog` may keep the findings elsewhere than in `store`."""
        self._store, self._scope, self._settings = store, scope, settings
        self._pool, self._listener, catalog = pool, listener, scope.catalog
        others, favoured = catalog.operators.values(), catalog.favoured_names
        self._schedule = Schedule(
            scope.operators, others, settings.seed, favoured, settings.repeatable
        )
        self._schedule.quotes_errors = settings.replays_corpus
        self._pacing = RepeatablePacing() if settings.repeatable else Pacing()
        self._triage_queue = triage_queue or TriageQueue(store, catalog, self._record_own_fault)
        self._lock = threading.Lock()
        self._checkpoint = Checkpoint(store, catalog, settings, self._schedule, self._lock, pool)
        self._tally, self._counting = Tally(), Throttle()
        self._blocks: int | None = None
        self._threads: dict[Job, threading.Thread] = {}
        self._stopping = False  # no Event: a signal handler could deadlock on its lock
        self._failure: BaseException | None = None
        self._loss: JobLost | None = None
        self._started = self._fuzzing_ended = math.inf
        self._calls_promised = self._empty_slices = 0
        self._next_pruning_check, self._lock_noted = -math.inf, False
        self._last_own_fault = ""
        self.interrupted = False
        self.replayed_calls = 0

    @property
    def operators(self) -> Mapping[str, OperatorState]:
        return self._schedule.states

    def run(self, before_fuzzing: Callable[[Job], None]) -> Status:
        pool, listener = self._pool, self._listener
        usual_wait, self._store.while_locked = self._store.while_locked, self._while_locked
        try:
            jobs = pool.start(self._scope.catalog, self._settings, self._record_own_fault)
            self._triage_queue.resume(self._schedule.states, pool.has_runtime, jobs[0].capabilities)
            for note in pool.missing:
                listener.note(f"Running without {note}")
            if resumed := self._checkpoint.resume(self._scope.seeds):
                listener.note(resumed)
            before_fuzzing(jobs[0])
            if self._settings.replays_corpus:
                self._replay(jobs[0])
            self._checkpoint.begin()
            with self._interruptible():
                return self._supervise(jobs)
        except sqlite3.Error as error:
            raise CannotFuzz(
                f"cannot write to {self._store.file}: {error}. It keeps every bucket that was "
                "shown, and the next run carries on from there"
            ) from None
        finally:
            self._store.while_locked = usual_wait

    @contextlib.contextmanager
    def _interruptible(self) -> Iterator[None]:
        def interrupt(*_: object) -> None:
            self.interrupted = True
            self._stop()

        earlier = {number: signal.signal(number, interrupt) for number in stop_signals()}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    def _while_locked(self, seconds: float) -> None:
        if seconds < _QUIET_LOCK_SECONDS:
            self._lock_noted = False
        elif self._stopping or seconds > _MOST_LOCK_SECONDS:
            raise sqlite3.OperationalError("another program keeps it locked")
        elif not self._lock_noted:
            self._lock_noted = True
            self._listener.note(f"Waiting: another program has locked {self._store.file}")

    def _replay(self, job: Job) -> None:
        for order in self._schedule.replays():
            self._calls_promised += order.calls
            self._run_slices(job, [order])
        tally = self._tally
        self.replayed_calls, tally.calls, tally.accepted, tally.voided = tally.calls, 0, 0, 0

    def _supervise(self, jobs: list[Job]) -> Status:
        self._started = time.monotonic()
        try:
            self._watch(jobs)
        except BaseException as error:
            self._failure = self._failure or error
        self._stop()
        for thread in self._threads.values():
            thread.join()
        ending = "failed" if self._failure else "interrupted" if self.interrupted else "finished"
        try:
            self._checkpoint.save(self._tally, self._fuzzing_seconds(), ending)
        finally:
            if self._failure:
                raise self._failure
        self._count_blocks()
        return self._status()

    def _watch(self, jobs: list[Job]) -> None:
        last_save = last_manned = time.monotonic()
        while not self._stopping:
            for job in jobs:
                self._threads[job] = threading.Thread(target=self._work, args=[job])
                self._threads[job].start()
            self._threads = {job: t for job, t in self._threads.items() if t.is_alive()}
            if self._threads:
                next(iter(self._threads.values())).join(_TICK_SECONDS)
                last_manned = time.monotonic()
            elif self._loss and not self._is_done():
                unmanned = time.monotonic() - last_manned
                self._pool.wait_for_jobs(self._loss, unmanned, self._seconds_left())
                time.sleep(_TICK_SECONDS)
            else:
                return
            self._has_budget()  # every job may be deep in a triage task
            if self._counting.is_due:
                self._count_blocks()
            status = self._status()
            self._listener.update(status)
            if time.monotonic() - last_save > _SAVE_SECONDS:
                self._checkpoint.save(self._tally, self._fuzzing_seconds())
                last_save = time.monotonic()
            grace = _LAST_SLICES_SECONDS if self._calls_promised else 0
            if status.phase == "triage" and status.seconds > self._settings.triage_seconds + grace:
                return
            jobs = self._pool.newcomers()

    def _stop(self) -> None:
        self._stopping = True
        for job in list(self._threads):
            job.abort()

    def _work(self, job: Job) -> None:
        try:
            while not self._stopping:
                if not self._take_a_turn(job):
                    if self._is_done():
                        return
                    time.sleep(_IDLE_SECONDS)  # another job's task may yet bring more
        except Aborted:
            pass
        except JobLost as loss:
            self._loss = loss
            job.close()
            self._listener.note(f"Lost {job.name}: {loss}")
        except BaseException as error:
            self._failure = self._failure or error
            self._stop()

    def _take_a_turn(self, job: Job) -> bool:
        tally, fuzzing = self._tally, self._has_budget()
        owed = tally.time_spent["triage"] < self._pacing.triage_share * tally.worker_seconds
        if fuzzing and owed and self._triage_one(job):
            return True
        # A smoke's budget is for fuzzing alone.
        if fuzzing != self._settings.replays_corpus and self._prune_if_due(job):
            return True
        if orders := self._next_slices(job):
            self._run_slices(job, orders)
            return True
        return self._triage_one(job)

    def _is_done(self) -> bool:
        return not (self._has_budget() or self._calls_promised or self._triage_queue.remaining)

    def _seconds_left(self) -> float:
        limit = self._settings.seconds
        return math.inf if limit is None else self._started + limit - time.monotonic()

    def _calls_left(self) -> int:
        limit = self._settings.calls
        return 1 << 30 if limit is None else limit - self._tally.calls

    def _has_budget(self) -> bool:
        if self._seconds_left() <= 0 or self._calls_left() <= 0:
            self._fuzzing_ended = min(self._fuzzing_ended, time.monotonic())
        return self._fuzzing_ended == math.inf

    def _fuzzing_seconds(self) -> float:
        return min(time.monotonic(), self._fuzzing_ended) - self._started

    @contextlib.contextmanager
    def _spending_on(self, activity: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        with self._lock:
            self._tally.time_spent[activity] += time.monotonic() - started

    def _triage_one(self, job: Job) -> bool:
        if task := self._triage_queue.take():
            with self._spending_on("triage"):
                task(job)
        return task is not None

    def _prune_if_due(self, job: Job) -> bool:
        catalog, names = self._scope.catalog, self._schedule.states
        with self._lock:
            if time.monotonic() < self._next_pruning_check or job.setup.coverage is None:
                return False
            self._next_pruning_check = math.inf
        try:
            if overgrown := is_overgrown(self._store, catalog, names):
                with self._spending_on("pruning"):
                    stayed, dropped = prune(self._store, catalog, names, job)
                self._listener.note(f"Pruned the corpus: {dropped:,} cases go, {stayed:,} stay")
        finally:
            self._next_pruning_check = time.monotonic() + _PRUNING_CHECK_SECONDS
        return overgrown

    def _next_slices(self, job: Job) -> list[Slice]:
        orders: list[Slice] = []
        # Slices of one operator that go out together learn nothing from each other.
        fair_share = max(_FEW_SLICES, len(self._schedule.states) // max(len(self._threads), 1))
        with self._lock:
            while len(orders) < min(job.slices_at_once, fair_share) and self._has_budget():
                if (calls_left := self._calls_left() - self._calls_promised) <= 0:
                    break
                orders.append(self._schedule.next_slice(self._seconds_left(), calls_left))
                self._calls_promised += orders[-1].calls
        return orders

    def _run_slices(self, job: Job, orders: Sequence[Slice]) -> None:
        started, done = time.monotonic(), 0
        try:
            results = job.fuzz(orders, self._seconds_left())
            for order, result in zip(orders, results, strict=False):
                self._learn(order, result)
                done += 1
            with self._lock:
                self._tally.add_slices(results, time.monotonic() - started)
        finally:
            with self._lock:
                self._calls_promised -= sum(order.calls for order in orders)
                for order in orders[done:]:
                    self._schedule.take_back(order)
        if self._empty_slices > (_MOST_EMPTY_SLICES if self._tally.calls else _MOST_FAILED_STARTS):
            raise CannotFuzz(
                f"workers make no calls: {self._last_own_fault or 'no reason is known'}"
            )

    def _learn(self, order: Slice, result: SliceResult) -> None:
        news, report = [*map(self._record, result.findings)], result.report
        counts = report.calls, report.accepted, len(result.findings), result.seconds
        log.debug(
            "Fuzzed %s: %d calls, %d returned, %d faults, %.2f s", order.operator.name, *counts
        )
        new_buckets, new_cases = sum(n.bucket for n in news), sum(n.case for n in news)
        with self._lock:
            for packed in result.to_try:
                self._schedule.add_untried(order.operator.name, packed)
            cost = self._pacing.cost(result)
            self._schedule.learn(order, report, cost, new_buckets, new_cases, result.fatal_moves)
            self._checkpoint.note(order.operator.name, report)
            self._empty_slices = 0 if report.calls else self._empty_slices + 1

    def _record(self, finding: Finding) -> Novelty:
        """Returns what the schedule should hear of."""
        novelty = self._pacing.novelty(finding, self._triage_queue.add(finding))
        if novelty.case and finding.kind in CRASH_KINDS:
            with self._lock:
                self._schedule.add_failing(finding.case.operator, pack(finding.case))
        # Time would otherwise go to whichever operators have the most messages, or to the CPU.
        return (
            Novelty()
            if finding.kind in MILD_KINDS or self._triage_queue.is_aside(finding.device)
            else novelty
        )

    def _record_own_fault(self, error: OwnFault) -> None:
        self._tally.own_faults += 1
        self._last_own_fault = error.summary
        self._store.record_own_fault(error.summary, error.detail)

    def _count_blocks(self) -> None:
        with self._counting.turn():
            seen = self._pool.seen
            self._blocks = None if seen is None else seen[:].count(1)

    def _status(self) -> Status:
        states, triage_queue, tally = (
            self._schedule.states.values(),
            self._triage_queue,
            self._tally,
        )
        fuzzing, now = self._fuzzing_ended == math.inf, time.monotonic()
        return Status(
            phase="fuzzing" if fuzzing else "triage",
            seconds=now - (self._started if fuzzing else self._fuzzing_ended),
            jobs=len(self._threads),
            calls=tally.calls,
            accepted=tally.accepted,
            voided=tally.voided,
            uncompared=tally.uncompared,
            large_calls=tally.large_calls,
            calls_per_second=tally.judged_calls / tally.worker_seconds
            if tally.worker_seconds
            else 0,
            recent_rate=tally.recent_rate(),
            overloads_called=sum(state.all_calls > 0 for state in states),
            overloads_accepted=sum(state.all_accepted_calls > 0 for state in states),
            overloads=len(states),
            blocks=self._blocks,
            restarts=tally.restarts,
            time_spent=dict(tally.time_spent),
            new_buckets=tuple(triage_queue.new_buckets),
            seconds_since_bucket=triage_queue.last_bucket_time
            and now - triage_queue.last_bucket_time,
            triage_done=triage_queue.done,
            triage_left=triage_queue.remaining,
            unchecked=tuple(triage_queue.unchecked),
            own_faults=tally.own_faults,
        )
