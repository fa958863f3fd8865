"""Measures campaigns in which no process can be forked, as on a Mac's GPU.

    python benchmarks/slow_restarts.py pools [--python OTHER] [--seeds 3] [--without parking]
    python benchmarks/slow_restarts.py lab

`pools` counts calls and the operators with a confirmed fault. `lab` times the README's device
command, with every start made 4 s longer, and names the reference bugs that it has not minimized.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from reference_bugs import DEFECTS, defects_among

_BARE = [f"--without={part}" for part in ("atheris", "coverage", "guards")]
_POOLS = ["--ops=*pool*", "--ops=*_pad*"]
_BUSY_START = "import time\nend = time.thread_time() + 4\nwhile time.thread_time() < end: pass\n"
_IDLE_START = "import time\ntime.sleep(4)\n"


class Campaign:
    def __init__(self, python: str, folder: str, flags: list[str]) -> None:
        self._python, self.folder, self._flags = python, folder, flags

    def opfuzz(self, *arguments: str) -> bytes:
        command = [self._python, "-m", "opfuzz", *arguments]
        environment = os.environ | {"OPFUZZ_LAB_DEFECTS": "all"}
        return subprocess.check_output(
            command, cwd=self.folder, env=environment, stderr=subprocess.DEVNULL
        )

    def fuzz(self, *arguments: str) -> None:
        self.opfuzz("run", *_BARE, "--without=fork", *arguments, *self._flags)

    def read(self, command: str) -> Any:
        return json.loads(self.opfuzz(command, "--json"))


def pools(campaign: Campaign) -> str:
    campaign.fuzz(*_POOLS, "--time=90", "--jobs=1", "--triage-time=0")
    calls = campaign.read("stats")["calls"]
    met = {name for bucket in campaign.read("list") for name in bucket["operators"]}
    # Forks confirm alike for every version. What they come across besides does not count.
    campaign.opfuzz("run", *_BARE, *_POOLS, "--calls=1", "--triage-time=40")
    buckets = campaign.read("list")

    def confirmed(*kinds: str) -> int:
        chosen = (bucket for bucket in buckets if not kinds or bucket["kind"] in kinds)
        names = {name for bucket in chosen for name in bucket["confirmed_operators"]}
        return len({name.partition(".")[0] for name in names & met})

    return (
        f"{calls:,} calls; operators with a confirmed crash or memory fault: "
        f"{confirmed('memory', 'crash')}, with any finding: "
        f"{len({name.partition('.')[0] for name in met})}"
    )


def lab(campaign: Campaign, start: str) -> str:
    campaign.opfuzz("ops", "linear", "--device=lab")  # which compiles it
    Path(campaign.folder, "slow_start.py").write_text(start)
    began = time.monotonic()
    campaign.fuzz("--device=lab", "--load=slow_start.py", "--ops=linear", "--ops=cat", "--time=1m")
    seconds, buckets = time.monotonic() - began, campaign.read("list")
    wanted = {name for name, (operator, *_) in DEFECTS.items() if operator in ("linear", "cat")}
    missed = ", ".join(sorted(wanted - defects_among(buckets))) or "none"
    return f"{seconds:.0f} s, {campaign.read('stats')['calls']:,} calls; not minimized: {missed}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("what", choices=("pools", "lab"))
    parser.add_argument("--python", default=sys.executable, help="that has the opfuzz to measure")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--busy", action="store_true", help="the 4 s compute, and do not sleep")
    options, flags = parser.parse_known_args()
    start = _BUSY_START if options.busy else _IDLE_START
    for seed in range(1, options.seeds + 1):
        with tempfile.TemporaryDirectory() as folder:
            campaign = Campaign(options.python, folder, [f"--seed={seed}", *flags])
            result = pools(campaign) if options.what == "pools" else lab(campaign, start)
        print(f"seed {seed}: {result}", flush=True)


if __name__ == "__main__":
    main()
