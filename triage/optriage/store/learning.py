"""What campaigns learn, so that the next one carries on: corpus, coverage and schedule."""

import time
import zlib
from collections.abc import Iterable, Mapping
from typing import Annotated, NamedTuple

import msgspec

from optriage.base.errors import InputError
from optriage.case.codec import digest, from_json, to_json
from optriage.case.model import Case
from optriage.store.database import Database

# A library under development is a new build each day, and only the last few are met again.
_MOST_BUILDS = 8
_MOST_BLOCKS = 1 << 28

Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 53)]
_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e15)]


class OperatorRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    """An operator's place in the schedule, on one build."""

    calls: Count = 0
    accepted_calls: Count = 0
    errors: tuple[Count, ...] = ()
    avoid: dict[Count, Count] = {}
    reward: _Amount = 0.0
    wasted: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    virtual_time: _Amount = 0.0
    stride: _Amount = 0.0  # what its last slice added to that
    refused: bool = False
    measured: bool = False  # its stored cases have all run on this build


class LearnedCase(NamedTuple):
    id: str
    body: str


def unpacked_coverage(blob: bytes) -> bytes:
    try:
        return zlib.decompressobj().decompress(blob, _MOST_BLOCKS)
    except zlib.error as error:
        raise InputError(f"the database holds malformed coverage: {error}") from None


def joined_coverage(first: bytes | bytearray, second: bytes) -> bytes:
    joined = int.from_bytes(first, "little") | int.from_bytes(second, "little")
    return joined.to_bytes(max(len(first), len(second)), "little")


class Learning:
    def __init__(self, database: Database) -> None:
        self._db = database

    def add_to_corpus(self, cases: Iterable[tuple[Case, bool]], device_type: str = "") -> None:
        """Stores cases, each with whether its call was accepted.

        Only a campaign on `device_type` may prune one, and none if a user gave it or two learned
        it.
        """
        bodies = [(case.operator, accepted, to_json(case)) for case, accepted in cases]
        with self._db.transaction():
            self._db.run_each(
                """insert into corpus (id, operator, accepted, body, device, needed)
                   values (?, ?, ?, ?, ?, 0)
                   on conflict (id) do update set device = '' where device != excluded.device""",
                ((digest(row[2]), *row, device_type) for row in bodies),
            )
            if not device_type:  # these have not run on any build yet
                self._db.run_each(
                    "update schedule set body = json_remove(body, '$.measured') where operator = ?",
                    {row[:1] for row in bodies},
                )

    def routes(self) -> list[str]:
        """Lists the routes that were recorded, as JSON."""
        sql = """select body from corpus where device = '' and instr(body, '"route":{"links"')"""
        return [body for (body,) in self._db.rows(sql)]

    def has_learned_cases(self) -> bool:
        return bool(self._db.rows("select 1 from corpus where device != '' limit 1"))

    def learned_counts(self, device_type: str) -> list[tuple[str, int, int]]:
        """Counts each operator's cases, and how many of them a pruning has found needed."""
        sql = "select operator, count(*), sum(needed) from corpus where device = ? group by 1"
        return self._db.rows(sql, device_type)

    def learned_cases(self, device_type: str, operator: str) -> list[LearnedCase]:
        """Lists the cases that campaigns have learned, the shortest first."""
        sql = """select id, body from corpus where operator = ? and device = ?
                 order by length(body), id"""
        return [*map(LearnedCase._make, self._db.rows(sql, operator, device_type))]

    def prune_corpus(self, needed: Iterable[str], spare: Iterable[str]) -> None:
        with self._db.transaction():
            run = self._db.run_each
            run("update corpus set needed = 1 where id = ?", ((id_,) for id_ in needed))
            run("delete from corpus where id = ? and device != ''", ((id_,) for id_ in spare))

    def coverage(self, build: str) -> bytes:
        """Returns the build's coverage, a byte for each block, or nothing."""
        rows = self._db.rows("select blocks from coverage where build = ?", build)
        return unpacked_coverage(rows[0][0]) if rows else b""

    def save_coverage(self, build: str, seen: bytes) -> None:
        with self._db.transaction():
            blocks = zlib.compress(joined_coverage(self.coverage(build), seen), 1)
            self._db.put("coverage", build=build, blocks=blocks, saved=time.time())
            older = "select build from coverage order by saved desc limit -1 offset ?"
            for (old,) in self._db.rows(older, _MOST_BUILDS):
                for table in ("schedule", "coverage"):
                    self._db.rows(f"delete from {table} where build = ?", old)

    def schedule(self, build: str) -> dict[str, OperatorRecord]:
        rows = self._db.rows("select operator, body from schedule where build = ?", build)
        return {operator: from_json(body, OperatorRecord) for operator, body in rows}

    def save_schedule(self, build: str, records: Mapping[str, OperatorRecord]) -> None:
        rows = (
            {"operator": name, "calls": r.calls, "body": to_json(r)} for name, r in records.items()
        )
        self._db.put_all("schedule", (row | {"build": build} for row in rows))
