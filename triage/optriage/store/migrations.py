"""The database schema. A change is a new migration, and after a release a new SCHEMA_VERSION."""

from functools import partial

from sqlite_utils import Database, Migrations
from sqlite_utils.db import Table

from optriage.store.file import APPLICATION_ID

migrations = Migrations("opfuzz")


# A column of one of these names refers to the table of its plural.
_REFERRING = ("environment", "campaign", "bucket", "finding", "decision")


def _create(db: Database, name: str, key: str, /, **columns: type) -> Table:
    references = [(column, f"{column}s", "id") for column in columns if column in _REFERRING]
    return db.table(name).create(columns, pk=tuple(key.split()), foreign_keys=references)


# fmt: off
@migrations()
def create_format_1(db: Database) -> None:
    db.execute(f"pragma application_id = {APPLICATION_ID}")
    db.execute("pragma user_version = 1")
    create = partial(_create, db)
    create("environments", "id", id=str, body=str)
    create("schemas", "operator", operator=str, body=str)
    create("campaigns", "id", id=str, environment=str, settings=str, started=float, ending=str,
           seconds=float, worker_seconds=float, blocks=int, restarts=int, time_spent=str)
    create("operator_calls", "campaign operator",
           campaign=str, operator=str, calls=int, accepted=int)
    corpus = create("corpus", "id",
                    id=str, operator=str, accepted=int, body=str, device=str, needed=int)
    corpus.create_index(["operator", "device", "needed"])
    create("coverage", "build", build=str, blocks=bytes, saved=float)
    create("schedule", "build operator", build=str, operator=str, calls=int, body=str)
    create("progress", "campaign seconds", campaign=str, seconds=float, calls=int, blocks=int)
    create("buckets", "id",
           id=str,
           created=float,  # null for the name of a part that was split off
           anchor=str,  # the id names whichever bucket has this finding
           anchored=float,  # when a split moved that, or 0
           joined_to=str,  # the row stays, so that its id resolves forever
           # Derived from the other tables, so that listing reads none of them.
           lead=str, hits=int, last_seen=float, summary=str)
    findings = create("findings", "id",
                      id=str, bucket=str, step=str, origin=str, root=str, signature=str, kind=str,
                      operator=str, argument=str, device=str, environment=str, found=float,
                      body=str)
    for column in ("bucket", "root", "signature"):
        findings.create_index([column])
    create("histories", "finding", finding=str, cases=bytes)
    create("reruns", "finding", finding=str, tries=int, reproduced=int, confirmed=int, saved=float)
    create("reproducers", "finding", finding=str, form=str, script=str, verified=int,
           minimize_seconds=float, shows_when_aligned=int, public=int, saved=float)
    create("causes", "finding", finding=str, body=str)
    create("twins", "signature finding", finding=str, signature=str, body=str)
    create("hits", "finding environment counter",
           finding=str, environment=str, counter=str, count=int, last_seen=float)
    create("rechecks", "finding time",
           finding=str, time=float, environment=str, result=str, detail=str)
    create("decisions", "id", id=str, time=float, body=str)
    create("decided", "finding decision", finding=str, decision=str)
    create("support_gaps", "device operator message", device=str, operator=str, message=str)
    create("suspects", "id", id=str, body=str)
    create("own_faults", "id", id=str, summary=str, detail=str, hits=int, last_seen=float)
# fmt: on


@migrations()
def upgrade_to_format_2(db: Database) -> None:
    """Counts the calls with no verdict. Findings may be simulated, which format 1 would misread."""
    db.execute("pragma user_version = 2")
    for table in ("voided_calls", "uncompared_calls"):
        key = "campaign operator reason"
        _create(db, table, key, campaign=str, operator=str, reason=str, calls=int)


@migrations()
def count_each_check(db: Database) -> None:
    counts = dict.fromkeys(("ran", "skipped", "unjudged"), int)
    _create(db, "check_calls", "campaign name", campaign=str, name=str, **counts)


@migrations()
def keep_gpu_replays(db: Database) -> None:
    columns = {"finding": str, "time": float, "environment": str, "result": str, "detail": str}
    _create(db, "gpu_replays", "finding time", **columns)


@migrations()
def join_variants_of_a_kernel(db: Database) -> None:
    """Changes no table. Any migration has the signatures worked out anew, and some are shorter."""


@migrations()
def tell_ordinary_arguments(db: Database) -> None:
    """Changes no table. Any migration has the buckets summed up anew, now with their oddity."""


@migrations()
def part_missing_checks(db: Database) -> None:
    _create(db, "parts", "finding", finding=str, part=str, compared=int, saved=float)
