"""Prints buckets picked at random, each with all that share an operator or its top frame.

python benchmarks/neighbours.py campaign.db

Whether two of them are one bug is for the reader to judge, with the kernel's source at hand.
"""

import argparse
import random
from pathlib import Path

from optriage.base.text import printable, shorten
from optriage.case.schema import base_name
from optriage.case.source import CallWriter
from optriage.store.reader import Reader
from optriage.store.records import Bucket


def places(bucket: Bucket) -> set[str]:
    return {*map(base_name, bucket.operators), *bucket.frames[:1]}


def described(store: Reader, bucket: Bucket) -> str:
    case = store.lead(bucket.id).finding.case
    call = CallWriter(case, store.operator(case.operator), "cpu").one_line()
    return printable(f"{bucket.id} {bucket.title} [{bucket.cause}] {shorten(call, 240)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("db", type=Path)
    parser.add_argument("--count", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with Reader.open(options.db) as store:
        listed = sorted((b for b in store.buckets() if b.listed_by_default), key=lambda b: b.id)
        for bucket in random.Random(options.seed).sample(listed, min(options.count, len(listed))):
            print(described(store, bucket), f"\n  in {' '.join(sorted(places(bucket)))}")
            for other in listed:
                if other is not bucket and places(other) & places(bucket):
                    print(f"    {described(store, other)}")
