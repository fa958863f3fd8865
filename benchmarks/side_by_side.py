"""Runs opfuzz and a blind fuzzer at the same time, each on a core of its own, and compares them.

    python benchmarks/side_by_side.py BASELINE.py --time 600 --seeds 3

opfuzz has one job and every default check. Its supervisor shares that job's core, and its rate is
over all of its time, the triage that it does meanwhile included.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from optriage.case.schema import base_name
from optriage.finding.model import CRASH_KINDS
from optriage.store.reader import Reader


def start_on(core: int, folder: str, *arguments: str) -> subprocess.Popen[str]:
    command = ["taskset", "--cpu-list", str(core), sys.executable, *arguments]
    return subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def output_of(process: subprocess.Popen[str]) -> str:
    said = process.communicate()[0]
    if process.returncode:
        sys.exit(said[-2000:])
    return said


def measure(baseline: Path, seconds: int, seed: int) -> dict[str, float]:
    cores = sorted(os.sched_getaffinity(0))
    ours, theirs = cores[seed % 2], cores[1 - seed % 2]  # in turns, in case one is slower
    both = f"--time={seconds}", f"--seed={seed}"
    with tempfile.TemporaryDirectory() as folder:
        blind = start_on(theirs, folder, str(baseline.resolve()), *both)
        fuzzer = start_on(ours, folder, "-m", "opfuzz", "run", *both, "--jobs=1", "--triage-time=0")
        said, result = output_of(fuzzer), json.loads(output_of(blind).splitlines()[-1])
        with Reader.open(Path(folder, "opfuzz.db")) as store:
            stats = store.stats()
            crashes = [b for b in store.buckets() if b.kind in CRASH_KINDS and b.listed_by_default]
    distinct = re.search(r"(\d+)% distinct", said)
    assert distinct
    rate = stats.calls / stats.campaigns[0]["seconds"]
    return {
        "opfuzz's calls a second": rate,
        "its distinct cases a second": rate * int(distinct[1]) / 100,
        "the baseline's calls a second": result["calls_per_second"],
        "ratio": rate / result["calls_per_second"],
        "operators that opfuzz crashed": len({base_name(o) for b in crashes for o in b.operators}),
        "of those, confirmed meanwhile": stats.crashing_operators,
        "operators that the baseline crashed": len(result["crashing_operators"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path, help="the blind fuzzer's script")
    parser.add_argument("--time", type=int, default=600, help="seconds for each seed")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if len(os.sched_getaffinity(0)) < 2:
        sys.exit("This needs two cores.")
    runs = [measure(options.baseline, options.time, seed + 1) for seed in range(options.seeds)]
    for name in runs[0]:
        values = [run[name] for run in runs]
        show = "{:.2f}".format if name == "ratio" else "{:,.0f}".format
        print(f"{name}: {show(statistics.median(values))} ({', '.join(map(show, values))})")


if __name__ == "__main__":
    main()
