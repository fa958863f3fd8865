"""Fuzzes the operators of public reports of silent bugs, and lists the buckets that may be each.

The fuzzer is told the operators and nothing else. Whether a bucket is the reported bug takes
reading, so this prints each report beside the buckets of its operators and its sort of rule.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import click

from optriage.case.schema import base_name
from optriage.oracle.judging import sentence
from optriage.oracle.signature import signature
from optriage.store.reader import Reader

# By a report's class, the checks and rules that could show it.
_RULES = {
    "vector-vs-scalar": "position/|execution/simd",
    "backend-on-vs-off": "execution/mkldnn",
    "narrow-vs-wide-dtype": "width/|execution/threads",
    "threads-vs-one": "execution/threads",
    "outside-reference": "width/|decompositions/|execution/|derivatives/",
    "strided-vs-contiguous": "contiguous/",
    "out-vs-functional": "forms/out|contiguous/",
    "aliased-vs-separate": "forms/same-tensor",
    "gradient-vs-finite-difference": "derivatives/backward",
    "forward-ad-vs-finite-difference": "derivatives/forward",
    "second-order-modes-disagree": "derivatives/(double|create)",
    "sparse-vs-dense": "forms/sparse",
    "meta-vs-real": "contract/fake|decompositions/decomposition-",
    "decomposition-vs-eager": "decompositions/",
    "dispatch-mode-vs-plain": "execution/dispatch-mode",
    "repeat-vs-repeat": "execution/repeat|uninitialized/",
}


@click.command(help=__doc__)
@click.argument("reports", type=click.Path(exists=True, path_type=Path))
@click.option("--db", default="silent.db", type=click.Path(path_type=Path))
@click.option("--time", "duration", default="4m", help="Not used if the database is there.")
@click.option("--triage-time", default="4m")
@click.option("--seed", default=1)
def main(reports: Path, db: Path, duration: str, triage_time: str, seed: int) -> None:
    rows = [json.loads(line) for line in reports.read_text().splitlines()]
    rows = [row for row in rows if row["class"] in _RULES]
    if not db.exists():
        names = sorted({name for row in rows for name in (row["op"], *row["also_ops"])})
        flags = [f"--time={duration}", f"--triage-time={triage_time}", f"--seed={seed}", "--jobs=2"]
        command = [sys.executable, "-m", "opfuzz", "run", f"--db={db}", *flags]
        subprocess.run([*command, *(f"--ops={name}" for name in names)], check=True)
    with Reader.open(db) as store:
        listed = [one for one in store.buckets() if one.is_confirmed and not one.expected]
        found = [(one, stored.finding) for one in listed for stored in store.findings(one.id)]
    for row in rows:
        alike = {
            bucket.id: sentence(finding)
            for bucket, finding in found
            if base_name(finding.case.operator) in (row["op"], *row["also_ops"])
            and re.search(_RULES[row["class"]], signature(finding))
        }
        click.echo(f"{'+' if alike else '-'} {row['op']}: {row['what']}")
        for bucket_id, said in alike.items():
            click.echo(f"      {bucket_id}  {said}")


if __name__ == "__main__":
    main()
