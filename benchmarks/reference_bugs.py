"""Counts the seeds on which a campaign finds lab's defects in the five families.

python benchmarks/reference_bugs.py --seeds 10 [-- --without atheris --without coverage]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from typing import Any

FAMILIES = ("linear", "var", "constant_pad_nd", "cat", "mm")
# The operator, the kind, and a part of the bucket's title.
DEFECTS = {
    "1a linear_device": ("linear", "cryptic-error", "Placeholder"),
    "1b linear_int8": ("linear", "crash", "null pointer"),
    "2 var_dim": ("var", "memory", "overrun"),
    "3 pad_empty": ("constant_pad_nd", "mismatch", "invalid padding"),
    "4 cat_dim": ("cat", "mismatch", "misleading"),
    "5 blas_dtype": ("mm", "cryptic-error", "unimplemented"),
    "stale_key": ("constant_pad_nd", "wrong-result", "wrong"),
    "size_limit": ("cat", "wrong-result", "wrong"),
    "wrong_value": ("mm", "wrong-result", "wrong"),
}


def found_with(seed: int, seconds: int, flags: list[str]) -> set[str]:
    opfuzz, environment = (
        [sys.executable, "-m", "opfuzz"],
        os.environ | {"OPFUZZ_LAB_DEFECTS": "all"},
    )
    run = [*opfuzz, "run", "--device=lab", f"--time={seconds}", f"--seed={seed}", *flags]
    with tempfile.TemporaryDirectory() as scratch:
        run += [f"--ops={name}" for name in FAMILIES]
        subprocess.run(run, cwd=scratch, env=environment, check=True, stderr=subprocess.DEVNULL)
        listed = subprocess.check_output([*opfuzz, "list", "--json"], cwd=scratch)
    return defects_among(json.loads(listed))


def defects_among(buckets: list[dict[str, Any]]) -> set[str]:
    """The defects that got a confirmed bucket of the right kind, with a verified script."""
    return {
        name
        for name, (operator, kind, title) in DEFECTS.items()
        for bucket in buckets
        if (bucket["kind"], bucket["devices"], bucket["verified"]) == (kind, ["lab"], True)
        and title in bucket["title"]
        and any(o.partition(".")[0] == f"aten::{operator}" for o in bucket["operators"])
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--time", type=int, default=60)
    parser.add_argument("flags", nargs="*", help="more flags for `opfuzz run`, after --")
    options = parser.parse_args()
    tally: Counter[str] = Counter()
    for seed in range(1, options.seeds + 1):
        tally.update(found := found_with(seed, options.time, options.flags))
        print(f"seed {seed} missed: {', '.join(DEFECTS.keys() - found) or 'none'}", file=sys.stderr)
    for name in DEFECTS:
        print(f"{name:18} {tally[name]} of {options.seeds}")


if __name__ == "__main__":
    main()
