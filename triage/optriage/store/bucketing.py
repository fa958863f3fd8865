"""Keeps the buckets in step with the findings and with what people decide."""

import itertools
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from optriage.base.errors import InputError
from optriage.case.codec import digest, to_json
from optriage.finding.codec import finding_from_json
from optriage.oracle.signature import bucket_id, signature
from optriage.store.database import Database
from optriage.store.grouping import Member, grouped, leaves_with
from optriage.store.lifecycle import Sighting
from optriage.store.reader import Reader
from optriage.store.records import Action, Decision, StoredFinding
from optriage.store.summary import blame_on, lead_among, summary


class Regrouping(NamedTuple):
    findings: int
    changed_signatures: int
    buckets_before: int
    buckets_after: int


class Bucketing:
    def __init__(self, reader: Reader, database: Database) -> None:
        self._reader, self._db = reader, database

    def mark(self, bucket: str, action: Action, *values: str) -> None:
        with self._db.transaction():
            bucket = self._reader.resolve(bucket)  # a running campaign may just have joined it
            self._decide(action, values, [bucket])
            self.refresh(bucket)

    def join(self, buckets: Sequence[str]) -> str:
        """Joins buckets, and returns the id of the oldest, which now has them all."""
        with self._db.transaction():
            self._decide("join", (), [*map(self._reader.resolve, buckets)])
            self.regroup()
        return self._reader.resolve(buckets[0])

    def split(self, bucket: str, action: Action, *values: str) -> list[str]:
        """Splits a bucket, and returns the ids of its parts. The cases that stay keep its id."""
        with self._db.transaction():
            bucket = self._reader.resolve(bucket)
            members, decision = self._members(bucket), self._decide(action, values, [bucket])
            if staying := [m for m in members if values and not leaves_with(m, decision)]:
                self.keep_id_with(staying[0].id, bucket, decision.time)
            self.regroup()
            parts = dict.fromkeys([bucket, *(self.bucket_of(member.id) for member in members)])
            if len(parts) == 1 and values:
                raise InputError(f"that would leave nothing in {bucket}")
            if len(parts) == 1:
                raise InputError(f"{bucket} has one signature; split it with --ops or --argument")
        return list(parts)

    def keep_id_with(self, finding: str, bucket: str, now: float) -> None:
        sql = "update buckets set anchor = ?, anchored = ? where id = ?"
        self._db.rows(sql, finding, now, bucket)

    def rebucket(self) -> Regrouping:
        """Works every signature out anew, by this version's rules."""
        count = "select count(*) from buckets where joined_to is null"
        with self._db.transaction():
            ((before,),), changed = self._db.rows(count), 0
            for table in ("findings", "twins"):
                for row, old, body in self._db.rows(f"select rowid, signature, body from {table}"):
                    if (new := signature(finding_from_json(body))) != old:
                        sql = f"update or replace {table} set signature = ? where rowid = ?"
                        self._db.rows(sql, new, row)
                        changed += table == "findings"
            self.regroup(refresh_all=True)
            ((findings,),) = self._db.rows("select count(*) from findings")
            return Regrouping(findings, changed, before, self._db.rows(count)[0][0])

    def _decide(self, action: Action, values: tuple[str, ...], buckets: Sequence[str]) -> Decision:
        findings = tuple(member.id for bucket in buckets for member in self._members(bucket))
        # Never before the last one, whatever the clock does: their order is their meaning.
        ((latest,),) = self._db.rows("select coalesce(max(time), 0) from decisions")
        decision = Decision(max(time.time(), latest + 1e-3), action, values, findings)
        body = to_json(decision)
        self._db.put("decisions", id=digest(body), time=decision.time, body=body)
        self._db.put_all("decided", ({"finding": f, "decision": digest(body)} for f in findings))
        return decision

    def _members(self, bucket: str | None = None) -> list[Member]:
        sql = f"""select id, signature, operator, argument, coalesce(part, '')
                  from findings left join parts on finding = id
                  where id = root {"and bucket = ?" if bucket else ""} order by found, id"""
        return [*map(Member._make, self._db.rows(sql, *filter(None, [bucket])))]

    def bucket_of(self, finding_id: str) -> str:
        """Returns a finding's bucket as of now: another job may have joined it to another."""
        return str(self._db.rows("select bucket from findings where id = ?", finding_id)[0][0])

    def add_name(
        self, id_: str, created: float | None, anchor: str | None, joined_to: str | None = None
    ) -> bool:
        """Stores an id, and returns False if it is taken."""
        is_free = not self._db.rows("select 1 from buckets where id = ?", id_)
        if is_free:
            names = {"id": id_, "created": created, "anchor": anchor, "joined_to": joined_to}
            self._db.put("buckets", **names, anchored=0, hits=0)
        return is_free

    def create_bucket(self, key: str, now: float) -> str:
        ids = (bucket_id(f"{key} #{n}" if n else key) for n in itertools.count())
        return next(id_ for id_ in ids if self.add_name(id_, now, None))

    def _name_for(self, first: Member) -> str:
        """Returns the id for a new bucket, from its signature where that id is free.

        A split leaves two buckets with one signature. The second is named after its part, or else
        its first finding, on which all merged copies agree.
        """
        ((found,),) = self._db.rows("select found from findings where id = ?", first.id)
        if self.add_name(plain := bucket_id(first.signature), found, first.id):
            return plain
        if first.part and self.add_name(
            of_part := bucket_id(f"{first.signature}: {first.part}"), found, first.id
        ):
            return of_part
        self.add_name(own := bucket_id(f"part {first.id}"), None, first.id)
        self._db.rows("update buckets set anchor = ?, joined_to = null where id = ?", first.id, own)
        return own

    def regroup(self, refresh_all: bool = False) -> None:
        twins = self._db.rows("select finding, signature from twins")
        present = dict(self._db.rows("select id, bucket from findings where id = root"))
        names = defaultdict(list)
        for anchor, *row in self._db.rows("select anchor, created, id, joined_to from buckets"):
            names[anchor].append(row)
        changed, kept = set(), set()
        members = self._members()
        age = {member.id: number for number, member in enumerate(members)}
        for group in grouped(members, twins, self._reader.decisions()):
            rows = [row for member in group for row in names[member.id]]
            dated = [row for row in rows if row[0] is not None]
            bucket = min(dated)[1] if dated else self._name_for(min(group, key=lambda m: age[m.id]))
            kept.add(bucket)
            for _, id_, joined_to in rows:
                if joined_to != (wanted := None if id_ == bucket else bucket):
                    self._db.rows("update buckets set joined_to = ? where id = ?", wanted, id_)
            for member in group:
                if present[member.id] != bucket or refresh_all:
                    self._db.rows(
                        "update findings set bucket = ? where root = ?", bucket, member.id
                    )
                    changed |= {bucket, present[member.id]}
        for bucket in kept if refresh_all else kept & changed:
            self.refresh(bucket)

    def _decisive_sightings(self, bucket: str, findings: Sequence[StoredFinding]) -> list[Sighting]:
        # A log has no call to recheck, and is settled with those that have, if one is as real.
        real = [stored for stored in findings if not stored.finding.profile.simulated]
        has_only_logs = bool(real) and all(stored.step == "logged" for stored in real)
        steps = "observed", "logged" if has_only_logs else "observed"
        decisive = {stored.id for stored in findings if stored.step in steps}
        return [
            sighting for sighting in self._reader.sightings(bucket) if sighting.finding in decisive
        ]

    def refresh(self, bucket: str) -> None:
        """Derives the bucket's own columns."""
        findings, reproducer = self._reader.findings(bucket), self._reader.reproducer(bucket)
        lead = lead_among(findings, reproducer, self._reader.mended(bucket))
        sightings, cause = self._decisive_sightings(bucket, findings), self._reader.cause(lead.id)
        summed = summary(
            findings, lead, reproducer, cause, self._reader.decisions(bucket), sightings
        )
        if part := self._reader.part(lead.root):
            summed.title += f" ({part})"
        if origin := self._reader.origin(bucket):
            blame_on(origin, summed, lead.finding)
        if summed.simulated:
            replays = self._reader.gpu_replays(bucket)
            summed.simulated = all(one.result != "same fault" for one in replays)
        self._db.rows(
            """update buckets set lead = ?2, summary = ?3, (hits, last_seen) =
                   (select sum(count), max(h.last_seen) from hits h
                    join findings f on f.id = finding where bucket = ?1)
               where id = ?1""",
            *(bucket, lead.id, msgspec.json.encode(summed).decode()),
        )
