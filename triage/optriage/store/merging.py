"""Adds another database to this one.

Each table has a rule that gives the same rows in any order and however often it is applied, and
the buckets are then derived anew. The other database is data: every row is checked first.
"""

import json
import re
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from optriage.base.errors import InputError
from optriage.case.codec import case_from_json, digest, from_json
from optriage.case.model import Case
from optriage.case.schema import Operator
from optriage.finding.cause import Cause
from optriage.finding.codec import finding_from_json
from optriage.finding.model import Environment, Form
from optriage.oracle.signature import signature
from optriage.store.file import connect, database_error
from optriage.store.learning import Count, OperatorRecord, joined_coverage, unpacked_coverage
from optriage.store.reader import check_cases
from optriage.store.records import Decision, RecheckResult, Step
from optriage.store.writer import Writer

Row = dict[str, Any]
_Id = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]+\Z")]
_Time = Annotated[float, msgspec.Meta(ge=0, le=1e11)]


class _Settings(msgspec.Struct):
    """What commands read of a campaign's."""

    devices: Annotated[list[str], msgspec.Meta(min_length=1)]
    jobs: int
    seed: int
    missing: list[str]


class _Table(NamedTuple):
    name: str
    key: tuple[str, ...]
    columns: dict[str, Any]  # with their types
    join: Callable[[Row, Row], Row]  # of two rows with one key
    check: Callable[[Row], object] = lambda row: None  # may fill in what is derived


def _greater(*columns: str) -> Callable[[Row, Row], Row]:
    """By these columns, and then by all, so that no tie is left to the order of merging."""

    def rank(row: Row) -> tuple[object, ...]:
        return *(row[column] for column in columns), repr(sorted(row.items()))

    return lambda ours, theirs: max(ours, theirs, key=rank)


def _each(**picks: Callable[[Any, Any], Any]) -> Callable[[Row, Row], Row]:
    """The other columns follow from the key."""
    return lambda ours, theirs: ours | {c: pick(ours[c], theirs[c]) for c, pick in picks.items()}


def _longer(first: str, second: str) -> str:
    """A later schema has more parameters, and a cause that was found more to say."""
    return max(first, second, key=lambda text: (len(text), text))


def _join_campaigns(ours: Row, theirs: Row) -> Row:
    def progress(row: Row) -> tuple[object, ...]:
        spent = sum(json.loads(row["time_spent"]).values())
        return row["ending"] != "unfinished", row["seconds"], spent, repr(sorted(row.items()))

    return max(ours, theirs, key=progress)


def _join_names(ours: Row, theirs: Row) -> Row:
    latest = min(ours, theirs, key=lambda row: (-row["anchored"], row["anchor"]))
    dates = [row["created"] for row in (ours, theirs) if row["created"] is not None]
    return latest | {"created": min(dates, default=None)}


def _join_blocks(first: bytes, second: bytes) -> bytes:
    return zlib.compress(joined_coverage(*map(unpacked_coverage, (first, second))), 1)


def _check_id(row: Row, content: str) -> None:
    if row["id"] != digest(content):
        raise InputError("its content is not what its id says")


def _check_body(kind: type) -> Callable[[Row], None]:
    def check(row: Row) -> None:
        from_json(row["body"], kind)
        if "id" in row:
            _check_id(row, row["body"])

    return check


def _check_campaign(row: Row) -> None:
    msgspec.convert(json.loads(row["settings"]), _Settings)
    msgspec.json.decode(row["time_spent"], type=dict[str, _Time])


def _check_case(row: Row) -> None:
    row["operator"] = case_from_json(row["body"]).operator
    _check_id(row, row["body"])


def _check_finding(row: Row) -> None:
    finding = finding_from_json(row["body"])
    _check_id(row, f"{row['step']} {row['origin']} {row['environment']} {row['body']}")
    row |= {"signature": signature(finding), "kind": finding.kind, "device": finding.device}
    row |= {"operator": finding.case.operator, "argument": finding.argument}


def _check_twin(row: Row) -> None:
    row["signature"] = signature(finding_from_json(row["body"]))


def _check_suspect(row: Row) -> None:
    finding_from_json(row["body"])
    _check_id(row, row["body"])


def _check_decision(row: Row) -> None:
    decision = from_json(row["body"], Decision)
    _check_id(row, row["body"])
    row["time"] = msgspec.convert(decision.time, _Time)
    if decision.action == "note" and not decision.values:
        raise InputError("a note has no text")


def _check_cause(row: Row) -> None:
    check_cases(filter(None, [from_json(row["body"], Cause).mended]))


def _check_history(row: Row) -> None:
    check_cases(msgspec.msgpack.decode(row["cases"], type=tuple[Case, ...]))


def _table(
    name: str, key: str, join: Callable[[Row, Row], Row], check: Any = None, /, **columns: Any
) -> _Table:
    return _Table(name, tuple(key.split()), columns, join, *filter(None, [check]))


# fmt: off
TABLES = (
    _table("environments", "id", _each(), _check_body(Environment), id=_Id, body=str),
    _table("schemas", "operator", _each(body=_longer), _check_body(Operator),
           operator=str, body=str),
    _table("campaigns", "id", _join_campaigns, _check_campaign,
           id=_Id, environment=_Id, settings=str, started=_Time, ending=str, seconds=_Time,
           worker_seconds=_Time, blocks=Count, restarts=Count, time_spent=str),
    _table("operator_calls", "campaign operator", _greater("calls"),
           campaign=_Id, operator=str, calls=Count, accepted=Count),
    _table("voided_calls", "campaign operator reason", _greater("calls"),
           campaign=_Id, operator=str, reason=str, calls=Count),
    _table("uncompared_calls", "campaign operator reason", _greater("calls"),
           campaign=_Id, operator=str, reason=str, calls=Count),
    _table("progress", "campaign seconds", _greater("calls"),
           campaign=_Id, seconds=_Time, calls=Count, blocks=Count),
    _table("corpus", "id", _each(accepted=max, needed=max, device=lambda a, b: a * (a == b)),
           _check_case,
           id=_Id, operator=str, accepted=Count, body=str, device=str, needed=Count),
    _table("coverage", "build", _each(blocks=_join_blocks, saved=max),
           lambda row: unpacked_coverage(row["blocks"]), build=_Id, blocks=bytes, saved=_Time),
    _table("schedule", "build operator", _greater("calls"), _check_body(OperatorRecord),
           build=_Id, operator=str, calls=Count, body=str),
    _table("buckets", "id", _join_names,
           id=_Id, created=_Time | None, anchor=_Id, anchored=_Time),
    _table("findings", "id", _each(found=min), _check_finding,
           id=_Id, bucket=_Id, step=Step, origin=_Id | None, root=_Id, signature=str, kind=str,
           operator=str, argument=str, device=str, environment=_Id, found=_Time, body=str),
    _table("histories", "finding", _greater(), _check_history, finding=_Id, cases=bytes),
    # That a fault does not show on one machine says nothing against its showing on another.
    _table("reruns", "finding", _greater("confirmed", "saved"),
           finding=_Id, tries=Count, reproduced=Count, confirmed=Count, saved=_Time),
    _table("reproducers", "finding", _greater("saved"),
           finding=_Id, form=Form, script=str, verified=Count, minimize_seconds=_Time,
           shows_when_aligned=Count | None, public=Count, saved=_Time),
    _table("causes", "finding", _each(body=_longer), _check_cause, finding=_Id, body=str),
    _table("twins", "signature finding", _greater(), _check_twin,
           finding=_Id, signature=str, body=str),
    _table("hits", "finding environment counter", _each(count=max, last_seen=max),
           finding=_Id, environment=_Id, counter=_Id, count=Count, last_seen=_Time),
    _table("rechecks", "finding time", _greater(),
           finding=_Id, time=_Time, environment=_Id, result=RecheckResult, detail=str),
    _table("decisions", "id", _each(), _check_decision, id=_Id, time=_Time, body=str),
    _table("decided", "finding decision", _each(), finding=_Id, decision=_Id),
    _table("support_gaps", "device operator message", _each(),
           device=str, operator=str, message=str),
    _table("suspects", "id", _each(), _check_suspect, id=_Id, body=str),
    _table("own_faults", "id", _greater("hits", "last_seen"),
           id=_Id, summary=str, detail=str, hits=Count, last_seen=_Time),
)
# fmt: on

# What no single row shows. Each query finds what is amiss.
_INCONSISTENCIES = {
    "a row refers to one that is missing": "select 1 from pragma_foreign_key_check",
    "a finding has no origin": """select 1 from findings f left join findings o on o.id = f.origin
        where f.root is not iif(f.origin is null, f.id, o.root)""",
    "a finding has no hit": """select 1 from findings
        where id = root and id not in (select finding from hits)""",
    "a finding has no schema": """select 1 from findings
        where step != 'logged' and operator not in (select operator from schemas)""",
    "a bucket has no finding": """select 1 from buckets
        where anchor not in (select id from findings where id = root)""",
}


class Source(Writer):
    """A private copy of another database, at one moment and in the latest format."""

    @classmethod
    def copy_of(cls, path: Path) -> "Source":
        if not path.exists():
            raise InputError(f"cannot merge {path}: there is no such file")
        original, copy = connect(path, create=False), sqlite3.connect("", isolation_level=None)
        try:
            original.backup(copy)
            source = cls(copy)
            source._check()
        except (InputError, sqlite3.Error) as error:
            copy.close()
            if isinstance(error, sqlite3.Error):
                raise database_error(f"cannot merge {path}", error) from None
            raise InputError(f"cannot merge {path}: {error}") from None
        finally:
            original.close()
        return source

    def _check(self) -> None:
        for table in TABLES:
            for _ in self.rows_of(table):
                pass
        for complaint, sql in _INCONSISTENCIES.items():
            if self._rows(f"{sql} limit 1"):
                raise InputError(complaint)

    def rows_of(self, table: _Table) -> Iterator[Row]:
        names, types = list(table.columns), tuple[*table.columns.values()]  # type: ignore[misc]
        for values in self._connection.execute(f"select {', '.join(names)} from {table.name}"):
            try:
                checked = msgspec.convert(values, types, builtin_types=(bytes,))
                table.check(row := dict(zip(names, checked, strict=True)))
            except (InputError, ValueError, LookupError, RecursionError, msgspec.MsgspecError) as e:
                reason = re.sub(r" - at `\$\[\d+\]`$", "", str(e))
                raise InputError(f"a row of {table.name} is damaged: {reason}") from None
            yield row


class Merger(Writer):
    def merge(self, sources: Sequence[Source]) -> None:
        """All of them or, if anything fails, none."""
        with self._transaction():
            for source in sources:
                for table in TABLES:
                    for row in source.rows_of(table):
                        self._absorb(table, row)
            self._rows("delete from histories where finding in (select finding from reruns)")
            self._regroup(refresh_all=True)

    def _absorb(self, table: _Table, theirs: Row) -> None:
        key = [theirs[column] for column in table.key]
        where = " and ".join(f"{column} = ?" for column in table.key)
        found = self._rows(f"select {', '.join(theirs)} from {table.name} where {where}", *key)
        if not found:
            self._put(table.name, **theirs)
            return
        ours = dict(zip(theirs, found[0], strict=True))
        if ours != theirs and (joined := table.join(ours, theirs)) != ours:
            changes = ", ".join(f"{column} = ?" for column in joined)
            self._rows(f"update {table.name} set {changes} where {where}", *joined.values(), *key)
