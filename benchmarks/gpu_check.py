"""Runs the conformance suite, the planted faults and a short campaign on a GPU.

    python benchmarks/gpu_check.py [--device cuda] [--out build/gpu-check] [--db FILE] [--load FILE]

With a database, it first replays that one's simulated buckets, worst first, for up to 4 minutes.
It writes summary.md, and doctor.md for a bug report. It exits 3 if there is no GPU, and 1 if opfuzz
itself does not work there, as when a detector misses its planted fault. Bugs in torch, and
detectors that the machine lacks, are reported and fail nothing.
With OPFUZZ_SIMULATE_CUDA=1, the simulated GPU stands in for a real one.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from opfuzz._native.cudasim import device_meant
from opfuzz._workflows.doctor.diagnosis import Diagnosis
from optriage.environment.devices import profile_of
from optriage.store.reader import Reader
from optriage.store.records import RESULTS

_MOST_SECONDS = 460
_DOCTOR_SECONDS = 200
# What the campaign takes besides: starting, the blocks of a new build, and its last triage step.
_OVERHEAD_SECONDS = 70
_SHOWN_BUCKETS = 40
_NO_DEVICE = re.compile(r"Error: (?:device \S+ is not available|cudasim (?:needs|runs only))")
_REPLAY_SECONDS, _REPLAYED_AT_ONCE = 240, 5


class Checkup:
    def __init__(self, folder: Path, loads: list[str]) -> None:
        self._loads = [f"--load={one}" for one in loads]
        self._folder, self._deadline = folder, time.monotonic() + _MOST_SECONDS
        self.lines: list[str] = []
        self.failed = False

    def _opfuzz(self, *arguments: str, seconds: float = 20) -> tuple[int, str]:
        command = [sys.executable, "-m", "opfuzz", *arguments]
        with (self._folder / "log.txt").open("a") as log:
            process = subprocess.Popen(
                command, cwd=self._folder, stdout=subprocess.PIPE, stderr=log, text=True
            )
            try:
                printed = process.communicate(timeout=seconds)[0]
            except subprocess.TimeoutExpired:
                process.terminate()  # a campaign then saves what it has
                printed = process.communicate()[0]
        return process.returncode, printed

    def _fail(self, what: str) -> None:
        self.failed = True
        self.lines += ["", f"**Failed: {what}.** See log.txt."]

    def doctor(self, device: str) -> bool:
        """False if there is no such device."""
        flags = f"--device={device}", *self._loads, "--json", "--report=doctor.md"
        status, printed = self._opfuzz("doctor", *flags, seconds=_DOCTOR_SECONDS)
        self.lines.append(f"# opfuzz on {device}")
        if profile_of(device).simulated:
            self.lines += ["", "The GPU is simulated, so none of this has run on hardware."]
        if status == 3 and _NO_DEVICE.search((self._folder / "log.txt").read_text()):
            self._fail("there is no such device")
            return False
        if status:
            self._fail("`opfuzz doctor` did not finish")
            return True
        report = json.loads(printed)
        facts = (report["environment"].get(key, "") for key in ("hardware", "torch", "python"))
        self.lines += ["", "{}, torch {}, Python {}".format(*facts), "", "## Checks", ""]
        checks = [Diagnosis(**check) for check in report["checks"]]
        self.lines += ["    {:8}{}: {!r}".format(*check.row) for check in checks]
        if broken := dict.fromkeys(check.name for check in checks if check.failed):
            self._fail(f"this should work here, and does not: {', '.join(broken)}")
        return True

    def replay(self, db: Path) -> None:
        """Each answer is stored at once, so the next run goes on with the rest."""
        deadline = time.monotonic() + _REPLAY_SECONDS
        status, printed = self._opfuzz("list", f"--db={db}", "--json")
        if status:
            self._fail(f"{db} cannot be read")
            return
        buckets = [bucket["id"] for bucket in json.loads(printed) if bucket["simulated"]]
        with Reader.open(db) as store:
            buckets.sort(key=lambda bucket: len(store.gpu_replays(bucket)))
        answers: list[dict[str, str]] = []
        while len(answers) < len(buckets) and time.monotonic() < deadline:
            batch = buckets[len(answers) :][:_REPLAYED_AT_ONCE]
            flags = "--device=cuda", f"--db={db}", "--json", *self._loads
            printed = self._opfuzz("recheck", *batch, *flags, seconds=_REPLAY_SECONDS)[1]
            if not printed:
                self._fail("`opfuzz recheck --device cuda` did not finish")
                break
            answers += json.loads(printed)
        self.lines += ["", f"## {len(answers)} of {len(buckets)} simulated buckets, replayed", ""]
        self.lines += [f"| Kind | {' | '.join(RESULTS)} |", "|---" * (len(RESULTS) + 1) + "|"]
        tally = Counter((answer["kind"], answer["result"]) for answer in answers)
        for kind in dict.fromkeys(kind for kind, _ in tally):
            self.lines.append(f"| {kind} | {' | '.join(str(tally[kind, r]) for r in RESULTS)} |")
        others = (one for one in answers if one["result"] != "same fault")
        self.lines += [
            "",
            *(f"    {one['id']}  {one['result']}: {one['detail']!r}" for one in others),
        ]

    def campaign(self, device: str, seconds: int | None) -> None:
        left = max(self._deadline - time.monotonic(), 2 * _OVERHEAD_SECONDS)
        share = seconds or int((left - _OVERHEAD_SECONDS) / 2)
        flags = [f"--device={device}", f"--time={share}", f"--triage-time={share}", "--seed=1"]
        flags += [] if profile_of(device).built_in else self._loads
        self.lines += ["", f"## A campaign of {share} s", ""]
        if self._opfuzz("run", *flags, seconds=2 * share + _OVERHEAD_SECONDS - 10)[0]:
            self._fail("the campaign did not run")
            return
        buckets = self._opfuzz("list")[1].splitlines()[: _SHOWN_BUCKETS + 1]
        self.lines += [
            f"    {line}" for line in (*self._opfuzz("stats")[1].splitlines(), "", *buckets)
        ]
        if not json.loads(self._opfuzz("stats", "--json")[1])["accepted"]:
            self._fail("no call was accepted")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="mps" if sys.platform == "darwin" else "cuda")
    parser.add_argument("--out", type=Path, default=Path("build/gpu-check"))
    parser.add_argument("--db", type=Path, help="a database with simulated buckets")
    parser.add_argument("--load", action="append", default=[], help="what they or the device need")
    parser.add_argument("--time", type=int, help="seconds of fuzzing; with 0 there is no campaign")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for stale in ("opfuzz.db*", "log.txt", "doctor.md"):
        for file in options.out.glob(stale):
            file.unlink()
    loads = [str(Path(one).resolve()) if Path(one).exists() else one for one in options.load]
    checkup, device = Checkup(options.out, loads), device_meant(options.device)
    if present := checkup.doctor(device):
        if options.db and not profile_of(device).simulated:  # which would prove nothing
            checkup.replay(options.db.resolve())
        if options.time != 0:
            checkup.campaign(device, options.time)
    summary = "\n".join(checkup.lines) + "\n"
    (options.out / "summary.md").write_text(summary)
    print(summary)
    return int(checkup.failed) if present else 3


if __name__ == "__main__":
    sys.exit(main())
