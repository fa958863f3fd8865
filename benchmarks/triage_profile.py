"""Finishes the triage of a copy of a database on one job, and says where the CPU time went.

    opfuzz run --time 150 --jobs 1 --triage-time 0 --db raw.db
    python benchmarks/triage_profile.py raw.db [--every 4] [--keep finished.db]

The searches go by CPU time here, so other load on the machine changes little. It needs Linux.
"""

import argparse
import os
import sqlite3
import statistics
import tempfile
import time
import traceback
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from opfuzz._campaign.triage_queue import TriageQueue
from opfuzz._catalog.build import describe_build
from opfuzz._catalog.operators import Catalog
from opfuzz._jobs.job import Job
from opfuzz._jobs.local import lone_job
from optriage.case.schema import family
from optriage.case.tree import total_elements
from optriage.environment.loads import NO_LOADS
from optriage.finding.model import CRASH_KINDS
from optriage.finding.runner import Trial, Verdict
from optriage.store.writer import Writer

_SEARCHES = (
    "isolate", "rerun", "minimize", "find_cause", "has_change", "is_mended_through", "past_check",
    "near_valid", "public_findings", "obvious_public_finding", "dtype_twins", "rule_twins",
    "innermost", "louder_forms", "shows_when_aligned", "crashes_without_guards", "_examine",
)  # fmt: skip
_TICK_SECONDS = 1 / os.sysconf("SC_CLK_TCK")


def descendants_seconds(pid: str = "self") -> float:
    """Adds up the CPU time of all that a process has started, living or dead."""
    ticks, below = 0, 0.0
    with suppress(OSError):  # it has just ended
        with open(f"/proc/{pid}/stat") as stat:
            times = stat.read().rpartition(") ")[2].split()[11:15]
        ticks = sum(map(int, times[2:] if pid == "self" else times))
        with open(f"/proc/{pid}/task/{os.getpid() if pid == 'self' else pid}/children") as children:
            below = sum(map(descendants_seconds, children.read().split()))
    return ticks * _TICK_SECONDS + below


def _sort_of(trial: Trial, verdict: Verdict) -> str:
    if verdict.outcome.ending == "timed-out":
        return "timeout"
    if trial.detectors.repeated or trial.detectors.audit:
        return "leak" if trial.detectors.repeated else "audit"
    return "fresh" if trial.fresh else "died" if verdict.outcome.ending == "died" else "lived"


def _sort_of_batch(trials: list[Trial], verdicts: list[Verdict]) -> str:
    """Goes by its last trial, unless that has lived."""
    sort = _sort_of(trials[0], verdicts[-1]) if verdicts else "lived"
    return "batch" if sort == "lived" else sort


class Profile:
    """Counts and times a job's trials and scripts, by the stage and the search that ask."""

    def __init__(self, job: Job) -> None:
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        self.seconds: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._others, self._own = descendants_seconds(), time.process_time()
        self._elapsed = 0.0
        job.clock = lambda: self._elapsed  # type: ignore[method-assign]
        for name, sort in (
            ("run", _sort_of),
            ("run_together", _sort_of_batch),
            ("run_script", lambda _, under, *rest: "replay" if under else "script"),
        ):
            setattr(job, name, self._metered(getattr(job, name), sort))

    def _metered(self, run: Callable[..., Any], sort_of: Callable[..., str]) -> Callable[..., Any]:
        def metered(*arguments: Any) -> Any:
            result = run(*arguments)
            self.add(sort_of(*arguments, result), arguments[0], result)
            return result

        return metered

    def add(self, sort: str, order: object, result: object) -> None:
        """Charges it with all CPU time since the last one."""
        own, others = time.process_time() - self._own, descendants_seconds() - self._others
        self._others += others
        self._elapsed += own + others
        codes = [frame.f_code for frame, _ in traceback.walk_stack(None)]
        stages = [c.co_name for c in codes if c.co_filename.endswith("bucket_steps.py")]
        names = (code.co_qualname.removeprefix("TriageQueue.") for code in codes)
        search = next((name for name in names if name in _SEARCHES), "other")
        for row in ("all", f"in {search}", *(f"stage {name}" for name in stages[-2:-1])):
            self.counts[row].update((sort, "supervisor"))
            self.seconds[row][sort] += others
            self.seconds[row]["supervisor"] += own
        self._own = time.process_time()

    def show(self) -> None:
        sorts = sorted(self.counts["all"])
        print(f"{'count/CPU seconds':26}", *(f"{sort:>11}" for sort in sorts), f"{'sum':>7}")
        for row, counts in sorted(self.counts.items()):
            seconds = self.seconds[row]
            cells = (f"{counts[s]}/{seconds[s]:.1f}" if counts[s] else "" for s in sorts)
            print(f"{row:26}", *(f"{cell:>11}" for cell in cells), f"{sum(seconds.values()):7.1f}")


def show_outcome(store: Writer) -> None:
    buckets = [bucket for bucket in store.buckets() if bucket.minimized]
    grave = [bucket for bucket in buckets if bucket.kind in CRASH_KINDS]
    sizes = [total_elements(store.lead(bucket.id).finding.case) for bucket in buckets]
    figures = {
        "buckets": len(buckets),
        "with a cause": sum(bucket.cause not in (None, "unknown") for bucket in buckets),
        "memory and crash": len(grave),
        "of those with a cause": sum(bucket.cause not in (None, "unknown") for bucket in grave),
        "public": sum(bucket.public is not None for bucket in buckets),
        "verified": sum(bucket.verified for bucket in buckets),
        "scripts": dict(Counter(bucket.script for bucket in buckets)),
        "quartiles of elements": statistics.quantiles(sizes),
    }
    print(*(f"{name}: {value}" for name, value in figures.items()), sep="\n")


def profile(store: Writer, device: str, every: int) -> None:
    catalog = Catalog(describe_build(NO_LOADS, device))
    chosen = {name for name in catalog.operators if zlib.crc32(family(name).encode()) % every == 0}
    with lone_job(catalog, device, print) as (job, _):
        queue = TriageQueue(store, catalog, print)
        queue.resume(chosen, job.setup.guards, job.capabilities)
        meter = Profile(job)
        queue.work_off(job)
    meter.show()
    show_outcome(store)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("db", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--every", type=int, default=1, help="take one operator in so many")
    parser.add_argument("--keep", type=Path, help="where to leave the finished copy")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Writer.open(options.keep or Path(folder, "db"), create=True) as store,
    ):
        with closing(sqlite3.connect(options.db)) as original:
            original.backup(store.connection)
        profile(store, options.device, options.every)


if __name__ == "__main__":
    main()
