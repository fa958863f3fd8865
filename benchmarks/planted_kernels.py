"""Times how soon each planted defect of a CUDA or Triton kernel is found, with its line.

Run it in the environment of `make install-kernels`. Each seed has an empty database, and its clock
starts with the command.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from optriage.base.errors import InputError
from optriage.base.log import suppressed
from optriage.export.bucket_view import BucketView
from optriage.store.reader import Reader

_OPS = Path(__file__).resolve().parents[1] / "native" / "ops"
_MARK = re.compile(r"\S  +(?://|#) (\w+)$")
_WITHOUT_LINE = "wrong_value"


def _defects() -> dict[str, str]:
    """Names the defect of each marked line."""
    return {
        f"{file}:{number}": mark[1]
        for file in (_OPS / "kernels.cu", _OPS / "triton_ops.py")
        for number, line in enumerate(file.read_text().split("\n"), 1)
        if (mark := _MARK.search(line))
    }


def _found(db: Path, defects: dict[str, str]) -> dict[str, float]:
    """Gives the time at which each defect was first met."""
    found = {}
    with suppressed(InputError), Reader.open(db) as store:
        for view in (BucketView(store, bucket) for bucket in store.buckets()):
            name = view.operator.partition("::")[2]
            if name in (defects.get(view.source), _WITHOUT_LINE):
                found[name] = view.bucket.first_seen
    return found


@click.command(help=__doc__)
@click.option("--seeds", default=10)
def main(seeds: int) -> None:
    defects = _defects()
    wanted = {*defects.values(), _WITHOUT_LINE}
    flags = ["--device=cudasim", "--time=60", "--jobs=2", "--triage-time=0"]
    flags += [f"--load={_OPS / name}" for name in ("kernels.py", "triton_ops.py")]
    for seed in range(1, seeds + 1):
        with tempfile.TemporaryDirectory() as folder:
            db, started = Path(folder, "opfuzz.db"), time.time()
            command = [
                sys.executable,
                "-m",
                "opfuzz",
                "run",
                f"--db={db}",
                f"--seed={seed}",
                *flags,
            ]
            broken = os.environ | {"OPFUZZ_PLANTED_DEFECTS": "all"}
            with subprocess.Popen(command, env=broken, stderr=subprocess.DEVNULL) as run:
                while run.poll() is None and _found(db, defects).keys() != wanted:
                    time.sleep(2)
                run.terminate()
            found = _found(db, defects)
        last = max(found, key=found.__getitem__)
        missed = f"; missed {', '.join(sorted(wanted - found.keys()))}" * (found.keys() != wanted)
        said = f"{len(found)} of {len(wanted)}, the last ({last}) at {found[last] - started:.0f} s"
        click.echo(f"seed {seed}: {said}{missed}")


if __name__ == "__main__":
    main()
