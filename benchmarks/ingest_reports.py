"""Ingests public bug reports as scripts, and runs the reproducer that each gives.

python benchmarks/ingest_reports.py KNOWN_BUGS.jsonl
"""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from known_bugs import STILL_FAILS
from opfuzz._launch.script_runner import ScriptRunner
from optriage.confirm.verify_script import fails_as_stated
from optriage.export.bucket_view import BucketView
from optriage.finding.model import CRASH_KINDS
from optriage.store.reader import Reader


def check(report: dict[str, Any]) -> bool:
    """In a database of its own, so that no other report's reproducer stands in."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "report.py").write_text(report["snippet"])
        command = [sys.executable, "-m", "opfuzz", "ingest", "report.py", "--json"]
        (entry,) = json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE).stdout)
        said, fails, crashes = entry["note"] or entry["error"], False, False
        with Reader.open(folder / "opfuzz.db") as store:
            for bucket in map(store.bucket, entry["buckets"]):
                view = BucketView(store, bucket)
                said = f"{bucket.kind}, {bucket.script}, {bucket.cause}, {bucket.public}"
                crashes = bucket.kind in CRASH_KINDS
                if not view.finding.log:
                    under = view.finding.detectors if view.form == "opfuzz" else None
                    run = ScriptRunner(folder).run(view.script, under)
                    fails = fails_as_stated(view.finding, run)
    right = fails if STILL_FAILS.match(report["torch_2_13"]) else not crashes
    print(f"{'ok' if right else 'WRONG':5} {report['op']} ({report['torch_2_13']}): {said}")
    return right


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", type=Path)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(check, map(json.loads, options.reports.read_text().splitlines())))
    print(f"{sum(results)} of {len(results)} as their reports say")
