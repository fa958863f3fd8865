"""Checks the simulated GPU against public reports of CUDA faults. The fuzzer never sees these.

python benchmarks/cuda_reports.py CUDA_BUGS.jsonl                 # ingests each report
python benchmarks/cuda_reports.py CUDA_BUGS.jsonl --db opfuzz.db  # looks for them in a campaign
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from optriage.case.schema import base_name
from optriage.finding.model import CRASH_KINDS
from optriage.store.reader import Reader

Reply = dict[str, Any]


def ingests(report: Reply) -> bool:
    """In a database of its own, so that no other report's bucket stands in."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "report.py").write_text(report["snippet"])
        command = [sys.executable, "-m", "opfuzz", "ingest", "report.py", "--device=cudasim"]
        printed = subprocess.run([*command, "--json"], cwd=folder, stdout=subprocess.PIPE).stdout
        (entry,) = json.loads(printed)
        with Reader.open(folder / "opfuzz.db") as store:
            buckets = [store.bucket(bucket) for bucket in entry["buckets"]]
    kernel = re.search(r'" in (\w+)', report["observed"])
    right = any(
        bucket.simulated
        and (bucket.kind in CRASH_KINDS) == (report["class"] in CRASH_KINDS)
        and (not kernel or kernel[1] in bucket.title)
        for bucket in buckets
    )
    said = "; ".join(f"{b.title} ({b.status}, {b.script}, {b.cause})" for b in buckets)
    print(f"{'ok' if right else 'WRONG':5} {report['op']}: {said or entry['note']}", flush=True)
    return right


def look_in(db: Path, reports: list[Reply]) -> None:
    """An operator counts only under its own name, with a confirmed case on the device."""
    with Reader.open(db) as store:
        found = {
            base_name(name)
            for bucket in store.buckets()
            if bucket.simulated and bucket.kind in CRASH_KINDS and not bucket.expected
            for name in bucket.confirmed_operators
        }
    wanted = {report["op"] for report in reports if report["class"] in CRASH_KINDS}
    print(f"{len(wanted & found)} of {len(wanted)} operators; missed: {sorted(wanted - found)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", type=Path)
    parser.add_argument("--db", type=Path)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    reports = [
        report
        for report in map(json.loads, options.reports.read_text().splitlines())
        if report["on_2_10_ptx"] == "same" and report["class"] in (*CRASH_KINDS, "launch-error")
    ]
    if options.db:
        return look_in(options.db, reports)
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(ingests, reports))
    print(f"{sum(results)} of {len(results)} as their reports say")


if __name__ == "__main__":
    main()
