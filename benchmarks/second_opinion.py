"""Checks memory buckets picked at random by other means than opfuzz's guard pages.

    python benchmarks/second_opinion.py campaign.db

Each case runs as a plain script, without the guard helper. One that does not crash by itself runs
under valgrind, which imports torch once for all of them.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from opfuzz._launch.script_runner import ScriptRunner
from opfuzz._launch.worker_process import child_environment
from optriage.confirm.verify_script import fails_as_stated
from optriage.environment.loads import NO_LOADS
from optriage.script.assemble import write_script
from optriage.store.reader import Reader

# Each script gets a fork, and so a log, of its own.
_DRIVER = """
import os, runpy, sys, torch
for script in sys.argv[1:]:
    if (pid := os.fork()) == 0:
        try:
            runpy.run_path(script)
        finally:
            os._exit(0)
    os.waitpid(pid, 0)
    print(script, pid, flush=True)
"""
# By default valgrind excuses an aligned read that starts inside a block and ends past it.
_VALGRIND = [
    "valgrind", "-q", "--undef-value-errors=no", "--redzone-size=1024", "--num-callers=30",
    "--partial-loads-ok=no",
]  # fmt: skip


def under_valgrind(scripts: dict[str, str], folder: Path) -> dict[str, str]:
    """The first invalid access inside torch, for each script."""
    for name, script in scripts.items():
        (folder / name).write_text(script)
    command = [*_VALGRIND, "--log-file=%p.log", sys.executable, "-c", _DRIVER, *scripts]
    environment = child_environment(preload=False)
    ran = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    verdicts = {}
    for name, pid in re.findall(r"^(\w+) (\d+)$", ran.stdout, re.MULTILINE):
        log = re.sub(r"==\d+== ?", "", (folder / f"{pid}.log").read_text())
        errors = [error for error in log.split("\n\n") if "libtorch_cpu" in error]
        found = re.search(r"Invalid (read|write|free).*", "\n".join(errors))
        verdicts[name] = f"valgrind: {found[0]}" if found else "NOT CONFIRMED"
    return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("db", type=Path)
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with Reader.open(options.db) as store, tempfile.TemporaryDirectory() as scratch:
        memory = [b for b in store.buckets() if b.kind == "memory" and b.listed_by_default]
        memory.sort(key=lambda bucket: bucket.id)
        picked = random.Random(options.seed).sample(memory, min(options.count, len(memory)))
        verdicts, silent = {}, {}
        for bucket in picked:
            finding = store.lead(bucket.id).finding
            script = write_script(finding, "plain", store.operator, NO_LOADS)
            run = ScriptRunner(Path(scratch)).run(script, None)
            if fails_as_stated(finding, run):
                verdicts[bucket.id] = f"plain Python: {run.signal or 'the assertion fails'}"
            else:
                silent[bucket.id] = script
        if silent:
            verdicts |= under_valgrind(silent, Path(scratch))
    for bucket in picked:
        print(f"{bucket.id}  {bucket.title}: {verdicts.get(bucket.id, 'NOT RUN')}")


if __name__ == "__main__":
    main()
