"""Runs a campaign: a thread for each job, all drawing on one schedule and one backlog."""

import contextlib
import dataclasses
import math
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import msgspec

from opfuzz._campaign.backlog import Backlog, NewBucket
from opfuzz._campaign.blame import culprit_behind, own_death
from opfuzz._campaign.equipment import DEFAULT_MEMORY_BYTES, Equipment, equip
from opfuzz._campaign.job import Aborted, Job, cases_of
from opfuzz._campaign.pacing import Novelty, Pacing, RepeatablePacing
from opfuzz._campaign.schedule import OperatorState, Schedule
from opfuzz._catalog import Catalog
from opfuzz._oracles import is_ours
from opfuzz._oracles.hang import may_be_honest_work, with_modest_numbers
from opfuzz._processes import stop_signals
from opfuzz._protocol import Gap, Incident, Kept, OwnError, Slice
from opfuzz._seeds import suits
from optriage._case import Case
from optriage._codec import case_from_json, pack, unpack_case
from optriage._cryptic import Rules
from optriage._errors import CannotFuzz, InputError
from optriage._finding import MILD_KINDS
from optriage._schema import Operator
from optriage._store.writer import Writer

_MOST_EMPTY_SLICES, _MOST_FAILED_STARTS = 50, 5
_TICK_SECONDS = 0.25
_SAVE_SECONDS = 2.0
_SAMPLE_STEP = 0.03


@dataclasses.dataclass(frozen=True)
class Settings:
    patterns: tuple[str, ...]
    devices: tuple[str, ...]  # of one type
    seconds: float | None
    calls: int | None
    jobs: int
    seed: int
    triage_seconds: float
    without: tuple[str, ...] = ()
    memory_bytes: int = DEFAULT_MEMORY_BYTES
    rules: Rules = dataclasses.field(default_factory=Rules)
    checker: str = ""
    large: bool = False
    replays_corpus: bool = False  # before the budget starts
    repeatable: bool = False  # no clock steers it


class Status(NamedTuple):
    phase: Literal["fuzzing", "triage"]
    seconds: float  # in this phase
    calls: int
    accepted: int
    calls_per_second: float  # for each worker
    overloads_called: int
    overloads_accepted: int
    overloads: int
    blocks: int | None
    restarts: int
    crashing_operators: int
    new_buckets: Sequence[NewBucket]
    triage_done: int
    triage_left: int
    own_faults: int


class Observer(Protocol):
    def note(self, text: str) -> None: ...

    def update(self, status: Status) -> None: ...


class Campaign:
    def __init__(
        self,
        store: Writer,
        catalog: Catalog,
        operators: Sequence[Operator],
        seeds: Sequence[Case],
        settings: Settings,
        backlog: Backlog | None = None,
    ) -> None:
        """A `backlog` may keep the findings elsewhere than in `store`."""
        self._store, self._catalog, self._settings = store, catalog, settings
        others, favoured = catalog.operators.values(), catalog.favoured_names
        self._schedule = Schedule(operators, others, settings.seed, favoured, settings.repeatable)
        self._pacing = RepeatablePacing() if settings.repeatable else Pacing()
        self._seeds = seeds
        self._backlog = backlog or Backlog(store, catalog, self._record_own_error)
        self._lock = threading.Lock()
        self._jobs: list[Job] = []
        self._stopping = False  # no Event: a signal handler could deadlock on its lock
        self._failure: BaseException | None = None
        self._started = self._fuzzing_ended = math.inf
        self._calls = self._accepted = self._calls_promised = self._restarts = self._own_faults = 0
        self._worker_seconds = self._triage_seconds = self._sampled_seconds = 0.0
        self._fuzzing_jobs, self._empty_slices = settings.jobs, 0
        self._unsaved_corpus: list[Kept] = []
        self._unsaved_operators: set[str] = set()
        self._unsaved_gaps: set[tuple[str, str]] = set()
        self._last_own_error = ""
        self.interrupted = False
        self.replayed_calls = 0

    @property
    def operators(self) -> Mapping[str, OperatorState]:
        return self._schedule.states

    def interrupt(self) -> None:
        """Ends the campaign early, with everything saved. For signal handlers."""
        self.interrupted = True
        self._stop()

    def run(self, observer: Observer, before_fuzzing: Callable[[Job], None]) -> Status:
        settings = self._settings
        with contextlib.ExitStack() as cleanup:
            scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="opfuzz-")))
            equipment = equip(
                self._catalog.build,
                settings.devices[0],
                scratch,
                settings.without,
                observer.note,
                settings.seed,
                settings.memory_bytes,
                rules=settings.rules,
                checker=settings.checker,
                large=settings.large,
                repeatable=settings.repeatable,
            )
            for device in islice(cycle(settings.devices), settings.jobs):
                job = Job(self._catalog, equipment.on(device), scratch, self._record_own_error)
                self._jobs.append(cleanup.enter_context(contextlib.closing(job)))
            self._load_earlier_work(equipment.preload)
            missing = [note for job in self._jobs for note in job.wait_until_ready()]
            missing = list(dict.fromkeys(equipment.missing + missing))
            for note in missing:
                observer.note(f"Running without {note}")
            before_fuzzing(self._jobs[0])
            if settings.replays_corpus:
                self._replay(self._jobs[0])
            recorded = msgspec.to_builtins(settings) | {"missing": missing}
            campaign = self._store.begin_campaign(self._catalog.build.environment, recorded)
            return self._supervise(campaign, equipment, observer)

    def _load_earlier_work(self, has_runtime: bool) -> None:
        states = self._schedule.states
        self._backlog.resume(states, has_runtime)
        for seed in self._seeds:
            if suits(seed, self._catalog):
                self._schedule.add_seed(seed.operator, pack(seed))
        for operator, accepted, text in self._store.corpus():
            with contextlib.suppress(InputError):
                if operator in states and suits(case := case_from_json(text), self._catalog):
                    if self._settings.replays_corpus:
                        self._schedule.add_untried(operator, pack(case))
                    # A rejected case that is replayed comes back with its error, if that is new.
                    if accepted or not self._settings.replays_corpus:
                        self._schedule.add_parent(operator, pack(case), accepted)

    def _replay(self, job: Job) -> None:
        for order in self._schedule.replays():
            self._calls_promised += order.calls
            self._run_slice(job, order)
        self.replayed_calls, self._calls, self._accepted = self._calls, 0, 0

    def _supervise(self, campaign: str, equipment: Equipment, observer: Observer) -> Status:
        self._started = last_save = time.monotonic()
        threads = [threading.Thread(target=self._work, args=[job]) for job in self._jobs]
        stops = stop_signals()
        earlier = [signal.signal(number, lambda *_: self.interrupt()) for number in stops]
        try:
            for thread in threads:
                thread.start()
            while living := [thread for thread in threads if thread.is_alive()]:
                living[0].join(_TICK_SECONDS)
                if self._seconds_left() <= 0:  # a job may be deep in a triage task
                    self._fuzzing_ended = min(self._fuzzing_ended, time.monotonic())
                status = self._status(equipment)
                observer.update(status)
                if time.monotonic() - last_save > _SAVE_SECONDS:
                    self._save(campaign, status, "unfinished")
                    last_save = time.monotonic()
                if status.phase == "triage" and status.seconds > self._settings.triage_seconds:
                    self._stop()
        finally:
            self._stop()
            for thread in threads:
                thread.join()
            status = self._status(equipment)
            ending = (
                "failed" if self._failure else "interrupted" if self.interrupted else "finished"
            )
            self._save(campaign, status, ending)
            for number, handler in zip(stops, earlier, strict=True):
                signal.signal(number, handler)
        if self._failure:
            raise self._failure
        return status

    def _stop(self) -> None:
        self._stopping = True
        for job in self._jobs:
            job.abort()

    def _work(self, job: Job) -> None:
        try:
            self._fuzz(job)
            while not self._stopping and (self._backlog.remaining or self._fuzzing_jobs):
                if not self._triage_one(job):
                    time.sleep(0.02)  # another job's task may yet bring more
        except Aborted:
            pass
        except BaseException as error:
            self._failure = self._failure or error
            self._stop()

    def _fuzz(self, job: Job) -> None:
        try:
            while not self._stopping:
                owed = self._triage_seconds < self._pacing.triage_share * self._worker_seconds
                if owed and self._seconds_left() > 0 and self._triage_one(job):
                    continue
                order = self._next_slice()
                if order is None:
                    return
                self._run_slice(job, order)
        finally:
            with self._lock:
                self._fuzzing_jobs -= 1
                self._fuzzing_ended = min(self._fuzzing_ended, time.monotonic())

    def _triage_one(self, job: Job) -> bool:
        task = self._backlog.take()
        if task:
            started = time.monotonic()
            task(job)
            with self._lock:
                self._triage_seconds += time.monotonic() - started
        return task is not None

    def _seconds_left(self) -> float:
        limit = self._settings.seconds
        return math.inf if limit is None else self._started + limit - time.monotonic()

    def _next_slice(self) -> Slice | None:
        with self._lock:
            limit = self._settings.calls
            calls_left = 1 << 30 if limit is None else limit - self._calls - self._calls_promised
            if calls_left <= 0 or self._seconds_left() <= 0:
                return None
            order = self._schedule.next_slice(self._seconds_left(), calls_left)
            self._calls_promised += order.calls
            return order

    def _run_slice(self, job: Job, order: Slice) -> None:
        started = time.monotonic()
        report = job.ask(order)
        incidents = [note for note in report.notes if isinstance(note, Incident)]
        news = [self._judge(job, incident) for incident in incidents]
        death = next((i for i in incidents if i.outcome.ends_the_process), None)
        seconds = time.monotonic() - started
        with self._lock:
            new_buckets, new_cases = sum(n.bucket for n in news), sum(n.case for n in news)
            fatal_moves = death.moves if death else None
            cost = self._pacing.cost(seconds, report, death)
            self._schedule.learn(order, report, cost, new_buckets, new_cases, fatal_moves)
            self._calls += report.calls
            self._accepted += report.accepted
            self._calls_promised -= order.calls
            self._worker_seconds += seconds
            self._restarts += death is not None
            self._unsaved_corpus += [note for note in report.notes if isinstance(note, Kept)]
            self._unsaved_operators.add(order.operator.name)
            self._unsaved_gaps |= {
                (order.operator.name, n.message) for n in report.notes if isinstance(n, Gap)
            }
            self._empty_slices = 0 if report.calls else self._empty_slices + 1
        if self._empty_slices > (_MOST_EMPTY_SLICES if self._calls else _MOST_FAILED_STARTS):
            raise CannotFuzz(
                f"workers make no calls: {self._last_own_error or 'no reason is known'}"
            )

    def _judge(self, job: Job, incident: Incident) -> Novelty:
        """What the schedule should hear of."""
        cases, outcome = cases_of(incident), incident.outcome
        if is_ours(outcome):
            if culprit := culprit_behind(job, incident):
                return self._pacing.novelty(culprit, self._backlog.add(culprit))
            self._record_own_error(own_death(incident))
            return Novelty()
        finding = job.verdict_on(incident).finding
        if outcome.ending == "timed-out" and cases and not finding:
            smaller = with_modest_numbers(cases[-1])
            if may_be_honest_work(cases[-1]) and not may_be_honest_work(smaller):
                self._try_later(smaller)
        if finding is None:
            return Novelty()
        novelty = self._pacing.novelty(finding, self._backlog.add(finding))
        if novelty.case and finding.kind in ("memory", "crash"):
            with self._lock:
                self._schedule.add_failing(finding.case.operator, pack(finding.case))
        # Time would otherwise go to whichever operators have the most messages.
        return Novelty() if finding.kind in MILD_KINDS else novelty

    def _try_later(self, case: Case) -> None:
        with self._lock:
            self._schedule.add_untried(case.operator, pack(case))

    def _record_own_error(self, error: OwnError) -> None:
        self._own_faults += 1
        self._last_own_error = error.summary
        self._store.record_own_fault(error.summary, error.detail)

    def _status(self, equipment: Equipment) -> Status:
        states, backlog, plan = (
            self._schedule.states.values(),
            self._backlog,
            equipment.setup.coverage,
        )
        fuzzing = self._fuzzing_ended == math.inf
        return Status(
            phase="fuzzing" if fuzzing else "triage",
            seconds=time.monotonic() - (self._started if fuzzing else self._fuzzing_ended),
            calls=self._calls,
            accepted=self._accepted,
            calls_per_second=self._calls / self._worker_seconds if self._worker_seconds else 0,
            overloads_called=sum(state.calls > 0 for state in states),
            overloads_accepted=sum(state.accepted_calls > 0 for state in states),
            overloads=len(states),
            blocks=plan.blocks_seen() if plan else None,
            restarts=self._restarts,
            crashing_operators=len(backlog.crashing_operators),
            new_buckets=tuple(backlog.new_buckets),
            triage_done=backlog.done,
            triage_left=backlog.remaining,
            own_faults=self._own_faults,
        )

    def _save(self, campaign: str, status: Status, ending: str) -> None:
        with self._lock:
            kept, self._unsaved_corpus = self._unsaved_corpus, []
            states = [self._schedule.states[name] for name in self._unsaved_operators]
            self._unsaved_operators.clear()
            gaps, self._unsaved_gaps = self._unsaved_gaps, set()
            calls = [(state.operator.name, state.calls, state.accepted_calls) for state in states]
        seconds = min(time.monotonic(), self._fuzzing_ended) - self._started
        totals = {
            "ending": ending,
            "seconds": seconds,
            "worker_seconds": self._worker_seconds,
            "blocks": status.blocks or 0,
            "restarts": status.restarts,
        }
        self._store.add_to_corpus((unpack_case(entry.case), entry.error is None) for entry in kept)
        self._store.add_support_gaps((self._catalog.build.traits.type, *gap) for gap in gaps)
        self._store.save_progress(campaign, totals, calls)
        # Ever further apart, so that a campaign of days stores some hundreds.
        due = seconds > self._sampled_seconds * (1 + _SAMPLE_STEP) or ending != "unfinished"
        if due:
            self._sampled_seconds = seconds
            self._store.add_progress(campaign, seconds, status.calls, status.blocks or 0)
