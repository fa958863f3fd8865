"""Runs a long campaign, with kills at random moments: is anything lost, and is its memory flat?

python benchmarks/long_campaign.py long.db --device cudasim --minutes 60 --kills 20
python benchmarks/long_campaign.py kills.db --minutes 7 --kills 50 --triage-time 0

Each kill is followed by a check of the database and a new `opfuzz run` on it. The last run ends by
itself. The exit status is 1 if anything was lost, broken or left running.
"""

import argparse
import contextlib
import os
import random
import re
import signal
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from optriage.base.errors import InputError
from optriage.store.learning import unpacked_coverage
from optriage.store.reader import Reader

_SAMPLE_SECONDS = 5
_ORPHAN_SECONDS = 5
_PERIODS = 6
# So that kills meet the final triage too, this share of the runs stops fuzzing shortly before.
_SHARE_IN_TRIAGE, _MOST_TRIAGE_SECONDS = 0.25, 20


class Saved(NamedTuple):
    """What a database holds, none of which may shrink."""

    calls: int = 0
    blocks: int = 0
    fuzzing_seconds: float = 0.0
    buckets: frozenset[str] = frozenset()


class Sample(NamedTuple):
    seconds: float  # since the first start
    run: int
    calls: int
    fuzzing_seconds: float
    supervisor_megabytes: float
    worker_megabytes: float
    database_megabytes: float


def _saved(db: Path) -> Saved:
    with Reader.open(db) as store:
        maps = [unpacked_coverage(blob) for (blob,) in store.rows("select blocks from coverage")]
        return Saved(
            sum(made for made, _ in store.calls_by_operator().values()),
            sum(seen.count(1) for seen in maps),
            sum(campaign["seconds"] for campaign in store.campaigns()),
            frozenset(id_ for (id_,) in store.rows("select id from buckets")),
        )


def _processes_in(folder: Path) -> list[int]:
    """Finds the campaign's processes, orphans included, by the scratch folder that they inherit."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"TMPDIR={folder}".encode() in (process / "environ").read_bytes():
                found.append(int(process.name))
    return found


def _megabytes(pids: Iterable[int]) -> float:
    """Adds up the processes' memory. Shared pages count once, and those of files not at all."""
    kibibytes = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            totals = Path(f"/proc/{pid}/smaps_rollup").read_text()
            kibibytes += sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", totals)))
    return kibibytes * 1024 / 1e6


def _damage(db: Path, before: Saved, shown: set[str]) -> list[str]:
    """Lists what is wrong with a database that held `before`, and whose buckets were `shown`."""
    known = shown | before.buckets
    try:
        now = _saved(db)
    except (InputError, sqlite3.Error) as error:  # as after a kill before it was made
        return [f"the database does not open: {error}"] if known or before.calls else []
    with Reader.open(db) as store:
        troubles = [said for (said,) in store.rows("pragma integrity_check") if said != "ok"]
        troubles += map(str, store.rows("pragma foreign_key_check"))
        for bucket in sorted(known):
            try:
                store.lead(store.resolve(bucket))
            except (InputError, IndexError):
                troubles.append(f"bucket {bucket} is lost")
    for name in ("calls", "blocks"):
        if (lost := getattr(before, name) - getattr(now, name)) > 0:
            troubles.append(f"{lost} saved {name} are lost")
    return troubles


class Campaign:
    """The runs on one database, and what was seen of them."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self._options, self._scratch, self._start = options, scratch, time.monotonic()
        self.saved, self.shown = Saved(), set[str]()
        self.samples: list[Sample] = []
        self.endings: list[str] = []

    def seconds(self) -> float:
        return time.monotonic() - self._start

    def run(self, fuzzing_seconds: float, triage_time: str, kill_at: float | None) -> list[str]:
        """Runs opfuzz once, until it is killed or ends. Returns what went wrong."""
        options, log = self._options, self._scratch / "log"
        command = [sys.executable, "-m", "opfuzz", "run", f"--db={options.db}"]
        command += [f"--device={options.device}", f"--jobs={options.jobs}"]
        command += [f"--time={fuzzing_seconds:.1f}", f"--triage-time={triage_time}"]
        command += [f"--seed={options.seed + len(self.endings)}"]
        command += [f"--ops={pattern}" for pattern in options.ops]
        environment = os.environ | {"TMPDIR": str(self._scratch)}
        with log.open("w") as output:
            process = subprocess.Popen(command, env=environment, stderr=output)
        try:
            while process.poll() is None and (kill_at is None or self.seconds() < kill_at):
                self._sample(process.pid, log)
                left = _SAMPLE_SECONDS if kill_at is None else kill_at - self.seconds()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(min(left, _SAMPLE_SECONDS))
            was_running = process.poll() is None
        finally:
            process.send_signal(signal.Signals[options.signal])
            status = process.wait()
        said = log.read_text()
        self.endings.append(f"killed in {_phase(said)}" if was_running else "ended by itself")
        self.shown |= set(re.findall(r"^found (\w+)  ", said, re.MULTILINE))
        troubles = [f"process {pid} is left" for pid in self._orphans()]
        troubles += re.findall(r"^(?:Error|Traceback).*", said, re.MULTILINE)
        troubles += [f"the exit status is {status}"] if status and not was_running else []
        troubles += _damage(options.db, self.saved, self.shown)
        with contextlib.suppress(InputError, sqlite3.Error):  # which `_damage` has judged
            self.saved = _saved(options.db)
        return troubles

    def _orphans(self) -> list[int]:
        deadline = time.monotonic() + _ORPHAN_SECONDS
        while (orphans := _processes_in(self._scratch)) and time.monotonic() < deadline:
            time.sleep(0.05)
        return orphans

    def _sample(self, pid: int, log: Path) -> None:
        if _phase(log.read_text()) == "start-up":
            return
        db, workers = self._options.db, set(_processes_in(self._scratch)) - {pid}
        with contextlib.suppress(InputError, sqlite3.Error, OSError):
            saved = _saved(db)
            stored = sum(file.stat().st_size for file in db.parent.glob(f"{db.name}*")) / 1e6
            progress = self.seconds(), len(self.endings), saved.calls, saved.fuzzing_seconds
            if supervisor := _megabytes([pid]):
                self.samples.append(Sample(*progress, supervisor, _megabytes(workers), stored))
            self.saved = saved


def _phase(said: str) -> str:
    if re.search("^triage ", said, re.MULTILINE):
        return "triage"
    return "fuzzing" if re.search("^(found|fuzzing) ", said, re.MULTILINE) else "start-up"


def _print_periods(title: str, samples: list[Sample], start: float, end: float) -> None:
    """Prints a row for each equal part of the time from `start` to `end`."""
    print(f"\n{title}. Memory is in MB, as the median and the most.")
    print(f"{'minutes':>13} {'calls/s':>9} {'supervisor':>14} {'workers':>14} {'database':>9}")
    step = (end - start) / _PERIODS
    for low in (start + number * step for number in range(_PERIODS)):
        if not (part := [sample for sample in samples if low <= sample.seconds <= low + step]):
            continue
        first, last = part[0], part[-1]
        fuzzed = last.fuzzing_seconds - first.fuzzing_seconds
        rate = f"{(last.calls - first.calls) / fuzzed:,.0f}" if fuzzed > 0 else "-"
        memory = [s.supervisor_megabytes for s in part], [s.worker_megabytes for s in part]
        cells = [f"{statistics.median(sizes):>7,.0f}{max(sizes):>7,.0f}" for sizes in memory]
        minutes = f"{low / 60:.1f}-{(low + step) / 60:.1f}"
        print(f"{minutes:>13} {rate:>9}", *cells, f"{last.database_megabytes:>9,.0f}")


def _report(campaign: Campaign, seconds: float) -> None:
    samples = [sample for sample in campaign.samples if sample.seconds <= seconds]
    _print_periods("All runs", samples, 0, seconds)
    if len(runs := Counter(sample.run for sample in samples)) > 1:  # a restart hides a leak
        longest = [sample for sample in samples if sample.run == runs.most_common(1)[0][0]]
        _print_periods("The longest run", longest, longest[0].seconds, longest[-1].seconds)
    saved = campaign.saved
    print("\nRuns:", ", ".join(f"{n} {how}" for how, n in Counter(campaign.endings).items()))
    print(f"{saved.calls:,} calls, {saved.blocks:,} blocks, {len(campaign.shown)} buckets shown")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("db", type=Path, help="a database that does not exist yet")
    parser.add_argument("--minutes", type=float, default=60, help="in all, restarts included")
    parser.add_argument("--kills", type=int, default=0)
    parser.add_argument("--signal", default="SIGKILL")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--ops", action="append", default=[])
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--triage-time", default="1m", help="of the last run")
    options = parser.parse_args()
    if options.db.exists():
        parser.error(f"{options.db} exists")
    return options


def main() -> None:
    options = _options()
    rng, seconds, failures = random.Random(options.seed), options.minutes * 60, 0
    kills = sorted(rng.uniform(0, seconds) for _ in range(options.kills))
    with tempfile.TemporaryDirectory() as scratch:
        campaign = Campaign(options, Path(scratch))
        for kill_at in (*kills, None):
            life = (kill_at or seconds) - campaign.seconds()
            if kill_at is None:
                troubles = campaign.run(max(life, 1), options.triage_time, None)
            else:
                early = life - min(life / 2, _MOST_TRIAGE_SECONDS)
                fuzzing = max(early, 1) if rng.random() < _SHARE_IN_TRIAGE else seconds
                troubles = campaign.run(fuzzing, "1h", kill_at)
            failures += bool(troubles)
            moment, shown = campaign.seconds() / 60, len(campaign.shown)
            line = f"minute {moment:.1f}: {campaign.endings[-1]}, {shown} buckets shown"
            print(line, *troubles, sep="\n  ", flush=True)
        left = [folder.name for folder in Path(scratch).glob("opfuzz-*")]
    _report(campaign, seconds)
    print(f"{failures} of {len(campaign.endings)} runs went wrong")
    print("Scratch folders that are left:", ", ".join(left) or "none")
    sys.exit(bool(failures or left or not campaign.saved.calls))


if __name__ == "__main__":
    main()
