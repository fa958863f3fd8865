"""Watches one long campaign: does its call rate hold, and do its memory and database stay small?

python benchmarks/long_campaign.py long.db
"""

import argparse
import contextlib
import json
import sqlite3
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from optriage.base.errors import InputError
from optriage.store.reader import Reader

_SAMPLE_SECONDS = 20


class Sample(NamedTuple):
    seconds: float
    calls: int
    supervisor_megabytes: float
    database_megabytes: float


def _sample(db: Path, pid: int) -> Sample:
    with Reader.open(db) as store:
        seconds = store.campaigns()[-1]["seconds"]
        calls = sum(made for made, _ in store.calls_by_operator().values())
    status = Path(f"/proc/{pid}/status").read_text()
    resident = int(status.partition("VmRSS:")[2].split()[0]) / 1000
    stored = sum(file.stat().st_size for file in db.parent.glob(f"{db.name}*")) / 1e6
    return Sample(seconds, calls, resident, stored)


def _rate(samples: list[Sample], start: float, end: float) -> float:
    first, last = (min(samples, key=lambda s: abs(s.seconds - moment)) for moment in (start, end))
    return (last.calls - first.calls) / (last.seconds - first.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("db", type=Path, help="a database that does not exist yet")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--triage-time", default="30m")
    options = parser.parse_args()
    if options.db.exists():
        parser.error(f"{options.db} exists")
    seconds, samples = options.minutes * 60, []
    command = [sys.executable, "-m", "opfuzz", "run", f"--db={options.db}", f"--time={seconds}"]
    command += ["--jobs=2", "--seed=1", f"--triage-time={options.triage_time}"]
    with subprocess.Popen(command) as campaign:
        while campaign.poll() is None:
            time.sleep(_SAMPLE_SECONDS)
            with contextlib.suppress(InputError, sqlite3.Error, LookupError, OSError):
                samples.append(_sample(options.db, campaign.pid))
                print(json.dumps(samples[-1]._asdict()), flush=True)
    sixth = seconds / 6
    for start in (number * sixth for number in range(6)):
        end = min(samples, key=lambda sample: abs(sample.seconds - start - sixth))
        print(
            f"minutes {start / 60:.0f}-{(start + sixth) / 60:.0f}: "
            f"{_rate(samples, start, start + sixth):,.0f} calls/s, supervisor "
            f"{end.supervisor_megabytes:.0f} MB, database {end.database_megabytes:.0f} MB"
        )
    print(f"In the end the database has {options.db.stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
