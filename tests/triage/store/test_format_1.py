"""What the first release stored. The files in format-1/ are never changed or made anew."""

import json
import shutil
import sqlite3

from helpers import ROOT, holds
from optriage.case.codec import case_from_json
from optriage.export.bucket_view import BucketView
from optriage.smoke.baseline import baseline_text, read_baseline
from optriage.store.merging import checked_copy, merge
from optriage.store.writer import Writer

STORED = ROOT / "tests" / "format-1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def test_the_database_opens_whole(opfuzz):
    db = shutil.copy(STORED / "opfuzz.db", opfuzz.folder)
    assert sqlite3.connect(db).execute("pragma user_version").fetchone() == (1,)
    listed = (opfuzz.json("list", "--all"), EXPECTED["list"])  # the ranking may change
    assert holds(*(sorted(buckets, key=lambda bucket: bucket["id"]) for buckets in listed))
    assert holds(opfuzz.json("stats"), EXPECTED["stats"])
    with Writer.open(opfuzz.folder / "opfuzz.db") as store:
        assert {id_: store.resolve(id_) for id_ in EXPECTED["ids"]} == EXPECTED["ids"]
        for bucket in filter(lambda bucket: bucket.minimized, store.buckets()):
            compile(BucketView(store, bucket).script, bucket.id, "exec")
        cases = [case_from_json(text) for _, _, text in store.corpus()]
        assert len(cases) == EXPECTED["stats"]["corpus"]
        build = EXPECTED["build"]
        assert store.learning.coverage(build["id"]).count(1) == build["blocks"]
        assert sum(r.calls for r in store.learning.schedule(build["id"]).values()) == build["calls"]


def test_the_database_merges_with_its_decisions(tmp_path):
    def decided(buckets):
        return {b["id"]: (b["decided"], b["url"], b["notes"], b["hits"]) for b in buckets}

    source = checked_copy(shutil.copy(STORED / "opfuzz.db", tmp_path / "old.db"))
    with Writer.open(tmp_path / "new.db", create=True) as store:
        merge(store, [source])
        merged = {b.id: (b.decided, b.url, b.notes, b.hits) for b in store.buckets()}
    assert merged == decided(EXPECTED["list"])


def test_the_baseline_opens_whole():
    baseline = read_baseline(STORED / "baseline.txt")
    entries = [
        [entry.id, entry.kind, entry.operator, *entry.signatures] for entry in baseline.entries
    ]
    assert entries == EXPECTED["baseline"]
    assert "# Reported upstream." in baseline_text(baseline)
