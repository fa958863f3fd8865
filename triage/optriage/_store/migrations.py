"""The database schema. A change is a new migration that also raises SCHEMA_VERSION."""

from sqlite_utils import Database, Migrations

from optriage._store.file import APPLICATION_ID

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
        },
        pk="id",
        foreign_keys=[("environment", "environments", "id")],
    )
    db.table("operator_calls").create(
        {"campaign": str, "operator": str, "calls": int, "accepted": int},
        pk=("campaign", "operator"),
        foreign_keys=[("campaign", "campaigns", "id")],
    )
    db.table("corpus").create({"id": str, "operator": str, "accepted": int, "body": str}, pk="id")
    db.table("buckets").create(
        {
            "id": str,
            "hits": int,
            "first_seen": float,
            "last_seen": float,
            "expected": str,
            "joined_to": str,  # the row stays, so that its id resolves forever
            # Derived from the findings, so that listing decodes none of them.
            "lead": str,
            "kind": str,
            "detail": str,
            "title": str,
            "frames": str,
            "status": str,
        },
        pk="id",
    )
    db.table("signatures").create(
        {"signature": str, "bucket": str},
        pk="signature",
        foreign_keys=[("bucket", "buckets", "id")],
    )
    db.table("findings").create(
        {
            "id": str,
            "bucket": str,
            "step": str,
            "origin": str,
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
    db.table("findings").create_index(["bucket"])
    db.table("findings").create_index(["origin"])
    of_finding = [("finding", "findings", "id")]
    db.table("histories").create(
        {"finding": str, "cases": bytes}, pk="finding", foreign_keys=of_finding
    )
    db.table("reruns").create(
        {"finding": str, "tries": int, "reproduced": int, "confirmed": int},
        pk="finding",
        foreign_keys=of_finding,
    )
    db.table("reproducers").create(
        {
            "bucket": str,
            "finding": str,
            "form": str,
            "script": str,
            "verified": int,
            "minimize_seconds": float,
            "shows_when_aligned": int,
        },
        pk="bucket",
        foreign_keys=[("bucket", "buckets", "id"), *of_finding],
    )
    db.table("support_gaps").create(
        {"device": str, "operator": str, "message": str}, pk=("device", "operator", "message")
    )
    db.table("suspects").create({"id": str, "body": str}, pk="id")
    db.table("own_faults").create(
        {"id": str, "summary": str, "detail": str, "hits": int, "last_seen": float}, pk="id"
    )
