"""Changes to the store. Each is one short immediate transaction."""

import json
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from optriage._case import Case
from optriage._cause.classes import Cause
from optriage._codec import digest, pack, to_json
from optriage._confirm import Reruns
from optriage._finding import MILD_KINDS, Environment, Finding
from optriage._schema import Operator
from optriage._signature import signature
from optriage._store.buckets import Buckets
from optriage._store.records import RecheckResult, Step, StoredFinding, StoredReproducer
from optriage._text import mask

# A case that does not reproduce gives way to a later one of its operator, this many times.
_MOST_FLAKY_CASES = 3
# One message can be raised by a thousand overloads, and each case that is kept has to be rerun.
_MOST_MILD_CASES = 12
_MOST_LOGS = 5


class Recorded(NamedTuple):
    bucket: str
    new_bucket: bool
    finding: str | None  # None where the bucket has such a case already, and only counts a hit


class Writer(Buckets):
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

    def add_progress(self, campaign: str, seconds: float, calls: int, blocks: int) -> None:
        with self._transaction():
            self._put("progress", campaign=campaign, seconds=seconds, calls=calls, blocks=blocks)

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
            environment_id = self._environment_id(environment)
            nearest = self._nearest(key, finding)
            bucket = nearest[1] if nearest else self._create_bucket(key)
            if nearest and not self._wants(bucket, finding):
                self._count_hit(nearest[0], bucket, environment_id, now)
                return Recorded(bucket, False, None)
            alone = replace(finding, cases=finding.cases[-1:])
            step: Step = "logged" if finding.log else "observed"
            finding_id = self._add_finding(alone, bucket, step, None, environment_id, schema)
            self._rows(
                "update buckets set anchor = coalesce(anchor, ?) where id = ?", finding_id, bucket
            )
            if history := finding.cases[:-1]:
                self._put("histories", finding=finding_id, cases=pack(history))
            self._count_hit(finding_id, bucket, environment_id, now)
            self._refresh(bucket)
            if any(decision.action.startswith("split") for decision in self.decisions(bucket)):
                self._regroup()
            return Recorded(self._bucket_of(finding_id), nearest is None, finding_id)

    def _nearest(self, key: str, finding: Finding) -> tuple[str, str] | None:
        """The stored finding that is most like this one, and its bucket."""
        rows = self._rows(
            """select id, bucket from findings
               where id in (select root from findings where signature = ?1
                            union select finding from twins where signature = ?1)
               order by signature != ?1, operator != ?2, argument != ?3, found limit 1""",
            *(key, finding.case.operator, finding.argument),
        )
        return rows[0] if rows else None

    def _count_hit(self, finding_id: str, bucket: str, environment_id: str, now: float) -> None:
        self._rows(
            """insert into hits values (?1, ?2, 1, ?3)
               on conflict do update set count = count + 1, last_seen = ?3""",
            *(finding_id, environment_id, now),
        )
        self._rows("update buckets set hits = hits + 1, last_seen = ? where id = ?", now, bucket)
        if self._rows("select 1 from rechecks where finding = ? and result = 'passes'", finding_id):
            self._refresh(bucket)

    def _wants(self, bucket: str, finding: Finding) -> bool:
        if finding.log:
            logs = [stored.finding.log for stored in self.findings(bucket) if stored.finding.log]
            return len(logs) < _MOST_LOGS and finding.log not in logs
        if finding.kind in MILD_KINDS:
            if finding.is_valid_on_cpu and not any(
                stored.finding.is_valid_on_cpu for stored in self.findings(bucket)
            ):
                return True
            sql = "select count(*) from findings where bucket = ? and step = 'observed'"
            if self._rows(sql, bucket)[0][0] >= _MOST_MILD_CASES:
                return False
        alike = self._rows(
            """select confirmed from findings left join reruns on reruns.finding = id
               where bucket = ? and operator = ? and argument = ? and kind = ?
                     and step != 'logged'""",
            *(bucket, finding.case.operator, finding.argument, finding.kind),
        )
        return all(confirmed == 0 for (confirmed,) in alike) and len(alike) < _MOST_FLAKY_CASES

    def _add_finding(
        self,
        finding: Finding,
        bucket: str,
        step: Step,
        origin: StoredFinding | None,
        environment_id: str,
        schema: Callable[[str], Operator],
    ) -> str:
        body, origin_id = to_json(finding), origin and origin.id
        finding_id = digest(f"{step} {origin_id} {environment_id} {body}")
        self._rows(
            "insert or ignore into findings values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(finding_id, bucket, step, origin_id, origin.root if origin else finding_id),
            *(signature(finding), finding.kind, finding.case.operator, finding.argument),
            *(finding.device, environment_id, time.time(), body),
        )
        for name in () if finding.log else {case.operator for case in finding.cases}:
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
            derived = self._add_finding(finding, bucket, step, origin, environment_id, schema)
            self._save_reruns(derived, reruns)
            if step == "isolated":  # the observed call did not fail alone
                self._save_reruns(origin.id, Reruns(1, 0, False))
            self._refresh(bucket)
        return derived

    def add_twin(self, stored: StoredFinding, twin: Finding) -> None:
        """Records that `twin` is the same bug under another signature. It may join buckets."""
        key = signature(twin)
        with self._transaction():
            nearest = self._nearest(key, twin)
            self._rows(
                "insert or ignore into twins values (?, ?, ?)", stored.root, key, to_json(twin)
            )
            if nearest and nearest[1] != self._bucket_of(stored.id):
                self._regroup()

    def save_reproducer(self, reproducer: StoredReproducer) -> None:
        public = self.finding(reproducer.finding).finding.case.via is not None
        with self._transaction():
            self._put("reproducers", **reproducer._asdict(), public=public, saved=time.time())
            self._refresh(self._bucket_of(reproducer.finding))

    def save_cause(self, finding_id: str, cause: Cause) -> None:
        with self._transaction():
            self._put("causes", finding=finding_id, body=to_json(cause))
            self._refresh(self._bucket_of(finding_id))

    def save_recheck(
        self, bucket: str, environment: Environment, result: RecheckResult, details: str
    ) -> None:
        with self._transaction():
            bucket = self.resolve(bucket)
            self._rows(
                """insert or replace into rechecks
                   select id, ?, ?, ?, ? from findings where bucket = ? and id = root""",
                *(time.time(), self._environment_id(environment), result, details, bucket),
            )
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
