"""Counts the overloads of a library that accept a call, with no seed and an empty database.

    python benchmarks/valid_calls.py fbgemm_gpu --time 3m --jobs 2

Further options go to `opfuzz run`. Every overload with a kernel for the device counts, whether or
not it can ever return.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from optriage.case.tree import tensors
from optriage.store.reader import Reader


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("library", help="what to --load")
    parser.add_argument("--db", type=Path, help="keep the database, under a new name")
    options, rest = parser.parse_known_args()
    if options.db and options.db.exists():
        parser.error(f"{options.db} exists")
    with tempfile.TemporaryDirectory() as scratch:
        db = options.db or Path(scratch, "valid.db")
        opfuzz, shared = (
            [sys.executable, "-m", "opfuzz"],
            [f"--load={options.library}", f"--db={db}"],
        )
        subprocess.run([*opfuzz, "run", *shared, "--triage-time=0", *rest], check=True)
        listed = subprocess.check_output([*opfuzz, "ops", *shared, "--json"])
        rows = [row for row in json.loads(listed) if not row["excluded"]]
        with Reader.open(db) as store:
            kept = [store.accepted_calls(row["name"]) for row in rows]
    for row in rows:
        if not row["accepted"]:
            print(f"none of {row['calls']:,} calls: {row['name']}")
    counts = {
        "accepted a call": sum(bool(row["accepted"]) for row in rows),
        "have a valid call in the corpus, which has also passed the guard pages": sum(
            map(bool, kept)
        ),
        "have one with no empty tensor": sum(
            any(all(tensor.numel for _, tensor in tensors(case)) for case in cases)
            for cases in kept
        ),
    }
    for what, count in counts.items():
        print(f"{count} of {len(rows)} ({count / len(rows):.1%}) {what}")


if __name__ == "__main__":
    main()
