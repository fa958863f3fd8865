"""Kills a campaign at random moments and resumes it: is anything lost, broken or left running?

python benchmarks/kills.py
"""

import argparse
import contextlib
import os
import random
import re
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from optriage.base.errors import InputError
from optriage.store.reader import Reader

_ORPHAN_SECONDS = 5


def _processes_in(folder: Path) -> list[str]:
    """Workers and scripts run in the scratch folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"TMPDIR={folder}".encode() in (process / "environ").read_bytes():
                found.append(process.name)
    return found


def _troubles(db: Path, shown: set[str]) -> list[str]:
    if not db.exists() or not db.stat().st_size:
        return [f"{bucket} is lost" for bucket in shown]
    with contextlib.closing(sqlite3.connect(db)) as connection:
        troubles = [
            said for (said,) in connection.execute("pragma integrity_check") if said != "ok"
        ]
        troubles += map(str, connection.execute("pragma foreign_key_check"))
    with Reader.open(db) as store:
        for bucket in shown:
            try:
                store.lead(store.resolve(bucket))
            except (InputError, IndexError):
                troubles.append(f"{bucket} is lost")
    return troubles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--most-seconds", type=float, default=16, help="before a kill")
    parser.add_argument("--signal", default="SIGKILL")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    rng, shown, failures, moments = random.Random(options.seed), set(), 0, []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        db, log = folder / "opfuzz.db", folder / "log"
        for number in range(1, options.kills + 1):
            seconds = rng.uniform(0.2, options.most_seconds)
            # A short --time puts some kills in the triage that follows.
            flags = [f"--db={db}", "--jobs=2", f"--time={rng.choice([3, 600, 600])}"]
            with log.open("w") as output:
                command = [sys.executable, "-m", "opfuzz", "run", *flags]
                process = subprocess.Popen(
                    command, env=os.environ | {"TMPDIR": name}, stderr=output
                )
            time.sleep(seconds)
            process.send_signal(signal.Signals[options.signal])
            process.wait()
            deadline, said = time.monotonic() + _ORPHAN_SECONDS, log.read_text()
            while (orphans := _processes_in(folder)) and time.monotonic() < deadline:
                time.sleep(0.05)
            shown |= set(re.findall(r"^found (\w+)  ", said, re.MULTILINE))
            troubles = _troubles(db, shown) + [f"process {pid} is left" for pid in orphans]
            troubles += re.findall(r"^(?:Error|Traceback).*", said, re.MULTILINE)
            at_work = re.search("^(found|fuzzing|Resuming)", said, re.MULTILINE)
            moments.append("triage" if "\ntriage" in said else "fuzzing" if at_work else "start-up")
            failures += bool(troubles)
            print(
                f"{number}: {seconds:.1f} s, {moments[-1]}, {len(shown)} shown",
                *troubles,
                flush=True,
            )
        with Reader.open(db) as store:
            stats = store.stats()
        left = len(list(folder.glob("opfuzz-*")))
    print(", ".join(f"{moments.count(moment)} in {moment}" for moment in sorted(set(moments))))
    print(f"{failures} of {options.kills} went wrong; {len(shown)} buckets were shown")
    print(f"{stats.calls:,} calls, {stats.blocks:,} blocks; {left} scratch folders are left")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
