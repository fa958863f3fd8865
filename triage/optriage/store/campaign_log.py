"""Writes down what campaigns have done: totals, calls, support gaps and opfuzz's own faults."""

import json
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import asdict

from optriage.base.log import log
from optriage.case.codec import digest
from optriage.evidence.error_messages import mask
from optriage.finding.model import Environment
from optriage.store.database import Database
from optriage.store.records import CheckCalls, UnjudgedSort

_MOST_GAPS_PER_OPERATOR = 30
_MOST_OWN_FAULTS, _MOST_OWN_FAULT_CHARACTERS = 200, 20_000


class CampaignLog:
    def __init__(self, database: Database) -> None:
        self._db = database

    def begin(self, environment: Environment, settings: dict[str, Any]) -> str:
        row: dict[str, Any] = {
            "id": uuid.uuid4().hex[:16],
            "started": time.time(),
            "ending": "unfinished",
        }
        row |= dict.fromkeys(("seconds", "worker_seconds", "blocks", "restarts"), 0)
        with self._db.transaction():
            row["environment"] = self._db.environment_id(environment)
            self._db.put("campaigns", **row, settings=json.dumps(settings), time_spent={})
        return str(row["id"])

    def save_totals(
        self, campaign: str, totals: dict[str, Any], checks: Mapping[str, CheckCalls]
    ) -> None:
        """Saves the campaign's `totals`, which are its columns, and its counts by check."""
        rows = ({"campaign": campaign, "name": name} | asdict(one) for name, one in checks.items())
        with self._db.transaction():
            self._db.table("campaigns").update(campaign, totals)
            self._db.put_all("check_calls", rows)

    def save_calls(
        self,
        campaign: str,
        calls: Mapping[str, tuple[int, int]],
        unjudged: Mapping[tuple[str, UnjudgedSort, str], int],
    ) -> None:
        """Saves each operator's calls and accepted calls, and by reason those with no verdict."""
        rows: dict[str, list[dict[str, object]]] = defaultdict(list)
        for operator, (made, accepted) in calls.items():
            rows["operator_calls"].append(
                {"operator": operator, "calls": made, "accepted": accepted}
            )
        for (operator, sort, reason), made in unjudged.items():
            rows[f"{sort}_calls"].append({"operator": operator, "reason": reason, "calls": made})
        for table, new in rows.items():
            self._db.put_all(table, (row | {"campaign": campaign} for row in new))

    def add_progress(self, campaign: str, seconds: float, calls: int, blocks: int) -> None:
        self._db.put("progress", campaign=campaign, seconds=seconds, calls=calls, blocks=blocks)

    def add_support_gaps(self, gaps: Iterable[tuple[str, str, str]]) -> None:
        """Adds each, given as a device type, an operator and a refusal, up to a limit."""
        sql = f"""insert or ignore into support_gaps (device, operator, message) select ?1, ?2, ?3
                  where (select count(*) from support_gaps where device = ?1 and operator = ?2)
                        < {_MOST_GAPS_PER_OPERATOR}"""
        self._db.run_each(sql, gaps)

    def record_own_fault(self, summary: str, detail: str) -> None:
        log.error("opfuzz itself failed: %s\n%s", summary, detail)
        with self._db.transaction():
            self._db.rows(
                """insert into own_faults (id, summary, detail, hits, last_seen)
                   values (?1, ?2, ?3, 1, ?4)
                   on conflict (id) do update set hits = hits + 1, last_seen = ?4""",
                *(digest(mask(summary)), summary, detail[:_MOST_OWN_FAULT_CHARACTERS]),
                time.time(),
            )
            older = "select id from own_faults order by last_seen desc limit -1 offset ?"
            self._db.rows(f"delete from own_faults where id in ({older})", _MOST_OWN_FAULTS)
