"""Queries."""

import json
import sqlite3
import statistics
import threading
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, Self

from optriage._codec import from_json
from optriage._errors import InputError
from optriage._finding import KINDS, Environment, Finding
from optriage._schema import Operator, base_name
from optriage._store.file import connect
from optriage._store.records import (
    Bucket,
    OwnFault,
    Stats,
    StoredFinding,
    StoredReproducer,
    SupportGap,
)
from optriage._validity import problem_with

_STATUS_ORDER = {"confirmed": 0, "new": 1, "flaky": 2}


class Reader:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._lock = threading.RLock()  # a campaign's jobs share one connection

    @classmethod
    def open(cls, path: Path) -> Self:
        return cls(connect(path, create=False))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._connection.close()

    def _rows(self, sql: str, *values: object) -> list[Any]:
        with self._lock:
            return self._connection.execute(sql, values).fetchall()

    def resolve(self, prefix: str) -> str:
        """The id of the one bucket whose id starts like this."""
        sql = "select distinct coalesce(joined_to, id) from buckets where substr(id, 1, ?) = ?"
        matches = [id_ for (id_,) in self._rows(sql, len(prefix), prefix.lower())] if prefix else []
        if not matches:
            raise InputError(f"no bucket {prefix!r}; `opfuzz list --all` shows their ids")
        if len(matches) > 1:
            some = ", ".join(matches[:4]) + (", ..." if len(matches) > 4 else "")
            raise InputError(f"{prefix!r} starts {len(matches)} bucket ids ({some}); give more")
        return str(matches[0])

    def buckets(self, only: str | None = None) -> list[Bucket]:
        """Worst first."""
        rows = self._rows(
            """select b.id, kind, detail, title, status, hits, expected, frames, first_seen,
                      last_seen, coalesce(tries, 0), coalesce(reproduced, 0), form, verified
               from buckets b left join reruns on reruns.finding = b.lead
               left join reproducers on reproducers.bucket = b.id
               where joined_to is null and (?1 is null or b.id = ?1)""",
            only,
        )
        cases = defaultdict(list)
        for bucket, *rest in self._rows(
            """select bucket, operator, device, confirmed, reproduced
               from findings left join reruns on reruns.finding = id
               where ?1 is null or bucket = ?1 order by found""",
            only,
        ):
            cases[bucket].append(rest)
        buckets = [_bucket(row, cases[row[0]]) for row in rows]
        return sorted(buckets, key=_worst_first)

    def findings(self, bucket: str) -> list[StoredFinding]:
        return self._findings("bucket = ?", bucket)

    def finding(self, finding_id: str) -> StoredFinding:
        return self._findings("id = ?", finding_id)[0]

    def lead(self, bucket: str) -> StoredFinding:
        """The finding that stands for the bucket."""
        return self._findings("id = (select lead from buckets where id = ?)", bucket)[0]

    def _findings(self, condition: str, value: str) -> list[StoredFinding]:
        rows = self._rows(
            f"""select id, bucket, step, origin, environment, found, body, coalesce(tries, 0),
                       coalesce(reproduced, 0), confirmed
                from findings left join reruns on reruns.finding = id
                where {condition} order by found""",
            value,
        )
        return [
            StoredFinding._make((*row[:6], _finding(row[6]), *row[7:9], bool(row[9])))
            for row in rows
        ]

    def signatures(self, bucket: str) -> list[str]:
        return [
            s for (s,) in self._rows("select signature from signatures where bucket = ?", bucket)
        ]

    def reproducer(self, bucket: str) -> StoredReproducer | None:
        sql = """select finding, form, script, verified, minimize_seconds, shows_when_aligned
                 from reproducers where bucket = ?"""
        for finding, form, script, verified, seconds, aligned in self._rows(sql, bucket):
            shows = None if aligned is None else bool(aligned)
            return StoredReproducer(finding, form, script, bool(verified), seconds, shows)
        return None

    def environment(self, environment_id: str) -> Environment:
        ((body,),) = self._rows("select body from environments where id = ?", environment_id)
        return from_json(body, Environment)

    def operator(self, name: str) -> Operator:
        ((body,),) = self._rows("select body from schemas where operator = ?", name)
        return from_json(body, Operator)

    def unconfirmed_findings(self) -> list[str]:
        """Ids of the findings that were never rerun, oldest first."""
        sql = "select id from findings where id not in (select finding from reruns) order by found"
        return [finding_id for (finding_id,) in self._rows(sql)]

    def suspects(self) -> list[Finding]:
        """Timeouts that no rerun has yet shown to be hangs."""
        return [_finding(body) for (body,) in self._rows("select body from suspects")]

    def corpus(self) -> list[tuple[str, bool, str]]:
        """Operator, whether the call was accepted, and the case as JSON."""
        return self._rows("select operator, accepted, body from corpus order by rowid")

    def calls_by_operator(self) -> dict[str, tuple[int, int]]:
        sql = "select operator, sum(calls), sum(accepted) from operator_calls group by operator"
        return {operator: (calls, accepted) for operator, calls, accepted in self._rows(sql)}

    def support_gaps(self) -> dict[str, list[SupportGap]]:
        """By operator."""
        gaps = defaultdict(list)
        for operator, *rest in self._rows("select operator, device, message from support_gaps"):
            gaps[operator].append(SupportGap(*rest))
        return dict(gaps)

    def stats(self) -> Stats:
        calls = self.calls_by_operator().values()
        campaigns = self._campaigns()
        total_calls = sum(made for made, _ in calls)
        worker_seconds = sum(campaign["worker_seconds"] for campaign in campaigns)
        listed = [bucket for bucket in self.buckets() if bucket.listed_by_default]
        crashes = [b for b in listed if b.kind in ("memory", "crash") and b.status == "confirmed"]
        seconds = [s for (s,) in self._rows("select minimize_seconds from reproducers")]
        own_faults = self._rows("select summary, detail, hits from own_faults order by hits desc")
        return Stats(
            calls=total_calls,
            accepted=sum(accepted for _, accepted in calls),
            calls_per_second=round(total_calls / worker_seconds, 1) if worker_seconds else 0.0,
            overloads_called=sum(made > 0 for made, _ in calls),
            overloads_accepted=sum(accepted > 0 for _, accepted in calls),
            blocks=max((campaign["blocks"] for campaign in campaigns), default=0),
            restarts=sum(campaign["restarts"] for campaign in campaigns),
            corpus=self._rows("select count(*) from corpus")[0][0],
            buckets=dict(Counter(bucket.kind for bucket in listed)),
            crashing_operators=len({base_name(o) for b in crashes for o in b.confirmed_operators}),
            faulting_functions=sum(bool(bucket.frames) for bucket in crashes),
            scripts=dict(
                Counter(b.script if b.verified else "unverified" for b in listed if b.script)
            ),
            median_minimize_seconds=round(statistics.median(seconds), 2) if seconds else None,
            own_faults=[OwnFault(*row) for row in own_faults],
            campaigns=campaigns,
        )

    def _campaigns(self) -> list[dict[str, Any]]:
        columns = ("started", "ending", "seconds", "worker_seconds", "blocks", "restarts")
        rows = self._rows(
            f"""select c.id, settings, body, {", ".join(columns)}
                from campaigns c join environments e on e.id = environment order by started"""
        )
        return [
            {"id": id_, "settings": json.loads(settings), "environment": json.loads(environment)}
            | dict(zip(columns, rest, strict=True))
            for id_, settings, environment, *rest in rows
        ]


def _finding(body: str) -> Finding:
    """A database may come from anyone, and the names in its cases end up in scripts."""
    finding = from_json(body, Finding)
    for problem in filter(None, map(problem_with, finding.cases)):
        raise InputError(f"the database holds a malformed case: {problem}")
    return finding


def _bucket(row: Any, cases: list[list[Any]]) -> Bucket:
    id_, kind, detail, title, status, hits, expected, frames, first, last, *rest = row
    tries, reproduced, form, verified = rest
    # An operator whose only case never failed again may have been a bystander.
    failing = [operator for operator, _, _, again in cases if again != 0]
    return Bucket(
        id=id_,
        kind=kind,
        detail=detail,
        title=title,
        status=status,
        operators=list(dict.fromkeys(failing or [operator for operator, *_ in cases])),
        confirmed_operators=list(dict.fromkeys(op for op, _, confirmed, _ in cases if confirmed)),
        devices=sorted({device for _, device, *_ in cases}),
        hits=hits,
        tries=tries,
        reproduced=reproduced,
        minimized=form is not None,
        script=form,
        verified=bool(verified),
        expected=expected is not None,
        expected_because=expected,
        frames=json.loads(frames),
        first_seen=first,
        last_seen=last,
    )


def _worst_first(bucket: Bucket) -> tuple[object, ...]:
    order = KINDS.index(bucket.kind), bucket.detail != "write", _STATUS_ORDER[bucket.status]
    return *order, bucket.title, bucket.id
