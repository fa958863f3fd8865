"""Counts the grave buckets of a database that a public call reaches, by names alone and by routes.

    python benchmarks/public_calls.py DB [--kind KIND]... [--finish]

It works on a copy. With --finish, each bucket that only a route reaches is triaged and printed.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

from opfuzz._workflows.lazy_jobs import DeviceJob, LazyJobs
from optriage.case.public_spellings import PublicApi
from optriage.environment.loads import NO_LOADS
from optriage.evidence.cryptic_rules import USUAL_RULES
from optriage.explain.public_call import public_findings
from optriage.export.bucket_view import BucketView
from optriage.finding.model import Finding
from optriage.finding.runner import Trial, Verdict
from optriage.store.writer import Writer

GRAVE_KINDS = ["memory", "crash", "wrong-result"]


class Search:
    """A runner that has its own public calls, and times what they cost."""

    def __init__(self, on: DeviceJob, public: PublicApi) -> None:
        self._job, self.public = on.job, public
        self.tries: list[float] = []
        self.found: Counter[str] = Counter()

    def __getattr__(self, name: str) -> object:
        return getattr(self._job, name)

    def run(self, trial: Trial) -> Verdict:
        started = time.monotonic()
        verdict = self._job.run(trial)
        self.tries.append(time.monotonic() - started)
        return verdict

    def reaches(self, kind: str, findings: list[Finding]) -> str | None:
        for _, found in public_findings(findings, self):  # type: ignore[arg-type]
            self.found[kind] += 1
            return found.case.via.title if found.case.via else None
        return None

    def __str__(self) -> str:
        median = 1000 * statistics.median(self.tries or [0])
        cost = f"{len(self.tries)} tries, median {median:.1f} ms, {sum(self.tries):.0f} s in all"
        return f"{self.found.total()} public {dict(self.found)}; {cost}"


def finish(store: Writer, on: DeviceJob, bucket_id: str) -> None:
    triage = on.queue.triage(on.job)
    for stored in store.findings(store.resolve(bucket_id)):
        if not stored.tries:
            triage.confirm(stored)
    if candidate := triage.next_to_minimize(store.resolve(bucket_id)):
        triage.minimize(candidate)
    triage.explain(store.resolve(bucket_id))
    bucket = store.bucket(store.resolve(bucket_id))
    print(f"finished {bucket_id}: public {bucket.public}, cause {bucket.cause}")
    print(BucketView(store, bucket).script if bucket.public else "", flush=True)


def main(store: Writer, kinds: list[str], finishing: bool) -> None:
    with LazyJobs(store, NO_LOADS, USUAL_RULES, print) as jobs:
        on = jobs.on("cpu")
        catalog = on.catalog
        functions = [f for f in catalog.build.public if f.operator and ".utils." not in f.name]
        operators = (catalog.operators[name] for name in sorted(catalog.callable_names))
        by_name, by_route = Search(on, PublicApi(functions, operators)), Search(on, catalog.public)
        buckets = [b for b in store.buckets() if b.kind in kinds and not b.expected]
        gained = []
        for bucket in buckets:
            stored = store.findings(bucket.id)
            findings = [s.finding for s in stored if not s.finding.case.via]
            before, after = (one.reaches(bucket.kind, findings) for one in (by_name, by_route))
            gained += [bucket.id] if after and not before else []
            print(bucket.id, before, after, bucket.title, *bucket.operators[:2], flush=True)
        print(f"{len(buckets)} buckets {dict(Counter(bucket.kind for bucket in buckets))}")
        print(f"By names: {by_name}\nWith routes: {by_route}", flush=True)
        for bucket_id in gained if finishing else ():
            finish(store, on, bucket_id)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("db", type=Path)
    parser.add_argument("--kind", action="append")
    parser.add_argument("--finish", action="store_true")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Writer.open(Path(shutil.copy(options.db, folder))) as copy,
    ):
        main(copy, options.kind or GRAVE_KINDS, options.finish)
