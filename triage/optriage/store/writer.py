"""Changes to the store. Each is one short immediate transaction."""

import json
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
from msgspec.structs import replace

from optriage.base.log import log
from optriage.case.codec import digest, pack, to_json
from optriage.case.model import Case
from optriage.case.schema import Operator, base_name
from optriage.environment.devices import profile_of
from optriage.evidence.error_messages import mask
from optriage.finding.cause import Cause
from optriage.finding.codec import finding_to_json
from optriage.finding.model import MILD_KINDS, Environment, Finding, Reruns
from optriage.oracle.signature import bucket_id, signature
from optriage.store.buckets import Buckets
from optriage.store.learning import Learning
from optriage.store.records import (
    RecheckResult,
    Step,
    StoredFinding,
    StoredReproducer,
    UnjudgedSort,
)

# A case that does not reproduce gives way to a later one of its operator, this many times.
_MOST_FLAKY_CASES = 3
# One message can be raised by a thousand overloads, and each case that is kept has to be rerun.
_MOST_MILD_CASES = 12
# Past the first number a bucket takes one case for each further operator, and past the second none.
_MOST_VARIED_CASES, _MOST_CASES = 32, 256
_MOST_LOGS = 5
_MOST_GAPS_PER_OPERATOR = 30
_MOST_OWN_FAULTS, _MOST_OWN_FAULT_CHARACTERS = 200, 20_000


class Recorded(NamedTuple):
    bucket: str
    new_bucket: bool
    finding: str | None  # None where the bucket has such a case already, and only counts a hit


class Writer(Buckets, Learning):
    @classmethod
    def open(cls, path: Path, *, create: bool = False) -> Self:
        store = super().open(path, create=create)
        if store._was_upgraded:  # or a known bug would come back under a new signature
            store.rebucket()
        return store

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
                time_spent="{}",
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

    def save_unjudged_calls(
        self, campaign: str, counts: Iterable[tuple[str, UnjudgedSort, str, int]]
    ) -> None:
        """Each is an operator, a sort, a reason, and its calls so far in this campaign."""
        with self._transaction():
            for operator, sort, reason, calls in counts:
                row = {"operator": operator, "reason": reason, "calls": calls}
                self._put(f"{sort}_calls", campaign=campaign, **row)

    def add_progress(self, campaign: str, seconds: float, calls: int, blocks: int) -> None:
        with self._transaction():
            self._put("progress", campaign=campaign, seconds=seconds, calls=calls, blocks=blocks)

    def add_support_gaps(self, gaps: Iterable[tuple[str, str, str]]) -> None:
        """Each is a device type, an operator and a refusal."""
        with self._transaction():
            self._connection.executemany(
                f"""insert or ignore into support_gaps select ?1, ?2, ?3
                    where (select count(*) from support_gaps where device = ?1 and operator = ?2)
                          < {_MOST_GAPS_PER_OPERATOR}""",
                gaps,
            )

    def record(
        self, finding: Finding, environment: Environment, schema: Callable[[str], Operator]
    ) -> Recorded:
        """Counts a hit, and keeps the finding if it is the first of its operator and argument."""
        key, now = signature(finding), time.time()
        with self._transaction():
            environment_id = self._environment_id(environment)
            nearest = self._nearest(key, finding)
            bucket = nearest[1] if nearest else self._create_bucket(key, now)
            if nearest and not self._wants(bucket, finding, environment_id):
                self._count_hit(nearest[0], bucket, environment_id, now)
                return Recorded(bucket, False, None)
            alone = replace(finding, cases=finding.cases[-1:])
            step: Step = "logged" if finding.log else "observed"
            finding_id = self._add_finding(alone, bucket, step, None, environment_id, schema)
            self._rows(
                "update buckets set anchor = coalesce(anchor, ?) where id = ?", finding_id, bucket
            )
            self._add_name(bucket_id(key), now, finding_id, joined_to=bucket)  # if it is a twin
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
               order by signature != ?1, device != ?4, operator != ?2, argument != ?3, found, id
               limit 1""",
            *(key, finding.case.operator, finding.argument, finding.device),
        )
        return rows[0] if rows else None

    def _count_hit(self, finding_id: str, bucket: str, environment_id: str, now: float) -> None:
        self._rows(
            """insert into hits values (?1, ?2, ?3, 1, ?4)
               on conflict do update set count = count + 1, last_seen = ?4""",
            *(finding_id, environment_id, self._counter, now),
        )
        self._rows("update buckets set hits = hits + 1, last_seen = ? where id = ?", now, bucket)
        if self._rows("select 1 from rechecks where finding = ? and result = 'passes'", finding_id):
            self._refresh(bucket)

    def _wants(self, bucket: str, finding: Finding, environment_id: str) -> bool:
        if finding.log:
            logs = [stored.finding.log for stored in self.findings(bucket) if stored.finding.log]
            return len(logs) < _MOST_LOGS and finding.log not in logs
        if (
            finding.kind in MILD_KINDS
            and finding.is_valid_on_cpu
            and not any(stored.finding.is_valid_on_cpu for stored in self.findings(bucket))
        ):
            return True
        # One that was never rerun on an earlier torch never will be, so it keeps no other out.
        kept = self._rows(
            """select operator, argument, kind, confirmed, step = 'observed', device
               from findings left join reruns on reruns.finding = id
               where bucket = ? and step != 'logged' and (tries not null or environment = ?)""",
            *(bucket, environment_id),
        )
        # A simulated case does not stand for a real GPU's, nor the other way round.
        kept = [row for row in kept if profile_of(row[5]).simulated == finding.profile.simulated]
        key = finding.case.operator, finding.argument, finding.kind
        alike = [row[3] for row in kept if row[:3] == key]
        if any(confirmed != 0 for confirmed in alike) or len(alike) >= _MOST_FLAKY_CASES:
            return False
        observed = sum(row[4] for row in kept)
        if finding.kind in MILD_KINDS:
            return bool(observed < _MOST_MILD_CASES)
        shown = {(base_name(row[0]), row[2]) for row in kept if row[3] != 0}
        is_new = (base_name(finding.case.operator), finding.kind) not in shown
        return bool(observed < (_MOST_CASES if is_new else _MOST_VARIED_CASES))

    def _add_finding(
        self,
        finding: Finding,
        bucket: str,
        step: Step,
        origin: StoredFinding | None,
        environment_id: str,
        schema: Callable[[str], Operator],
    ) -> str:
        body, origin_id = finding_to_json(finding), origin and origin.id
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
        self._put("reruns", finding=finding_id, **reruns._asdict(), saved=time.time())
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
                "insert or ignore into twins values (?, ?, ?)",
                stored.root,
                key,
                finding_to_json(twin),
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
        self,
        bucket: str,
        environment: Environment,
        result: RecheckResult,
        detail: str,
        simulated: bool = False,
    ) -> None:
        """It holds for the bucket's simulated findings alone, or else for all the others."""
        with self._transaction():
            sql = "select id, device from findings where bucket = ? and id = root"
            rows = self._rows(sql, self.resolve(bucket))
            alike = (id_ for id_, device in rows if profile_of(device).simulated == simulated)
            self.save_rechecks(bucket, environment, dict.fromkeys(alike, result), detail)

    def save_rechecks(
        self,
        bucket: str,
        environment: Environment,
        results: Mapping[str, RecheckResult],
        detail: str,
    ) -> None:
        """`results` are by finding."""
        with self._transaction():
            said = {"environment": self._environment_id(environment), "time": time.time()}
            for finding, result in results.items():
                self._put("rechecks", finding=finding, result=result, detail=detail, **said)
            self._refresh(self.resolve(bucket))

    def add_suspect(self, finding: Finding) -> None:
        with self._transaction():
            self._put(
                "suspects", id=digest(finding_to_json(finding)), body=finding_to_json(finding)
            )

    def drop_suspect(self, finding: Finding) -> None:
        with self._transaction():
            self._rows("delete from suspects where id = ?", digest(finding_to_json(finding)))

    def record_own_fault(self, summary: str, detail: str) -> None:
        log.error("opfuzz itself failed: %s\n%s", summary, detail)
        with self._transaction():
            self._rows(
                """insert into own_faults values (?1, ?2, ?3, 1, ?4)
                   on conflict (id) do update set hits = hits + 1, last_seen = ?4""",
                *(digest(mask(summary)), summary, detail[:_MOST_OWN_FAULT_CHARACTERS]),
                time.time(),
            )
            older = "select id from own_faults order by last_seen desc limit -1 offset ?"
            self._rows(f"delete from own_faults where id in ({older})", _MOST_OWN_FAULTS)
