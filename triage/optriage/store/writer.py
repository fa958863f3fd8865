"""Changes to the store. Each is one short immediate transaction."""

import os
import platform
import sqlite3
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from optriage.case.codec import digest, pack, to_json
from optriage.case.model import Case
from optriage.case.schema import Operator
from optriage.environment.devices import profile_of
from optriage.finding.cause import Cause
from optriage.finding.codec import finding_from_json, finding_to_json
from optriage.finding.model import Environment, Finding, Reruns
from optriage.finding.symptom import symptom_of
from optriage.oracle.signature import bucket_id, signature
from optriage.store.bucketing import Bucketing
from optriage.store.campaign_log import CampaignLog
from optriage.store.database import Database
from optriage.store.file import check_writable, connect
from optriage.store.keeping import Keeping
from optriage.store.learning import Learning
from optriage.store.parts import Parts
from optriage.store.reader import Reader
from optriage.store.records import RecheckResult, Step, StoredFinding, StoredReproducer


class Recorded(NamedTuple):
    bucket: str
    new_bucket: bool
    finding: str | None  # None where the bucket has such a case already, and only counts a hit


def columns_of(finding: Finding) -> dict[str, str]:
    """Derives the columns by which a finding is looked up."""
    columns = {"signature": signature(finding), "kind": finding.kind, "device": finding.device}
    return columns | {"operator": finding.case.operator, "argument": finding.argument}


class Writer(Reader):
    """Reads the store, and adds findings and what triage makes of them. Its parts do the rest."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__(connection)
        self.database = database = Database(self)
        self.bucketing = Bucketing(self, database)
        self.learning, self.campaign_log = Learning(database), CampaignLog(database)
        # Without new signatures after an upgrade, a known bug would get a second bucket.
        database.prepare(after_upgrade=self.bucketing.rebucket)
        self.parts, self._keeping = Parts(self, database, self.bucketing), Keeping(self)
        # A copy of the file counts hits under another name, so that merging can add the two up.
        inode = database.file and os.stat(database.file).st_ino
        self._counter = digest(ascii((platform.node(), database.file, inode)), 8)

    @classmethod
    def open(cls, path: Path, *, create: bool = False) -> Self:
        check_writable(path)
        return cls(connect(path, create=create))

    def record(
        self,
        finding: Finding,
        environment: Environment,
        schema: Callable[[str], Operator],
        part: str = "",
    ) -> Recorded:
        """Counts a hit, and keeps the finding if it is the first of its operator and argument.

        `part` is what another store has found it to leave unchecked.
        """
        key, now = signature(finding), time.time()
        with self.database.transaction():
            environment_id = self.database.environment_id(environment)
            nearest = self._nearest(key, finding, part)
            bucket = nearest[1] if nearest else self.bucketing.create_bucket(key, now)
            nearest_part = self.part(nearest[0]) if nearest else ""
            is_new_part = part not in ("", nearest_part)
            wants = self._keeping.wants
            if nearest and not is_new_part and not wants(bucket, finding, environment_id):
                self._count_hit(nearest[0], bucket, environment_id, now)
                return Recorded(bucket, False, None)
            alone = replace(finding, cases=finding.cases[-1:])
            step: Step = "logged" if finding.log else "observed"
            finding_id = self._add_finding(alone, bucket, step, None, environment_id, schema)
            self.rows(
                "update buckets set anchor = coalesce(anchor, ?) where id = ?", finding_id, bucket
            )
            self.bucketing.add_name(
                bucket_id(key), now, finding_id, joined_to=bucket
            )  # if it is a twin
            if history := finding.cases[:-1]:
                self.database.put("histories", finding=finding_id, cases=pack(history))
            if part or nearest_part:
                self.parts.put(finding_id, part or nearest_part, compared=bool(part))
            self._count_hit(finding_id, bucket, environment_id, now)
            self.bucketing.refresh(bucket)
            if is_new_part or any(d.action.startswith("split") for d in self.decisions(bucket)):
                self.bucketing.regroup()
            return Recorded(self.bucketing.bucket_of(finding_id), nearest is None, finding_id)

    def bucket_nearest(self, finding: Finding) -> str | None:
        """Returns the bucket that a finding would be counted in."""
        nearest = self._nearest(signature(finding), finding)
        return nearest[1] if nearest else None

    def _nearest(self, key: str, finding: Finding, part: str = "") -> tuple[str, str] | None:
        """Returns the stored finding that is most like this one, and its bucket."""
        rows = self.rows(
            """select id, bucket from findings
               where id in (select root from findings where signature = ?1
                            union select finding from twins where signature = ?1)
               order by signature != ?1, device != ?4, operator != ?2, argument != ?3, found, id""",
            *(key, finding.case.operator, finding.argument, finding.device),
        )
        if len({bucket for _, bucket in rows}) > 1 and self.part(rows[0][0]):
            symptom = symptom_of(finding)

            def distance(row: tuple[str, str]) -> tuple[bool, ...]:
                other = self._keeping.symptom(row[0])
                is_fixed = self.bucket(row[1]).observed == "fixed"
                unlike = symptom.is_plainly_not(other), is_fixed, symptom.place != other.place
                return part not in ("", self.part(row[0])), *unlike

            rows.sort(key=distance)
        return rows[0] if rows else None

    def _count_hit(self, finding_id: str, bucket: str, environment_id: str, now: float) -> None:
        self.rows(
            """insert into hits (finding, environment, counter, count, last_seen)
               values (?1, ?2, ?3, 1, ?4)
               on conflict (finding, environment, counter)
               do update set count = count + 1, last_seen = ?4""",
            *(finding_id, environment_id, self._counter, now),
        )
        self.rows("update buckets set hits = hits + 1, last_seen = ? where id = ?", now, bucket)
        if self.rows("select 1 from rechecks where finding = ? and result = 'passes'", finding_id):
            self.bucketing.refresh(bucket)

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
        row = {"id": finding_id, "bucket": bucket, "step": step, "origin": origin_id, "body": body}
        row |= {"root": origin.root if origin else finding_id, "environment": environment_id}
        self.database.table("findings").insert(
            row | columns_of(finding) | {"found": time.time()}, ignore=True
        )
        names = () if finding.log else {case.operator for case in finding.cases}
        self.database.put_all(
            "schemas", ({"operator": n, "body": to_json(schema(n))} for n in names)
        )
        return finding_id

    def with_history(self, stored: StoredFinding) -> Finding:
        """Returns the finding with the calls before it, which are kept until it is rerun."""
        for (cases,) in self.rows("select cases from histories where finding = ?", stored.id):
            earlier = msgspec.msgpack.decode(cases, type=tuple[Case, ...])
            return replace(stored.finding, cases=(*earlier, *stored.finding.cases))
        return stored.finding

    def save_reruns(self, stored: StoredFinding, reruns: Reruns) -> None:
        with self.database.transaction():
            self._save_reruns(stored.id, reruns)
            self.bucketing.refresh(self.bucketing.bucket_of(stored.id))

    def _save_reruns(self, finding_id: str, reruns: Reruns) -> None:
        self.database.put("reruns", finding=finding_id, **reruns._asdict(), saved=time.time())
        self.rows("delete from histories where finding = ?", finding_id)

    def save_derived(
        self,
        origin: StoredFinding,
        step: Step,
        finding: Finding,
        reruns: Reruns,
        environment: Environment,
        schema: Callable[[str], Operator],
    ) -> str:
        with self.database.transaction():
            bucket, environment_id = (
                self.bucketing.bucket_of(origin.id),
                self.database.environment_id(environment),
            )
            derived = self._add_finding(finding, bucket, step, origin, environment_id, schema)
            self._save_reruns(derived, reruns)
            if step == "isolated":  # the observed call did not fail alone
                self._save_reruns(origin.id, Reruns(1, 0, False))
            self.bucketing.refresh(bucket)
        return derived

    def add_twin(self, stored: StoredFinding, twin: Finding) -> None:
        """Records that `twin` is the same bug under another signature. It may join buckets."""
        if twin.change != stored.finding.change:  # a fix must not hide a regression
            return
        key = signature(twin)
        with self.database.transaction():
            nearest = self._nearest(key, twin)
            row = {"finding": stored.root, "signature": key, "body": finding_to_json(twin)}
            self.database.table("twins").insert(row, ignore=True)
            if nearest and nearest[1] != (bucket := self.bucketing.bucket_of(stored.id)):
                if part := self.part(stored.root) or self.part(nearest[0]):
                    for one in (bucket, nearest[1]):
                        self.parts.name(one, part)
                self.bucketing.regroup()
            if twin.outcome.blame.inside:
                self.bucketing.refresh(self.bucketing.bucket_of(stored.id))

    def save_reproducer(self, reproducer: StoredReproducer) -> None:
        public = self.finding(reproducer.finding).finding.case.via is not None
        with self.database.transaction():
            self.database.put(
                "reproducers", **reproducer._asdict(), public=public, saved=time.time()
            )
            self.bucketing.refresh(self.bucketing.bucket_of(reproducer.finding))

    def save_cause(self, finding_id: str, cause: Cause) -> None:
        with self.database.transaction():
            self.database.put("causes", finding=finding_id, body=to_json(cause))
            self.bucketing.refresh(self.bucketing.bucket_of(finding_id))

    def save_recheck(
        self,
        bucket: str,
        environment: Environment,
        result: RecheckResult,
        detail: str,
        simulated: bool = False,
    ) -> None:
        """Stores a result for the bucket's simulated findings alone, or else for all the others."""
        with self.database.transaction():
            sql = "select id, device from findings where bucket = ? and id = root"
            rows = self.rows(sql, self.resolve(bucket))
            alike = (id_ for id_, device in rows if profile_of(device).simulated == simulated)
            self.save_rechecks(bucket, environment, dict.fromkeys(alike, result), detail)

    def save_rechecks(
        self,
        bucket: str,
        environment: Environment,
        results: Mapping[str, RecheckResult],
        detail: str,
    ) -> None:
        """Stores a result for each finding in `results`."""
        with self.database.transaction():
            said = {"environment": self.database.environment_id(environment), "time": time.time()}
            for finding, result in results.items():
                self.database.put("rechecks", finding=finding, result=result, detail=detail, **said)
            self.bucketing.refresh(self.resolve(bucket))

    def save_gpu_replay(
        self, stored: StoredFinding, environment: Environment, result: RecheckResult, detail: str
    ) -> None:
        """Stores what a GPU has made of a simulated finding. A pass there is no fix."""
        with self.database.transaction():
            said = {"environment": self.database.environment_id(environment), "time": time.time()}
            self.database.put(
                "gpu_replays", finding=stored.id, result=result, detail=detail, **said
            )
            self.bucketing.refresh(self.resolve(stored.bucket))

    def add_suspect(self, finding: Finding) -> None:
        self.database.put("suspects", id=digest(body := finding_to_json(finding)), body=body)

    def drop_suspect(self, finding: Finding) -> None:
        """Goes by its content, since an older release has spelled that otherwise."""
        body = finding_to_json(finding)
        rows = self.rows("select id, body from suspects")
        alike = [(id_,) for id_, old in rows if finding_to_json(finding_from_json(old)) == body]
        self.database.run_each("delete from suspects where id = ?", alike)
