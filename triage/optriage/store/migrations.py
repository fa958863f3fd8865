"""The database schema. A change is a new migration that also raises SCHEMA_VERSION."""

from sqlite_utils import Database, Migrations

from optriage.store.file import APPLICATION_ID

migrations = Migrations("opfuzz")


@migrations()
def create_format_1(db: Database) -> None:
    db.execute(f"pragma application_id = {APPLICATION_ID}")
    db.execute("pragma user_version = 1")
    db.table("environments").create({"id": str, "body": str}, pk="id")
    db.table("schemas").create({"operator": str, "body": str}, pk="operator")
    db.table("campaigns").create(
        {
            "id": str,
            "environment": str,
            "settings": str,
            "started": float,
            "ending": str,
            "seconds": float,
            "worker_seconds": float,
            "blocks": int,
            "restarts": int,
            "time_spent": str,
        },
        pk="id",
        foreign_keys=[("environment", "environments", "id")],
    )
    db.table("operator_calls").create(
        {"campaign": str, "operator": str, "calls": int, "accepted": int},
        pk=("campaign", "operator"),
        foreign_keys=[("campaign", "campaigns", "id")],
    )
    db.table("corpus").create(
        {"id": str, "operator": str, "accepted": int, "body": str, "device": str, "needed": int},
        pk="id",
    )
    db.table("corpus").create_index(["operator", "device", "needed"])
    db.table("coverage").create({"build": str, "blocks": bytes, "saved": float}, pk="build")
    db.table("schedule").create(
        {"build": str, "operator": str, "calls": int, "body": str}, pk=("build", "operator")
    )
    db.table("progress").create(
        {"campaign": str, "seconds": float, "calls": int, "blocks": int},
        pk=("campaign", "seconds"),
        foreign_keys=[("campaign", "campaigns", "id")],
    )
    db.table("buckets").create(
        {
            "id": str,
            "created": float,  # null for the name of a part that was split off
            "anchor": str,  # the id names whichever bucket has this finding
            "anchored": float,  # when a split moved that, or 0
            "joined_to": str,  # the row stays, so that its id resolves forever
            # Derived from the other tables, so that listing reads none of them.
            "lead": str,
            "hits": int,
            "last_seen": float,
            "summary": str,
        },
        pk="id",
    )
    db.table("findings").create(
        {
            "id": str,
            "bucket": str,
            "step": str,
            "origin": str,
            "root": str,
            "signature": str,
            "kind": str,
            "operator": str,
            "argument": str,
            "device": str,
            "environment": str,
            "found": float,
            "body": str,
        },
        pk="id",
        foreign_keys=[("bucket", "buckets", "id"), ("environment", "environments", "id")],
    )
    for column in ("bucket", "root", "signature"):
        db.table("findings").create_index([column])
    of_finding = [("finding", "findings", "id")]
    db.table("histories").create(
        {"finding": str, "cases": bytes}, pk="finding", foreign_keys=of_finding
    )
    db.table("reruns").create(
        {"finding": str, "tries": int, "reproduced": int, "confirmed": int, "saved": float},
        pk="finding",
        foreign_keys=of_finding,
    )
    db.table("reproducers").create(
        {
            "finding": str,
            "form": str,
            "script": str,
            "verified": int,
            "minimize_seconds": float,
            "shows_when_aligned": int,
            "public": int,
            "saved": float,
        },
        pk="finding",
        foreign_keys=of_finding,
    )
    db.table("causes").create({"finding": str, "body": str}, pk="finding", foreign_keys=of_finding)
    db.table("twins").create(
        {"finding": str, "signature": str, "body": str},
        pk=("signature", "finding"),
        foreign_keys=of_finding,
    )
    seen_in = [*of_finding, ("environment", "environments", "id")]
    db.table("hits").create(
        {"finding": str, "environment": str, "counter": str, "count": int, "last_seen": float},
        pk=("finding", "environment", "counter"),
        foreign_keys=seen_in,
    )
    db.table("rechecks").create(
        {"finding": str, "time": float, "environment": str, "result": str, "detail": str},
        pk=("finding", "time"),
        foreign_keys=seen_in,
    )
    db.table("decisions").create({"id": str, "time": float, "body": str}, pk="id")
    db.table("decided").create(
        {"finding": str, "decision": str},
        pk=("finding", "decision"),
        foreign_keys=[*of_finding, ("decision", "decisions", "id")],
    )
    db.table("support_gaps").create(
        {"device": str, "operator": str, "message": str}, pk=("device", "operator", "message")
    )
    db.table("suspects").create({"id": str, "body": str}, pk="id")
    db.table("own_faults").create(
        {"id": str, "summary": str, "detail": str, "hits": int, "last_seen": float}, pk="id"
    )


@migrations()
def upgrade_to_format_2(db: Database) -> None:
    """Findings may now be simulated, which format 1 would take for another device's."""
    db.execute("pragma user_version = 2")
    for table in ("voided_calls", "uncompared_calls"):
        db.table(table).create(
            {"campaign": str, "operator": str, "reason": str, "calls": int},
            pk=("campaign", "operator", "reason"),
            foreign_keys=[("campaign", "campaigns", "id")],
        )
