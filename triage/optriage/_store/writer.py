"""Changes to the store. Each is one short immediate transaction."""

import json
import sqlite3
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
from msgspec.structs import replace
from sqlite_utils import Database

from optriage._case import Case
from optriage._codec import digest, pack, to_json
from optriage._confirm import Reruns
from optriage._describe import detail, title
from optriage._expected import why_expected
from optriage._finding import KINDS, MILD_KINDS, Environment, Finding
from optriage._frames import meaningful_functions
from optriage._schema import Operator
from optriage._signature import bucket_id, signature
from optriage._store.file import check_writable, connect
from optriage._store.migrations import migrations
from optriage._store.reader import Reader
from optriage._store.records import Step, StoredFinding, StoredReproducer
from optriage._text import mask

# A case that does not reproduce gives way to a later one of its operator, this many times.
_MOST_FLAKY_CASES = 3
# One message can be raised by a thousand overloads, and each case that is kept has to be rerun.
_MOST_MILD_CASES = 12
_LISTED_FRAMES = 5


class Recorded(NamedTuple):
    bucket: str
    new_bucket: bool
    finding: str | None  # None where the bucket has such a case already, and only counts a hit


class Writer(Reader):
    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__(connection)
        self._db = Database(connection, execute_plugins=False)
        connection.execute("pragma foreign_keys = on")
        if migrations.pending(self._db):
            # One transaction, so that a file never exists half made or without our mark.
            with self._transaction():
                migrations.apply(self._db)
        connection.execute("pragma journal_mode = wal")  # readers work while a campaign runs
        connection.execute("pragma synchronous = normal")

    @classmethod
    def open(cls, path: Path, *, create: bool = False) -> Self:
        check_writable(path)
        return cls(connect(path, create=create))

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        # A deferred transaction fails at once, without waiting, when another writer came first.
        with self._lock:
            self._connection.execute("begin immediate")
            try:
                yield
            except BaseException:
                self._connection.rollback()
                raise
            self._connection.commit()

    def _put(self, table: str, **row: object) -> None:
        self._db.table(table).insert(row, replace=True)

    def _environment_id(self, environment: Environment) -> str:
        body = to_json(environment)
        self._rows("insert or ignore into environments values (?, ?)", digest(body), body)
        return digest(body)

    def begin_campaign(self, environment: Environment, settings: Mapping[str, Any]) -> str:
        campaign = uuid.uuid4().hex[:16]
        with self._transaction():
            self._put(
                "campaigns",
                id=campaign,
                environment=self._environment_id(environment),
                settings=json.dumps(settings),
                started=time.time(),
                ending="unfinished",
                **dict.fromkeys(("seconds", "worker_seconds", "blocks", "restarts"), 0),
            )
        return campaign

    def save_progress(
        self,
        campaign: str,
        totals: Mapping[str, object],
        calls: Iterable[tuple[str, int, int]],
    ) -> None:
        """`totals` are columns of the campaign; `calls` are operator, calls and accepted calls."""
        with self._transaction():
            self._db.table("campaigns").update(campaign, dict(totals))
            self._connection.executemany(
                "insert or replace into operator_calls values (?, ?, ?, ?)",
                ((campaign, *row) for row in calls),
            )

    def add_to_corpus(self, cases: Iterable[tuple[Case, bool]]) -> None:
        """Each with whether its call was accepted."""
        bodies = [(case.operator, accepted, to_json(case)) for case, accepted in cases]
        with self._transaction():
            self._connection.executemany(
                "insert or ignore into corpus values (?, ?, ?, ?)",
                ((digest(row[2]), *row) for row in bodies),
            )

    def add_support_gaps(self, gaps: Iterable[tuple[str, str, str]]) -> None:
        """Each is a device type, an operator and a refusal."""
        with self._transaction():
            self._connection.executemany(
                "insert or ignore into support_gaps values (?, ?, ?)", gaps
            )

    def record(
        self, finding: Finding, environment: Environment, schema: Callable[[str], Operator]
    ) -> Recorded:
        """Counts a hit, and keeps the finding if it is the first of its operator and argument."""
        key, now = signature(finding), time.time()
        with self._transaction():
            known = self._rows("select bucket from signatures where signature = ?", key)
            bucket = known[0][0] if known else bucket_id(key)
            if not known:
                expected = why_expected(finding)
                self._put("buckets", id=bucket, hits=0, first_seen=now, expected=expected)
                self._put("signatures", signature=key, bucket=bucket)
            self._rows(
                "update buckets set hits = hits + 1, last_seen = ? where id = ?", now, bucket
            )
            if not self._wants(bucket, finding):
                return Recorded(bucket, False, None)
            alone = replace(finding, cases=finding.cases[-1:])
            environment_id = self._environment_id(environment)
            finding_id = self._add_finding(alone, bucket, "observed", None, environment_id, schema)
            if history := finding.cases[:-1]:
                self._put("histories", finding=finding_id, cases=pack(history))
            self._refresh(bucket)
        return Recorded(bucket, not known, finding_id)

    def _wants(self, bucket: str, finding: Finding) -> bool:
        if finding.kind in MILD_KINDS:
            sql = "select count(*) from findings where bucket = ? and step = 'observed'"
            if self._rows(sql, bucket)[0][0] >= _MOST_MILD_CASES:
                return False
        alike = self._rows(
            """select confirmed from findings left join reruns on reruns.finding = id
               where bucket = ? and operator = ? and argument = ? and kind = ?""",
            *(bucket, finding.case.operator, finding.argument, finding.kind),
        )
        return all(confirmed == 0 for (confirmed,) in alike) and len(alike) < _MOST_FLAKY_CASES

    def _add_finding(
        self,
        finding: Finding,
        bucket: str,
        step: Step,
        origin: str | None,
        environment_id: str,
        schema: Callable[[str], Operator],
    ) -> str:
        body = to_json(finding)
        finding_id = digest(f"{step} {origin} {environment_id} {body}")
        self._rows(
            "insert or ignore into findings values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(finding_id, bucket, step, origin, finding.kind, finding.case.operator),
            *(finding.argument, finding.device, environment_id, time.time(), body),
        )
        for name in {case.operator for case in finding.cases}:
            self._rows("insert or replace into schemas values (?, ?)", name, to_json(schema(name)))
        return finding_id

    def with_history(self, stored: StoredFinding) -> Finding:
        """The finding after the calls that came before it, which are kept until it is rerun."""
        for (cases,) in self._rows("select cases from histories where finding = ?", stored.id):
            earlier = msgspec.msgpack.decode(cases, type=tuple[Case, ...])
            return replace(stored.finding, cases=(*earlier, *stored.finding.cases))
        return stored.finding

    def save_reruns(self, stored: StoredFinding, reruns: Reruns) -> None:
        with self._transaction():
            self._save_reruns(stored.id, reruns)
            self._refresh(self._bucket_of(stored.id))

    def _save_reruns(self, finding_id: str, reruns: Reruns) -> None:
        self._rows("insert or replace into reruns values (?, ?, ?, ?)", finding_id, *reruns)
        self._rows("delete from histories where finding = ?", finding_id)

    def save_derived(
        self,
        origin: StoredFinding,
        step: Step,
        finding: Finding,
        reruns: Reruns,
        environment: Environment,
        schema: Callable[[str], Operator],
    ) -> str:
        with self._transaction():
            bucket, environment_id = self._bucket_of(origin.id), self._environment_id(environment)
            derived = self._add_finding(finding, bucket, step, origin.id, environment_id, schema)
            self._save_reruns(derived, reruns)
            if step == "isolated":  # the observed call did not fail alone
                self._save_reruns(origin.id, Reruns(1, 0, False))
            self._refresh(bucket)
        return derived

    def _bucket_of(self, finding_id: str) -> str:
        """As of now: another job may have joined it to another."""
        return str(self._rows("select bucket from findings where id = ?", finding_id)[0][0])

    def add_signature(self, finding_id: str, key: str) -> None:
        """Records that `key` is the same bug as this finding. Two buckets become the older one."""
        with self._transaction():
            ours = self._bucket_of(finding_id)
            self._rows("insert or ignore into signatures values (?, ?)", key, ours)
            both = self._rows(
                """select id, hits, last_seen from buckets
                   where id in (?, (select bucket from signatures where signature = ?))
                   order by first_seen""",
                *(ours, key),
            )
            if len(both) == 1:
                return
            (kept, *_), (joined, hits, last_seen) = both
            for table in ("signatures", "findings"):
                self._rows(f"update {table} set bucket = ? where bucket = ?", kept, joined)
            self._rows("update or ignore reproducers set bucket = ? where bucket = ?", kept, joined)
            self._rows("delete from reproducers where bucket = ?", joined)
            self._rows(
                "update buckets set joined_to = ?1 where ?2 in (id, joined_to)", kept, joined
            )
            self._rows(
                "update buckets set hits = hits + ?, last_seen = max(last_seen, ?) where id = ?",
                *(hits, last_seen, kept),
            )
            self._refresh(kept)

    def save_reproducer(self, reproducer: StoredReproducer) -> None:
        with self._transaction():
            bucket = self._bucket_of(reproducer.finding)
            self._put("reproducers", bucket=bucket, **reproducer._asdict())
            self._refresh(bucket)

    def add_suspect(self, finding: Finding) -> None:
        with self._transaction():
            self._put("suspects", id=digest(to_json(finding)), body=to_json(finding))

    def drop_suspect(self, finding: Finding) -> None:
        with self._transaction():
            self._rows("delete from suspects where id = ?", digest(to_json(finding)))

    def record_own_fault(self, summary: str, details: str) -> None:
        with self._transaction():
            self._rows(
                """insert into own_faults values (?1, ?2, ?3, 1, ?4)
                   on conflict (id) do update set hits = hits + 1, last_seen = ?4""",
                *(digest(mask(summary)), summary, details, time.time()),
            )

    def _refresh(self, bucket: str) -> None:
        """Derives the bucket's own columns from its findings."""
        rows = self._rows(
            """select id, kind, confirmed, coalesce(reproduced, 0),
                      id in (select finding from reproducers where bucket = ?1)
               from findings left join reruns on reruns.finding = id
               where bucket = ?1 order by found""",
            bucket,
        )
        lead = min(rows, key=lambda r: (not r[4], not r[2], -r[3], KINDS.index(r[1])))[0]
        states = {confirmed for _, _, confirmed, *_ in rows}
        status = "confirmed" if 1 in states else "new" if None in states else "flaky"
        trusted = [row for row in rows if row[2] or status != "confirmed"]
        worst_id, worst, *_ = min(trusted, key=lambda r: (KINDS.index(r[1]), r[0] != lead))
        finding = self.finding(lead).finding
        frames = meaningful_functions(finding.outcome.frames)[:_LISTED_FRAMES]
        telling = finding if worst_id == lead else self.finding(worst_id).finding
        self._rows(
            """update buckets set lead = ?, kind = ?, detail = ?, title = ?, frames = ?, status = ?
               where id = ?""",
            *(lead, worst, detail(telling), title(telling), json.dumps(frames), status, bucket),
        )
