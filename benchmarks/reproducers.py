"""Checks a campaign's reproducers, each in a new interpreter, and times `opfuzz list`.

opfuzz run --time 2m --jobs 2 --seed 1 --db main.db
python benchmarks/reproducers.py main.db
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from opfuzz._launch.script_runner import ScriptRunner
from optriage.case.codec import case_from_json
from optriage.case.model import Case
from optriage.case.source import CallWriter
from optriage.case.tree import tensors, value_at
from optriage.confirm.verify_script import fails_as_stated
from optriage.finding.model import CRASH_KINDS
from optriage.script.assemble import guard_helper
from optriage.store.reader import Reader
from optriage.store.records import Bucket


def script_lines(script: str) -> int:
    """Comments count; blank lines and the guard helper do not."""
    for at_start in (False, True):
        script = script.replace(guard_helper(at_start), "")
    return sum(bool(line.strip()) for line in script.splitlines())


def valid_call_passes(
    store: Reader, bucket: Bucket, valid: list[Case], scratch: Path
) -> bool | None:
    """Guards the same argument of an accepted call. None if the corpus has no such call."""
    finding = store.lead(bucket.id).finding
    overrun = finding.outcome.access.overrun
    assert overrun
    for case in valid:
        if overrun.argument in dict(tensors(case)) and not case.backward:
            tensor = value_at(case, overrun.argument)
            operator = store.operator(case.operator)
            # The helper's storage cannot grow, as an output of another size would have to.
            written = any(p.is_out and p.name == overrun.argument[0] for p in operator.parameters)
            if written or not getattr(tensor, "numel", 0):
                continue
            call = CallWriter(case, operator, "cpu", [overrun.argument]).statements()
            script = "\n".join(["import torch", guard_helper(overrun.place == "before"), *call])
            return ScriptRunner(scratch).run(script, None).exit_status == 0
    return None


def list_seconds(db: Path) -> float:
    def once() -> float:
        started = time.perf_counter()
        command = [str(Path(sys.executable).with_name("opfuzz")), "list", "--db", str(db)]
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(9))


def measure(db: Path, jobs: int) -> dict[str, object]:
    with Reader.open(db) as store, tempfile.TemporaryDirectory() as folder:
        scratch, listing = Path(folder), list_seconds(db)
        crashes = [
            bucket
            for bucket in store.buckets()
            if bucket.kind in CRASH_KINDS and bucket.is_confirmed
            if not bucket.expected
        ]
        scripts = {b.id: script for b in crashes if (script := store.reproducer(b.id))}
        accepted: dict[str, list[str]] = {}
        for operator, was_accepted, text in store.corpus():
            accepted.setdefault(operator, []).extend([text] if was_accepted else [])

        def fails(bucket: Bucket) -> bool:
            if bucket.id not in scripts:
                return False
            script, finding = scripts[bucket.id], store.lead(bucket.id).finding
            under = finding.detectors if script.form == "opfuzz" else None
            run = ScriptRunner(scratch).run(script.script, under)
            return fails_as_stated(finding, run)

        def control(bucket: Bucket) -> bool | None:
            texts = accepted.get(store.lead(bucket.id).finding.case.operator, [])
            return valid_call_passes(store, bucket, list(map(case_from_json, texts)), scratch)

        guarded = [bucket for bucket in crashes if bucket.script == "guarded"]
        with ThreadPoolExecutor(jobs) as pool:
            failed, controls = list(pool.map(fails, crashes)), list(pool.map(control, guarded))
        largest = [
            max((t.numel for _, t in tensors(store.lead(bucket).finding.case)), default=0)
            for bucket in scripts
        ]
        return {
            "operators": store.stats().crashing_operators,
            "buckets": len(crashes),
            "fail_as_stated": sum(failed),
            "did_not_fail": [b.id for b, ok in zip(crashes, failed, strict=True) if not ok],
            "forms": Counter(script.form for script in scripts.values()),
            "valid_call_passes": controls.count(True),
            "valid_call_fails": [
                b.id for b, ok in zip(guarded, controls, strict=True) if ok is False
            ],
            "no_valid_call_to_try": controls.count(None),
            "median_lines": statistics.median(script_lines(s.script) for s in scripts.values()),
            "median_largest_tensor": statistics.median(largest),
            "no_tensor_over_16": sum(size <= 16 for size in largest),
            "median_minimize_seconds": statistics.median(
                s.minimize_seconds for s in scripts.values()
            ),
            "list_seconds": listing,
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("db", type=Path)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    print(json.dumps(measure(options.db, options.jobs), indent=2))
