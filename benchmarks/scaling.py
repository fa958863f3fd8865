"""Compares one job, two jobs and two Dask workers, and measures what a slice costs the supervisor.

python benchmarks/scaling.py START.db

Each run resumes from its own copy of START.db, such as that of a 10-minute campaign, so that all
do the same kind of work.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from optriage.store.reader import Reader

_LOOPBACK = ("--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0")


class Run(NamedTuple):
    calls_per_second: float
    supervisor_share: float  # of one core
    scheduler_share: float


def _cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def _cluster(folder: Path) -> Iterator[tuple[Path, int]]:
    file, processes = folder / "scheduler.json", []
    worker = ("worker", "--no-nanny", "--nthreads=1")
    try:
        for role, *flags in (("scheduler", "--port=0"), worker, worker):
            command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *_LOOPBACK, *flags]
            command.append(f"--scheduler-file={file}")
            processes.append(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))
        time.sleep(5)
        yield file, processes[0].pid
    finally:
        for process in processes:
            process.kill()
            process.wait()


def _calls(db: Path) -> tuple[int, float, int]:
    with Reader.open(db) as store:
        campaigns = store.campaigns()
        calls = sum(made for made, _ in store.calls_by_operator().values())
    return len(campaigns), campaigns[-1]["seconds"], calls


def _measure(start: Path, setting: str, seconds: int, seed: int, *flags: str) -> Run:
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as cleanup:
        db = Path(name, "opfuzz.db")
        db.write_bytes(start.read_bytes())
        (earlier, _, calls_before), flag, pids = _calls(db), f"--jobs={setting[0]}", []
        if "Dask" in setting:
            file, scheduler = cleanup.enter_context(_cluster(Path(name)))
            flag, pids = f"--cluster={file}", [scheduler]
        command = [sys.executable, "-m", "opfuzz", "run", f"--db={db}", flag, f"--seed={seed}"]
        command += [f"--time={seconds}", "--triage-time=0", *flags]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as campaign:
            while _calls(db)[0] == earlier and campaign.poll() is None:
                time.sleep(0.5)
            pids.insert(0, campaign.pid)
            before = [*map(_cpu_seconds, pids)]
            time.sleep(watched := seconds - 2)
            shares = [(_cpu_seconds(p) - b) / watched for p, b in zip(pids, before, strict=True)]
        if campaign.returncode:
            sys.exit(f"opfuzz ended with status {campaign.returncode}")
        _, fuzzed, calls = _calls(db)
    return Run((calls - calls_before) / fuzzed, shares[0], sum(shares[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=Path)
    parser.add_argument("--time", type=int, default=90, help="seconds of each run")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    # Few enough operators that their stored cases, which a resume reads once, are soon in memory.
    steady = _measure(options.start, "2 Dask workers", options.time, 0, "--ops=aten::m*")
    supervisor, scheduler = (1e6 * share / steady.calls_per_second for share in steady[1:])
    print(steady)
    print(f"A slice of 1,000 calls costs the supervisor {supervisor:.1f} ms, Dask {scheduler:.1f}")
    runs: dict[str, list[Run]] = {"1 job": [], "2 jobs": [], "2 Dask workers": []}
    for seed in range(1, options.rounds + 1):
        for setting, done in runs.items():
            done.append(_measure(options.start, setting, options.time, seed))
            print(setting, done[-1], flush=True)
    if not options.rounds:
        return
    one, two, dask = (statistics.median(r.calls_per_second for r in done) for done in runs.values())
    print(
        f"Two jobs make {two / one:.2f} times the calls of one, and Dask {dask / two:.0%} of that"
    )


if __name__ == "__main__":
    main()
