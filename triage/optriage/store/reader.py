"""Reads a database: its buckets, findings, corpus and figures."""

import functools
import json
import re
import sqlite3
import statistics
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, Self

import msgspec

from optriage.base.errors import InputError
from optriage.base.log import suppressed
from optriage.base.text import type_of_device
from optriage.case.codec import case_from_json, from_json
from optriage.case.model import Case
from optriage.case.schema import Operator, base_name
from optriage.case.validity import problem_with
from optriage.checks import check_of
from optriage.finding.cause import Cause
from optriage.finding.codec import finding_from_json
from optriage.finding.model import CRASH_KINDS, KINDS, Environment, Finding
from optriage.store.file import connect
from optriage.store.lifecycle import Sighting, passing, version_key
from optriage.store.ranking import best_first
from optriage.store.records import (
    RESULTS,
    Bucket,
    CheckCalls,
    Decision,
    GpuReplay,
    Progress,
    Recheck,
    Stats,
    StoredFinding,
    StoredOwnFault,
    StoredReproducer,
    SupportGap,
    UnjudgedCalls,
    UnjudgedSort,
)
from optriage.store.summary import oddity_of

# A joined bucket shows a script of its worst kind. Guard pages make memory and crash one.
_GRAVITY = " ".join(KINDS[2:])
_MOST_DECODED = 1024
_decode_bucket = msgspec.json.Decoder(Bucket).decode


class Reader:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self.lock = threading.RLock()  # a campaign's jobs share one connection
        self._environments: dict[str, Environment] = {}
        # Each step of triage reads its bucket's findings again, and checking one is slow.
        self._decoded = functools.lru_cache(_MOST_DECODED)(finding_from_json)

    @classmethod
    def open(cls, path: Path) -> Self:
        """Opens a database at one moment, whatever a running campaign changes meanwhile."""
        connection = connect(path, create=False)
        connection.execute("begin")
        return cls(connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.connection.close()

    def rows(self, sql: str, *values: object) -> list[Any]:
        with self.lock:
            return self.connection.execute(sql, values).fetchall()

    def resolve(self, prefix: str) -> str:
        """Returns the id of the one bucket whose id starts like this."""
        # A range, unlike a function of the id, uses the index.
        sql = """select distinct coalesce(joined_to, id) from buckets
                 where id between ?1 and ?1 || char(0x10ffff)"""
        matches = [id_ for (id_,) in self.rows(sql, prefix.lower())] if prefix else []
        if not matches:
            raise InputError(f"no bucket {prefix!r}; `opfuzz list --all` shows their ids")
        if len(matches) > 1:
            some = ", ".join(matches[:4]) + (", ..." if len(matches) > 4 else "")
            raise InputError(f"{prefix!r} starts {len(matches)} bucket ids ({some}); give more")
        return str(matches[0])

    def buckets(self) -> list[Bucket]:
        """Lists the buckets, best first."""
        sql = "select summary, hits, last_seen from buckets where joined_to is null"
        return sorted((self._bucket(*row) for row in self.rows(sql)), key=best_first)

    def bucket(self, bucket: str) -> Bucket:
        sql = "select summary, hits, last_seen from buckets where id = ?"
        return self._bucket(*self.rows(sql, bucket)[0])

    def _bucket(self, summary: str, hits: int, last_seen: float) -> Bucket:
        try:
            bucket = _decode_bucket(summary)
        except msgspec.DecodeError as error:
            raise InputError(f"the database holds a malformed bucket: {error}") from None
        if not re.fullmatch("[0-9a-f]+", bucket.id):  # ids end up in file names
            raise InputError(f"the database holds a malformed bucket id: {bucket.id!r}")
        bucket.hits, bucket.last_seen = hits, last_seen
        if not bucket.rule:  # as in format 1, which names no check either
            lead = self.lead(bucket.id).finding
            bucket.check, bucket.rule = bucket.check or lead.check, check_of(lead).rule(lead)
        if bucket.oddity is None:
            bucket.oddity = oddity_of(self.lead(bucket.id).finding)
        return bucket

    def findings(self, bucket: str) -> list[StoredFinding]:
        return self._findings("bucket = ?", bucket)

    def findings_of(self, operator: str) -> list[StoredFinding]:
        return self._findings("operator = ?", operator)

    def environments(self) -> list[Environment]:
        return [self.environment(id_) for (id_,) in self.rows("select id from environments")]

    def finding(self, finding_id: str) -> StoredFinding:
        return self._findings("id = ?", finding_id)[0]

    def lead(self, bucket: str) -> StoredFinding:
        """Returns the finding that stands for the bucket."""
        return self._findings("id = (select lead from buckets where id = ?)", bucket)[0]

    def _findings(self, condition: str, value: str) -> list[StoredFinding]:
        rows = self.rows(
            f"""select id, bucket, step, origin, environment, found, body, coalesce(tries, 0),
                       coalesce(reproduced, 0), confirmed, root
                from findings left join reruns on reruns.finding = id
                where {condition} order by found, id""",
            value,
        )
        return [
            StoredFinding._make((*row[:6], self._decoded(row[6]), *row[7:9], bool(row[9]), row[10]))
            for row in rows
        ]

    def has_confirmed_like(self, stored: StoredFinding) -> bool:
        """Whether a case with its signature was confirmed on its device, in its environment."""
        sql = """select 1 from findings ours
                 join findings other using (signature, environment, device)
                 join reruns on reruns.finding = other.id where ours.id = ? and confirmed limit 1"""
        return bool(self.rows(sql, stored.id))

    def signatures(self, bucket: str) -> list[str]:
        sql = """select signature from findings where bucket = ?1 and id = root union
                 select t.signature from twins t join findings on id = finding where bucket = ?1"""
        return [signature for (signature,) in self.rows(sql, bucket)]

    def twins(self, bucket: str) -> list[Finding]:
        sql = "select t.body from twins t join findings on id = finding where bucket = ?"
        return [self._decoded(body) for (body,) in self.rows(f"{sql} order by found", bucket)]

    def origin(self, bucket: str) -> Finding | None:
        """Returns the finding of the operator whose fault the bucket's others pass on."""
        return next((twin for twin in self.twins(bucket) if twin.outcome.blame.inside), None)

    def part(self, root: str) -> str:
        """Says what a finding leaves unchecked, if its function is known to lack several checks."""
        sql = "select part from parts where finding = ?"
        return next((str(part) for (part,) in self.rows(sql, root)), "")

    def other_parts(self, bucket: str) -> list[str]:
        """Lists the buckets of the other checks that are missing in this one's function."""
        sql = """select distinct bucket from findings join parts on finding = id
                 where part != '' and bucket != ?1
                 and signature in (select signature from findings where bucket = ?1)"""
        return [other for (other,) in self.rows(sql, bucket)]

    def uncompared(self, bucket: str) -> list[StoredFinding]:
        """Lists the confirmed cases that may yet turn out to lack another check than the lead."""
        compared = "select finding from parts where compared"
        roots = self._findings(f"bucket = ? and id = root and id not in ({compared})", bucket)
        return [stored for stored in roots if stored.confirmed]

    def cause(self, finding_id: str) -> Cause | None:
        for (body,) in self.rows("select body from causes where finding = ?", finding_id):
            cause = from_json(body, Cause)
            check_cases(filter(None, [cause.mended]))
            return cause
        return None

    def decisions(self, bucket: str | None = None) -> list[Decision]:
        """Lists the decisions on a bucket, oldest first."""
        of_bucket = """where id in
            (select decision from decided join findings on id = finding where bucket = ?)"""
        sql = f"select body from decisions {of_bucket if bucket else ''} order by time, id"
        return [from_json(body, Decision) for (body,) in self.rows(sql, *filter(None, [bucket]))]

    def rechecks(self, bucket: str) -> list[Recheck]:
        """Lists the rechecks of a bucket, oldest first."""
        sql = """select distinct time, r.environment, result, detail
                 from rechecks r join findings on id = finding where bucket = ? order by time"""
        worst_last = sorted(self.rows(sql, bucket), key=lambda row: (row[0], -_mildness(row[2])))
        by_time = {
            time: Recheck(time, self.environment(environment).torch, *rest)
            for time, environment, *rest in worst_last
        }
        return list(by_time.values())

    def gpu_replays(self, bucket: str) -> list[GpuReplay]:
        """Lists what real GPUs have made of a simulated bucket's script, oldest first."""
        sql = """select r.environment, result, detail
                 from gpu_replays r join findings on id = finding where bucket = ? order by time"""
        rows = self.rows(sql, bucket)
        return [GpuReplay(self.environment(one).hardware, *rest) for one, *rest in rows]

    def sightings(self, bucket: str) -> list[Sighting]:
        """Lists when each finding's call was seen to fail, or to pass."""
        rows = self.rows(
            """with ours as (select id, environment, found, step from findings where bucket = ?)
               select environment, found, true, id from ours
               union all select environment, saved, true, id from reruns join ours on id = finding
                   where confirmed and step = 'minimized'
               union all select h.environment, last_seen, true, id
                   from hits h join ours on id = finding
               union all select r.environment, time, result != 'passes', id
                   from rechecks r join ours on id = finding
                   where result in ('passes', 'same fault')""",
            bucket,
        )
        return [Sighting(version_key(self.environment(e).torch), *rest) for e, *rest in rows]

    def mended(self, bucket: str) -> set[str]:
        """Returns the findings whose calls pass now, in a bucket that has others which do not."""
        sql = "select 1 from rechecks join findings on id = finding where bucket = ? and result = ?"
        if not self.rows(f"{sql} limit 1", bucket, "passes"):
            return set()
        passed, findings = passing(self.sightings(bucket)), self.findings(bucket)
        mended = {stored.id for stored in findings if passed & {stored.id, stored.root}}
        return mended if any(s.confirmed and s.id not in mended for s in findings) else set()

    def reproducer(self, bucket: str) -> StoredReproducer | None:
        """Returns the bucket's best reproducer.

        Triage saves one only if it is better, so older ones compete only after a join. One missing
        check faults in several of a device's kernels, and the first stays the title.
        """
        sql = """select finding, form, script, verified, minimize_seconds, shows_when_aligned
                 from reproducers join findings on id = finding where bucket = ?1
                 order by verified desc, instr(?2, kind), device != 'cpu' and signature != (
                     select f.signature from findings f join buckets b on f.id = b.anchor
                     where b.id = ?1
                 ), public desc, root in (
                     select finding from twins where instr(body, '"inside":')
                 ), saved desc, id"""
        mended = self.mended(bucket)
        for finding, form, script, verified, seconds, aligned in self.rows(sql, bucket, _GRAVITY):
            if finding not in mended:
                shows = None if aligned is None else bool(aligned)
                return StoredReproducer(finding, form, script, bool(verified), seconds, shows)
        return None

    def environment(self, environment_id: str) -> Environment:
        if environment_id not in self._environments:
            ((body,),) = self.rows("select body from environments where id = ?", environment_id)
            self._environments[environment_id] = from_json(body, Environment)
        return self._environments[environment_id]

    def operator(self, name: str) -> Operator:
        ((body,),) = self.rows("select body from schemas where operator = ?", name)
        operator = from_json(body, Operator)
        if operator.name != name or not all(p.name.isidentifier() for p in operator.parameters):
            raise InputError(f"the database holds a malformed schema of {name}")  # for a script
        return operator

    def unconfirmed_findings(self) -> list[str]:
        """Ids of the findings that were never rerun, oldest first."""
        sql = """select id from findings
                 where step != 'logged' and id not in (select finding from reruns) order by found"""
        return [finding_id for (finding_id,) in self.rows(sql)]

    def suspects(self) -> list[Finding]:
        """Timeouts and growth that no rerun has yet shown to be hangs or leaks."""
        return [finding_from_json(body) for (body,) in self.rows("select body from suspects")]

    def corpus(self, operators: Iterable[str] | None = None) -> Iterator[tuple[str, bool, str]]:
        """Yields each case's operator, whether it was accepted, and its JSON, shortest first."""
        if operators is None:
            operators = [name for (name,) in self.rows("select distinct operator from corpus")]
        sql = "select operator, accepted, body from corpus where operator = ?"
        for operator in operators:
            yield from self.rows(f"{sql} order by length(body), id", operator)

    def accepted_calls(self, operator: str) -> list[Case]:
        cases = []
        for _, accepted, body in self.corpus([operator]):
            with suppressed(InputError):
                cases += [case_from_json(body)] if accepted else []
        return [case for case in cases if not case.via]

    def calls_by_operator(self) -> dict[str, tuple[int, int]]:
        sql = "select operator, sum(calls), sum(accepted) from operator_calls group by operator"
        return {operator: (calls, accepted) for operator, calls, accepted in self.rows(sql)}

    def calls_by_device(self) -> dict[tuple[str, str], tuple[int, int]]:
        """Calls and accepted calls, by operator and device type."""
        devices = {c["id"]: type_of_device(c["settings"]["devices"][0]) for c in self.campaigns()}
        totals: dict[tuple[str, str], tuple[int, int]] = {}
        sql = "select campaign, operator, calls, accepted from operator_calls"
        for campaign, operator, calls, accepted in self.rows(sql):
            before = totals.get((operator, devices[campaign]), (0, 0))
            totals[operator, devices[campaign]] = before[0] + calls, before[1] + accepted
        return totals

    def progress(self) -> list[Progress]:
        sql = """select campaign, started, p.seconds, p.blocks
                 from progress p join campaigns on id = campaign order by started, p.seconds"""
        return [*map(Progress._make, self.rows(sql))]

    def support_gaps(self) -> dict[str, list[SupportGap]]:
        """Lists the support gaps of each operator."""
        gaps = defaultdict(list)
        for operator, *rest in self.rows("select operator, device, message from support_gaps"):
            gaps[operator].append(SupportGap(*rest))
        return dict(gaps)

    def unjudged_calls(self, sort: UnjudgedSort) -> dict[str, list[UnjudgedCalls]]:
        """Lists each operator's calls that got no verdict, the commonest reason first."""
        if not self._has_table(f"{sort}_calls"):
            return {}
        sql = f"""select operator, reason, sum(calls) from {sort}_calls
                  group by operator, reason order by 3 desc"""
        calls = defaultdict(list)
        for operator, *rest in self.rows(sql):
            calls[operator].append(UnjudgedCalls(*rest))
        return dict(calls)

    def _has_table(self, name: str) -> bool:
        """Whether the file has this table. An older one may not, since only a writer migrates."""
        return bool(self.rows("select 1 from sqlite_master where name = ?", name))

    def check_calls(self) -> dict[str, CheckCalls]:
        sql = "select name, sum(ran), sum(skipped), sum(unjudged) from check_calls group by name"
        rows = self.rows(sql) if self._has_table("check_calls") else []
        return {name: CheckCalls(*counts) for name, *counts in rows}

    def _by_reason(self, sort: UnjudgedSort) -> Counter[str]:
        totals: Counter[str] = Counter()
        for one in chain.from_iterable(self.unjudged_calls(sort).values()):
            totals[one.reason] += one.calls
        return totals

    def stats(self) -> Stats:
        calls = self.calls_by_operator().values()
        campaigns = self.campaigns()
        total_calls = sum(made for made, _ in calls)
        worker_seconds = sum(campaign["worker_seconds"] for campaign in campaigns)
        listed = [bucket for bucket in self.buckets() if bucket.listed_by_default]
        crashes = [b for b in listed if b.kind in CRASH_KINDS and b.is_confirmed]
        seconds = [s for (s,) in self.rows("select minimize_seconds from reproducers")]
        own_faults = self.rows("select summary, detail, hits from own_faults order by hits desc")
        torch = campaigns[-1]["environment"]["torch"] if campaigns else None
        time_spent: Counter[str] = Counter()
        for campaign in campaigns:
            time_spent.update(campaign["time_spent"])
        voided = self._by_reason("voided")
        judged = total_calls - voided.total()
        return Stats(
            calls=total_calls,
            accepted=sum(accepted for _, accepted in calls),
            voided=dict(voided.most_common()),
            uncompared=dict(self._by_reason("uncompared").most_common()),
            calls_per_second=round(judged / worker_seconds, 1) if worker_seconds else 0.0,
            overloads_called=sum(made > 0 for made, _ in calls),
            overloads_accepted=sum(accepted > 0 for _, accepted in calls),
            blocks=max(
                (c["blocks"] for c in campaigns if c["environment"]["torch"] == torch), default=0
            ),
            time_spent={name: round(seconds, 1) for name, seconds in time_spent.items()},
            restarts=sum(campaign["restarts"] for campaign in campaigns),
            corpus=self.rows("select count(*) from corpus")[0][0],
            buckets=dict(Counter(bucket.kind for bucket in listed)),
            crashing_operators=len({base_name(o) for b in crashes for o in b.confirmed_operators}),
            faulting_functions=len({bucket.frames[0] for bucket in crashes if bucket.frames}),
            public_buckets=sum(bucket.public is not None for bucket in listed),
            causes=dict(Counter(bucket.cause for bucket in listed if bucket.cause)),
            scripts=dict(
                Counter(b.script if b.verified else "unverified" for b in listed if b.script)
            ),
            median_minimize_seconds=round(statistics.median(seconds), 2) if seconds else None,
            own_faults=[StoredOwnFault(*row) for row in own_faults],
            campaigns=campaigns,
            checks=self.check_calls(),
        )

    def campaigns(self) -> list[dict[str, Any]]:
        columns = ("started", "ending", "seconds", "worker_seconds", "blocks", "restarts")
        rows = self.rows(
            f"""select c.id, settings, body, time_spent, {", ".join(columns)} from campaigns c
                join environments e on e.id = environment order by started, c.id"""
        )
        return [
            {"id": id_, "settings": json.loads(settings), "environment": json.loads(environment)}
            | dict(zip(columns, rest, strict=True))
            | {"time_spent": json.loads(spent)}
            for id_, settings, environment, spent, *rest in rows
        ]


def check_cases(cases: Iterable[Case]) -> None:
    """Refuses invalid cases. A database may come from anyone, and its names end up in scripts."""
    for problem in filter(None, map(problem_with, cases)):
        raise InputError(f"the database holds a malformed case: {problem}")


def _mildness(result: str) -> int:
    return [*RESULTS, result].index(result)
