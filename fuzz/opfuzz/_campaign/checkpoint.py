"""Keeps a campaign's state in its database, and takes up what earlier campaigns left there."""

import threading
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec

from opfuzz._campaign.pool import JobPool
from opfuzz._campaign.schedule import OperatorState, Schedule
from opfuzz._campaign.settings import Settings
from opfuzz._campaign.tally import Tally
from opfuzz._campaign.throttle import Throttle
from opfuzz._catalog.operators import Catalog
from opfuzz._catalog.seeds import suitable_case
from opfuzz._files.scratch import check_room
from opfuzz._protocol.messages import Gap, Kept, Reply, Uncompared, Voided
from optriage.case.codec import digest, pack, unpack_case
from optriage.evidence.cryptic_rules import USUAL_RULES
from optriage.store.learning import OperatorRecord
from optriage.store.records import UnjudgedSort
from optriage.store.writer import Writer

# Samples of progress lie ever further apart, so that a campaign of days stores some hundreds.
_SAMPLE_STEP = 0.03


class _News:
    """What has not been saved yet."""

    def __init__(self) -> None:
        self.kept: list[Kept] = []
        self.gaps: set[tuple[str, str]] = set()
        self.records: dict[str, OperatorRecord] = {}
        self.calls: dict[str, tuple[int, int]] = {}  # and accepted calls, in this campaign
        self.unjudged: dict[tuple[str, UnjudgedSort, str], int] = {}  # by operator and reason


class Checkpoint:
    def __init__(self, store: Writer, catalog: Catalog, settings: Settings, pool: JobPool) -> None:
        self._store, self._catalog, self._settings, self._pool = store, catalog, settings, pool
        self._campaign = self._build = ""
        self._lock = threading.Lock()
        self._unsaved = [_News()]  # the last is being added to
        self._unjudged: Counter[tuple[str, UnjudgedSort, str]] = Counter()
        self._earlier_seen, self._sampled_seconds, self._blocks = b"", 0.0, 0
        self._saving_coverage = Throttle()

    def resume(self, schedule: Schedule) -> str | None:
        """Restores the schedule and the coverage, once the pool has started. Says what it found."""
        build, settings, learning = self._catalog.build, self._settings, self._store.learning
        if settings.is_smoke:
            return None
        # Whatever changes what blocks, errors and moves mean, or which calls are slow.
        blocks = len(self._seen())
        version, mode = build.environment.opfuzz, f"{(settings.checker, settings.large)}"
        if settings.rules != USUAL_RULES:  # an error is judged, and a case inspected, only when new
            mode += repr(settings.rules)
        mode += " ".join(settings.checks_off) + settings.against + " ".join(settings.against_loads)
        self._build = digest(f"{build.identity} {build.traits.type} {version} {blocks} {mode}")
        schedule.restore(records := learning.schedule(self._build))
        self._unsaved[-1].records = {name: one.record() for name, one in schedule.states.items()}
        self._pool.add_coverage(learning.coverage(self._build))
        self._earlier_seen = self._seen()
        self._blocks = self._earlier_seen.count(1)
        if calls := sum(state.all_calls for state in schedule.states.values()):
            covered = f" and {self._blocks:,} blocks" if blocks else ""
            return f"Resuming after {calls:,} calls{covered}"
        if learning.has_learned_cases() and not records:
            return "This build is new to the database: its cases are run again, to measure it"
        return None

    def _seen(self) -> bytes:
        return b"" if self._pool.seen is None else bytes(self._pool.seen)

    @property
    def blocks(self) -> int | None:
        """How many had been reached at the last save."""
        return None if self._pool.seen is None else self._blocks

    def stored_cases(self, operator: str) -> Iterator[tuple[bytes, bool]]:
        for _, accepted, text in self._store.corpus([operator]):
            if (case := suitable_case(text, self._catalog)) and case.operator == operator:
                yield pack(case), accepted

    def begin(self) -> None:
        recorded = msgspec.to_builtins(self._settings) | {"missing": self._pool.missing}
        del recorded["aim"]  # addresses, which mean nothing without the build
        self._campaign = self._store.campaign_log.begin(self._catalog.build.environment, recorded)

    def note(self, state: OperatorState, reply: Reply) -> None:
        """Copies what a slice has taught, so that no job has to wait for the disk."""
        name = state.operator.name
        with self._lock:
            news = self._unsaved[-1]
            news.records[name], news.calls[name] = (
                state.record(),
                (state.calls, state.accepted_calls),
            )
            for note in reply.notes:
                if isinstance(note, Kept):
                    news.kept.append(note)
                elif isinstance(note, Gap):
                    news.gaps.add((name, note.message))
                elif isinstance(note, Voided | Uncompared):
                    sort: UnjudgedSort = "voided" if isinstance(note, Voided) else "uncompared"
                    self._unjudged[key := (name, sort, note.reason)] += 1
                    news.unjudged[key] = self._unjudged[key]

    def save(self, tally: Tally, seconds: float, ending: str = "unfinished") -> None:
        store, seen, is_last = self._store, self._seen(), ending != "unfinished"
        with self._lock:
            self._unsaved.append(_News())
        self._blocks = blocks = seen.count(1)
        totals = {
            "ending": ending,
            "seconds": seconds,
            "blocks": blocks,
            "restarts": tally.restarts,
        }
        totals |= {"worker_seconds": tally.worker_seconds, "time_spent": dict(tally.time_spent)}
        with store.database.transaction():
            for news in self._unsaved[:-1]:
                self._write(news)
            store.campaign_log.save_totals(self._campaign, totals, tally.checks.by_check())
            if is_last or seconds > self._sampled_seconds * (1 + _SAMPLE_STEP):
                self._sampled_seconds = seconds
                store.campaign_log.add_progress(self._campaign, seconds, tally.calls, blocks)
            if self._build and (is_last or self._saving_coverage.is_due):
                # One save behind, by when the cases that reached those blocks have come back.
                settled = seen if ending == "finished" else self._earlier_seen
                with self._saving_coverage.turn():
                    store.learning.save_coverage(self._build, settled)
        del self._unsaved[:-1]  # not after a failure: the last save may yet succeed
        self._earlier_seen = seen
        if not is_last:
            check_room(Path(store.database.file).parent, "the database")

    def _write(self, news: _News) -> None:
        store, device_type = self._store, self._catalog.build.traits.type
        cases = [(unpack_case(entry.case), entry.error is None) for entry in news.kept]
        store.learning.add_to_corpus(cases, device_type)
        store.campaign_log.add_support_gaps((device_type, *gap) for gap in news.gaps)
        store.campaign_log.save_calls(self._campaign, news.calls, news.unjudged)
        if self._build:
            store.learning.save_schedule(self._build, news.records)
