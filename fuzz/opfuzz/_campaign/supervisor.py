"""Runs a campaign: a thread for each job, all drawing on one schedule and one triage queue."""

import sys
import time
from collections.abc import Callable, Collection
from typing import Any

from opfuzz._campaign.aimed_schedule import AimedSchedule
from opfuzz._campaign.checkpoint import Checkpoint
from opfuzz._campaign.fuzzing import Fuzzing
from opfuzz._campaign.locked_store import writing_patiently
from opfuzz._campaign.pool import JobPool
from opfuzz._campaign.pruning import Pruner
from opfuzz._campaign.reach import Reach
from opfuzz._campaign.schedule import Schedule
from opfuzz._campaign.settings import Settings
from opfuzz._campaign.status import Listener, Status
from opfuzz._campaign.tally import Tally
from opfuzz._campaign.threads import JobThreads
from opfuzz._campaign.triage_queue import TriageQueue
from opfuzz._catalog.scope import Scope
from opfuzz._jobs.job import Job, Waits
from opfuzz._protocol.messages import OwnFault
from optriage.store.writer import Writer

_TICK_SECONDS, _IDLE_SECONDS = 0.25, 0.02
_SAVE_SECONDS = 2.0
_LAST_SLICES_SECONDS = 5  # for those that are under way when all time is up


class Campaign:
    def __init__(
        self,
        store: Writer,
        scope: Scope,
        settings: Settings,
        pool: JobPool,
        listener: Listener,
        queue: TriageQueue | None = None,
    ) -> None:
        """Prepares a campaign. A `queue` may keep the findings elsewhere than in `store`."""
        self._store, self._scope, self._settings = store, scope, settings
        self._pool, self._listener, self._tally = pool, listener, Tally()
        self._queue = queue or TriageQueue(store, scope.catalog, self._record_own_fault)
        self._checkpoint = Checkpoint(store, scope.catalog, settings, pool)
        kind = AimedSchedule if settings.aim else Schedule
        self._schedule = kind.of(scope, settings, self._checkpoint.stored_cases)
        self._reach: Reach | None = None
        self._fuzzing = Fuzzing(
            self._schedule, settings, self._queue, self._checkpoint, self._tally
        )
        self._pruner = Pruner(store.learning, scope, listener.note)
        self._threads = JobThreads(self._take_turn, listener.note)
        self._waits: list[Waits] = []
        self._lost_parts: set[str] = set()

    @property
    def picked(self) -> Collection[str]:
        """The overloads that it fuzzes, which in an aimed campaign are those found so far."""
        return self._schedule.picked.keys()

    def run(self, before_fuzzing: Callable[[Job], None]) -> Status:
        pool, note = self._pool, self._listener.note
        with writing_patiently(self._store.database, note, lambda: self._threads.stopping):
            jobs = pool.start(self._scope.catalog, self._settings, self._record_own_fault)
            if not self._settings.aim:
                self._resume_triage(jobs[0])
            for part in pool.missing:
                note(f"Running without {part}")
            if resumed := self._checkpoint.resume(self._schedule):
                note(resumed)
            self._waits = [job.waits for job in jobs if job.capabilities.restarts_slowly]
            self._take_aim(jobs[0])
            before_fuzzing(jobs[0])
            if self._settings.is_smoke:
                self._fuzzing.replay_corpus(jobs[0])
            self._checkpoint.begin()
            with self._threads.interruptible():
                return self._supervise(jobs)

    def _resume_triage(self, job: Job) -> None:
        self._queue.resume(self._schedule.picked, self._pool.has_runtime, job.capabilities)

    def _take_aim(self, job: Job) -> None:
        """Lines an aim's survey up. A smoke runs it now, since that settles what it replays."""
        schedule, aim = self._schedule, self._settings.aim
        if aim and isinstance(schedule, AimedSchedule):
            schedule.aim_at(aim, self._scope, self._listener.note)
            self._reach = schedule.reach
        while self._settings.is_smoke and schedule.is_surveying:
            self._fuzzing.survey(job, lambda: None)

    def _supervise(self, jobs: list[Job]) -> Status:
        threads, budget = self._threads, self._fuzzing.budget
        budget.start()
        try:
            self._watch(jobs)
        finally:
            threads.stop_and_join(sys.exception())
            ending = "interrupted" if threads.interrupted else "finished"
            try:
                self._checkpoint.save(
                    self._tally, budget.fuzzing_seconds, "failed" if threads.failure else ending
                )
            finally:
                if threads.failure:
                    raise threads.failure
        return self._status()

    def _watch(self, jobs: list[Job]) -> None:
        """Shows and saves the progress, until all is done or the time for triage is up."""
        threads, budget = self._threads, self._fuzzing.budget
        last_save = last_manned = time.monotonic()
        while not threads.stopping:
            threads.start(jobs)
            if threads.wait(_TICK_SECONDS):
                last_manned = time.monotonic()
            elif threads.last_loss and not self._is_done():
                unmanned = time.monotonic() - last_manned
                self._pool.wait_for_jobs(threads.last_loss, unmanned, budget.seconds_left)
                time.sleep(_TICK_SECONDS)
            else:
                return
            self._listener.update(self._status())
            if time.monotonic() - last_save > _SAVE_SECONDS:
                self._checkpoint.save(self._tally, budget.fuzzing_seconds)
                last_save = time.monotonic()
            if self._is_overtime(_LAST_SLICES_SECONDS if budget.promised else 0):
                return
            jobs = self._pool.newcomers()

    def _take_turn(self, job: Job) -> bool:
        """Does one piece of work on a job's thread. False once there is none left for any job."""
        for part in set(job.lost_parts) - self._lost_parts:
            self._lost_parts.add(part)
            self._listener.note(f"Running without {part}")
        if self._schedule.is_surveying:
            self._fuzzing.survey(job, lambda: self._resume_triage(job))
            return True
        tally, is_fuzzing = self._tally, self._fuzzing.budget.lasts()
        owed = tally.time_spent["triage"] < self._fuzzing.pacing.triage_share * tally.worker_seconds
        if is_fuzzing and owed and self._triage_one(job):
            return True
        # A smoke's budget is for fuzzing alone, and a run that has ended should not drag on.
        may_prune = not is_fuzzing if self._settings.is_smoke else is_fuzzing
        if may_prune and not self._reach and self._pruner.is_due(job):
            with tally.spending_on("pruning"):
                self._pruner.prune(job)
        elif not (self._fuzzing.take_turn(job, len(self._threads)) or self._triage_one(job)):
            if self._is_done():
                return False
            time.sleep(_IDLE_SECONDS)  # another job's task may yet bring more
        return True

    def _triage_one(self, job: Job) -> bool:
        if task := None if self._is_overtime() else self._queue.take():
            with self._tally.spending_on("triage"):
                task(job)
        return task is not None

    def _is_overtime(self, grace: float = 0) -> bool:
        budget = self._fuzzing.budget
        return not budget.lasts() and budget.seconds_since >= self._settings.triage_seconds + grace

    def _is_done(self) -> bool:
        budget, has_triage = self._fuzzing.budget, self._queue.remaining and not self._is_overtime()
        return not (budget.lasts() or budget.promised or has_triage)

    def _record_own_fault(self, error: OwnFault) -> None:
        self._tally.own_faults += 1
        self._tally.last_own_fault = error.summary
        self._store.campaign_log.record_own_fault(error.summary, error.detail)

    def _status(self) -> Status:
        budget, threads = self._fuzzing.budget, self._threads
        phase: Any = "fuzzing" if budget.lasts() else "triage"
        seconds = budget.fuzzing_seconds if phase == "fuzzing" else budget.seconds_since
        parts = self._tally, self._schedule.picked, self._queue, self._waits, self._reach
        return Status(
            phase, seconds, len(threads), self._checkpoint.blocks, threads.interrupted, *parts
        )
