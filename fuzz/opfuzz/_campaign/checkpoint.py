"""Keeps a campaign's state in its database, and takes up what earlier campaigns left there."""

import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from opfuzz._campaign.pool import JobPool
from opfuzz._campaign.schedule import OperatorState, Schedule
from opfuzz._campaign.settings import Settings
from opfuzz._campaign.status import Tally
from opfuzz._campaign.throttle import Throttle
from opfuzz._catalog.operators import Catalog
from opfuzz._catalog.seeds import suitable_case, suits
from opfuzz._files.scratch import check_room
from opfuzz._protocol.messages import Gap, Kept, Reply, Uncompared, Voided
from optriage.case.codec import digest, pack, unpack_case
from optriage.case.model import Case
from optriage.evidence.cryptic_rules import USUAL_RULES
from optriage.store.learning import OperatorRecord
from optriage.store.records import UnjudgedSort
from optriage.store.writer import Writer

# Samples of progress lie ever further apart, so that a campaign of days stores some hundreds.
_SAMPLE_STEP = 0.03


class _News(NamedTuple):
    """What one save writes, copied so that the jobs need not wait for the disk."""

    kept: list[Kept]
    gaps: set[tuple[str, str]]
    records: dict[str, OperatorRecord]
    operator_calls: list[tuple[str, int, int]]
    unjudged_calls: list[tuple[str, UnjudgedSort, str, int]]
    calls: int
    totals: dict[str, object]


class Checkpoint:
    def __init__(
        self,
        store: Writer,
        catalog: Catalog,
        settings: Settings,
        schedule: Schedule,
        schedule_lock: threading.Lock,
        pool: JobPool,
    ) -> None:
        self._store, self._catalog, self._settings = store, catalog, settings
        self._schedule, self._lock, self._pool = schedule, schedule_lock, pool
        self._resumes = not settings.replays_corpus
        self._campaign = self._build = ""
        self._kept: list[Kept] = []
        self._operators: set[str] = set()
        self._gaps: set[tuple[str, str]] = set()
        self._unjudged: dict[str, Counter[tuple[UnjudgedSort, str]]] = defaultdict(Counter)
        self._earlier_seen, self._sampled_seconds = b"", 0.0
        self._saving_coverage = Throttle()

    def resume(self, seeds: Sequence[Case]) -> str | None:
        """Once the crew has started. Says what it found, if anything."""
        schedule, build, settings = self._schedule, self._catalog.build, self._settings
        for seed in seeds:
            if suits(seed, self._catalog):
                schedule.add_seed(seed.operator, pack(seed))
        schedule.load = self._load_cases
        if not self._resumes:
            return None
        # Whatever changes what blocks, errors and moves mean, or which calls are slow.
        blocks = len(self._seen())
        version, mode = build.environment.opfuzz, f"{(settings.checker, settings.large)}"
        if settings.rules != USUAL_RULES:  # an error is judged only when it is new
            mode += repr(settings.rules)
        self._build = digest(f"{build.identity} {build.traits.type} {version} {blocks} {mode}")
        records = self._store.schedule(self._build)
        schedule.restore(records)
        self._operators.update(schedule.states)
        self._pool.add_coverage(self._store.coverage(self._build))
        self._earlier_seen = self._seen()
        if calls := sum(state.all_calls for state in schedule.states.values()):
            covered = f" and {self._earlier_seen.count(1):,} blocks" * bool(blocks)
            return f"Resuming after {calls:,} calls{covered}"
        if self._store.has_learned_cases() and not records:
            return "This build is new to the database: its cases are run again, to measure it"
        return None

    def _seen(self) -> bytes:
        return b"" if self._pool.seen is None else bytes(self._pool.seen)

    def _load_cases(self, state: OperatorState) -> None:
        for operator, accepted, text in self._store.corpus([state.operator.name]):
            case = suitable_case(text, self._catalog)
            if case is None or case.operator != operator:
                continue
            packed = pack(case)
            if not state.measured:
                self._schedule.add_untried(operator, packed)
            # A rejected case that is run again comes back with its error, if that is new.
            if accepted or state.measured:
                self._schedule.add_parent(operator, packed, accepted)

    def begin(self) -> None:
        recorded = msgspec.to_builtins(self._settings) | {"missing": self._pool.missing}
        self._campaign = self._store.begin_campaign(self._catalog.build.environment, recorded)

    def note(self, operator: str, report: Reply) -> None:
        """Under the schedule's lock."""
        self._operators.add(operator)
        for note in report.notes:
            if isinstance(note, Voided | Uncompared):
                sort: UnjudgedSort = "voided" if isinstance(note, Voided) else "uncompared"
                self._unjudged[operator][sort, note.reason] += 1
        self._kept += [note for note in report.notes if isinstance(note, Kept)]
        self._gaps |= {(operator, n.message) for n in report.notes if isinstance(n, Gap)}

    def save(self, tally: Tally, seconds: float, ending: str = "unfinished") -> None:
        seen = self._seen()
        news = self._take_news(tally)
        try:
            self._write(news, seen, seconds, ending)
        except BaseException:  # the last save may yet succeed
            with self._lock:
                self._operators |= news.records.keys()
            raise
        self._earlier_seen = seen
        with self._lock:
            del self._kept[: len(news.kept)]
            self._gaps -= news.gaps
        if ending == "unfinished":
            check_room(Path(self._store.file).parent, "the database")

    def _take_news(self, tally: Tally) -> _News:
        with self._lock:
            states = {name: self._schedule.states[name] for name in self._operators}
            self._operators = set()
            return _News(
                list(self._kept),
                set(self._gaps),
                {name: state.record() for name, state in states.items()},
                [(name, s.calls, s.accepted_calls) for name, s in states.items() if s.calls],
                [(name, *key, n) for name in states for key, n in self._unjudged[name].items()],
                tally.calls,
                {
                    "worker_seconds": tally.worker_seconds,
                    "restarts": tally.restarts,
                    "time_spent": msgspec.json.encode(tally.time_spent).decode(),
                },
            )

    def _write(self, news: _News, seen: bytes, seconds: float, ending: str) -> None:
        store, device_type, blocks = self._store, self._catalog.build.traits.type, seen.count(1)
        cases = [(unpack_case(entry.case), entry.error is None) for entry in news.kept]
        totals = news.totals | {"ending": ending, "seconds": seconds, "blocks": blocks}
        with store.all_at_once():
            store.add_to_corpus(cases, device_type)
            store.add_support_gaps((device_type, *gap) for gap in news.gaps)
            store.save_progress(self._campaign, totals, news.operator_calls)
            store.save_unjudged_calls(self._campaign, news.unjudged_calls)
            if ending != "unfinished" or seconds > self._sampled_seconds * (1 + _SAMPLE_STEP):
                self._sampled_seconds = seconds
                store.add_progress(self._campaign, seconds, news.calls, blocks)
            if self._resumes:
                store.save_schedule(self._build, news.records)
                # One save behind, by when the cases that reached those blocks have come back.
                settled = seen if ending == "finished" else self._earlier_seen
                if self._saving_coverage.is_due or ending != "unfinished":
                    with self._saving_coverage.turn():
                        store.save_coverage(self._build, settled)
