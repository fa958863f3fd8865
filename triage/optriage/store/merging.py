"""Adds another database to this one.

Each table has a rule that gives the same rows in any order and however often it is applied, and
the buckets are then derived anew. The other database is data: every row is checked first.
"""

import functools
import json
import re
import sqlite3
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path
from types import GenericAlias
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
from optriage.store.reader import Reader, check_cases
from optriage.store.records import Decision, RecheckResult, Step
from optriage.store.writer import Writer, columns_of

Row = dict[str, Any]
_Id = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]+\Z")]
_Time = Annotated[float, msgspec.Meta(ge=0, le=1e11)]


class _Settings(msgspec.Struct):
    """What commands read of a campaign's."""

    devices: Annotated[list[str], msgspec.Meta(min_length=1)]
    jobs: int
    seed: int
    missing: list[str]


class _Rule(NamedTuple):
    join: Callable[[Row, Row], Row]  # of two rows with one key
    check: Callable[[Row], object] = lambda row: None  # may fill in what is derived


def _greater(*columns: str) -> Callable[[Row, Row], Row]:
    """Picks the greater row by these columns, then by all, so that order decides no tie."""

    def rank(row: Row) -> tuple[object, ...]:
        return *(row[column] for column in columns), repr(sorted(row.items()))

    return lambda ours, theirs: max(ours, theirs, key=rank)


def _each(**picks: Callable[[Any, Any], Any]) -> Callable[[Row, Row], Row]:
    """Combines these columns one by one. The others follow from the key."""
    return lambda ours, theirs: ours | {c: pick(ours[c], theirs[c]) for c, pick in picks.items()}


def _longer(first: str, second: str) -> str:
    """Picks the longer text: a later schema has more parameters, and a found cause more to say."""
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
    row |= columns_of(finding)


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


# In an order in which no row comes before one that it refers to.
RULES = {
    "environments": _Rule(_each(), _check_body(Environment)),
    "schemas": _Rule(_each(body=_longer), _check_body(Operator)),
    "campaigns": _Rule(_join_campaigns, _check_campaign),
    **dict.fromkeys(
        ("operator_calls", "voided_calls", "uncompared_calls", "progress"), _Rule(_greater("calls"))
    ),
    "check_calls": _Rule(_each(ran=max, skipped=max, unjudged=max)),
    "corpus": _Rule(
        _each(accepted=max, needed=max, device=lambda a, b: a if a == b else ""), _check_case
    ),
    "coverage": _Rule(
        _each(blocks=_join_blocks, saved=max), lambda row: unpacked_coverage(row["blocks"])
    ),
    "schedule": _Rule(_greater("calls"), _check_body(OperatorRecord)),
    "buckets": _Rule(_join_names),
    "findings": _Rule(_each(found=min), _check_finding),
    "histories": _Rule(_greater(), _check_history),
    # That a fault does not show on one machine says nothing against its showing on another.
    "reruns": _Rule(_greater("confirmed", "saved")),
    "reproducers": _Rule(_greater("saved")),
    "causes": _Rule(_each(body=_longer), _check_cause),
    "twins": _Rule(_greater(), _check_twin),
    "parts": _Rule(_greater("compared", "saved")),
    "hits": _Rule(_each(count=max, last_seen=max)),
    **dict.fromkeys(("rechecks", "gpu_replays"), _Rule(_greater())),
    "decisions": _Rule(_each(), _check_decision),
    **dict.fromkeys(("decided", "support_gaps"), _Rule(_each())),
    "suspects": _Rule(_each(), _check_suspect),
    "own_faults": _Rule(_greater("hits", "last_seen")),
}
# What a column has to hold, by its name, or else by its type in the schema.
_IDS = "id environment campaign build bucket root finding counter decision anchor"
_TYPES: dict[object, Any] = {
    **dict.fromkeys(_IDS.split(), _Id),
    **{"origin": _Id | None, "created": _Time | None, "shows_when_aligned": Count | None},
    **{"step": Step, "form": Form, "result": RecheckResult},
    **{int: Count, float: _Time, str: str, bytes: bytes},
}
_DERIVED = ("joined_to", "lead", "hits", "last_seen", "summary")  # of a bucket

# What no single row shows. Each query finds what is amiss.
_INCONSISTENCIES = {
    "a row refers to one that is missing": "select 1 from pragma_foreign_key_check",
    "a finding has no origin": """select 1 from findings f left join findings o on o.id = f.origin
        where f.root is not case when f.origin is null then f.id else o.root end""",
    "a finding has no hit": """select 1 from findings
        where id = root and id not in (select finding from hits)""",
    "a finding has no schema": """select 1 from findings
        where step != 'logged' and operator not in (select operator from schemas)""",
    "a bucket has no finding": """select 1 from buckets
        where anchor not in (select id from findings where id = root)""",
}


@functools.cache
def _columns(table: str) -> dict[str, Any]:
    """Takes them from a new database of our own, since another's may be anything."""
    with Writer(sqlite3.connect(":memory:", isolation_level=None)) as blank:
        columns = blank.database.table(table).columns_dict.items()
    derived = _DERIVED if table == "buckets" else ()
    return {name: _TYPES.get(name) or _TYPES[kind] for name, kind in columns if name not in derived}


def _checked_rows(source: Reader, table: str) -> Iterator[Row]:
    columns = _columns(table)
    types: Any = GenericAlias(tuple, tuple(columns.values()))
    for values in source.connection.execute(f"select {', '.join(columns)} from {table}"):
        try:
            checked = msgspec.convert(values, types, builtin_types=(bytes,))
            RULES[table].check(row := dict(zip(columns, checked, strict=True)))
        except (InputError, ValueError, LookupError, RecursionError, msgspec.MsgspecError) as e:
            reason = re.sub(r" - at `\$\[\d+\]`$", "", str(e))
            raise InputError(f"a row of {table} is damaged: {reason}") from None
        yield row


def checked_copy(path: Path) -> Reader:
    """Makes a private copy of another database, at one moment and in the latest format."""
    if not path.exists():
        raise InputError(f"cannot merge {path}: there is no such file")
    original, copy = connect(path, create=False), sqlite3.connect("", isolation_level=None)
    try:
        original.backup(copy)
        source = Writer(copy)
        for table in RULES:
            deque(_checked_rows(source, table), 0)
        for complaint, sql in _INCONSISTENCIES.items():
            if source.rows(f"{sql} limit 1"):
                raise InputError(complaint)
    except (InputError, sqlite3.Error) as error:
        copy.close()
        if isinstance(error, sqlite3.Error):
            raise database_error(f"cannot merge {path}", error) from None
        raise InputError(f"cannot merge {path}: {error}") from None
    finally:
        original.close()
    return source


def merge(store: Writer, sources: Sequence[Reader]) -> None:
    """Adds all of them to the store or, if anything fails, none."""
    with store.database.transaction():
        for source, name in product(sources, RULES):
            table = store.database.table(name)
            table.upsert_all(_changed_rows(store, source, name, table.pks), pk=table.pks)
        store.rows("delete from histories where finding in (select finding from reruns)")
        store.bucketing.regroup(refresh_all=True)


def _changed_rows(store: Reader, source: Reader, table: str, key: list[str]) -> Iterator[Row]:
    where = " and ".join(f"{column} = ?" for column in key)
    sql = f"select {', '.join(_columns(table))} from {table} where {where}"
    for theirs in _checked_rows(source, table):
        found = store.rows(sql, *(theirs[column] for column in key))
        ours = dict(zip(theirs, found[0], strict=True)) if found else None
        if (
            ours != theirs
            and (joined := RULES[table].join(ours, theirs) if ours else theirs) != ours
        ):
            yield joined
