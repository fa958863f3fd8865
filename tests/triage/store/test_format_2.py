"""What release 0.2.0 stored. The files in format-2/ are never changed or made anew.

Its database holds some buckets of several real campaigns. Only the answer of a GPU is made up.
"""

import json
import shutil

import pytest

from helpers import ROOT, holds
from optriage.case.codec import case_from_json
from optriage.finding.model import KINDS
from optriage.smoke.baseline import baseline_text, read_baseline
from optriage.store.file import SCHEMA_VERSION
from optriage.store.reader import Reader
from optriage.store.writer import Writer

STORED = ROOT / "tests" / "format-2"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture
def old(opfuzz):
    shutil.copy(STORED / "opfuzz.db", opfuzz.folder)
    return opfuzz


def by_id(buckets):
    """The ranking may change."""
    return {bucket["id"]: bucket for bucket in buckets}


def test_the_database_lists_what_it_did(old):
    listed = old.json("list", "--all")
    assert len(listed) == len(EXPECTED["list"]) and holds(by_id(listed), by_id(EXPECTED["list"]))
    assert holds(old.json("stats"), EXPECTED["stats"])
    assert {bucket["kind"] for bucket in listed} == set(KINDS)
    assert (old.folder / "opfuzz.db").read_bytes() == (STORED / "opfuzz.db").read_bytes()


def test_each_bucket_is_shown_and_has_its_script(old):
    for bucket in EXPECTED["list"]:
        shown = old("show", bucket["id"]).stdout
        assert shown.startswith(bucket["id"]) and ("Simulated:" in shown) == bucket["simulated"]
        if bucket["minimized"]:
            compile(old("repro", bucket["id"]).stdout, bucket["id"], "exec")
    assert "on Mock GPU: passes" in old("show", "dab5ca6202").stdout
    old("report", "--out", "report")


def test_a_writer_finds_every_id_finding_and_case_and_what_was_learned(old):
    with Writer.open(old.folder / "opfuzz.db") as store:
        assert {id_: store.resolve(id_) for id_ in EXPECTED["ids"]} == EXPECTED["ids"]
        assert {b.id: len(store.findings(b.id)) for b in store.buckets()} == EXPECTED["findings"]
        cases = [case_from_json(text) for _, _, text in store.corpus()]
        assert len(cases) == EXPECTED["stats"]["corpus"]
        for build in EXPECTED["builds"]:
            records = store.learning.schedule(build["id"]).values()
            assert store.learning.coverage(build["id"]).count(1) == build["blocks"]
            assert sum(record.calls for record in records) == build["calls"]


@pytest.mark.parametrize("command", [("merge", "opfuzz.db", "--db", "new.db"), ("rebucket",)])
def test_buckets_that_are_worked_out_anew_keep_their_ids_and_decisions(old, command):
    def lasting(buckets):
        fields = "kind", "check", "status", "url", "notes", "hits", "simulated", "cause", "change"
        return {bucket["id"]: [bucket[field] for field in fields] for bucket in buckets}

    old(*command)
    assert lasting(old.json("list", "--all", *command[2:])) == lasting(EXPECTED["list"])


def test_other_tables_or_columns_need_another_format(old, tmp_path):
    def layout(store):
        sql = """select t.name, c.name, c.type, c.pk
                 from sqlite_master t, pragma_table_info(t.name) c where t.type = 'table'"""
        return set(store.rows(sql))

    with Writer.open(tmp_path / "new.db", create=True) as new:
        today = layout(new)
    with Reader.open(old.folder / "opfuzz.db") as frozen:
        assert frozen.rows("pragma user_version") == [(2,)]
        assert SCHEMA_VERSION > 2 or layout(frozen) == today


def test_the_baseline_opens_whole_and_is_written_as_it_was():
    baseline = read_baseline(STORED / "baseline.txt")
    entries = [
        [e.id, e.kind, e.device, e.operator, e.cause and e.cause.clause, e.reference, *e.signatures]
        for e in baseline.entries
    ]
    assert entries == EXPECTED["baseline"]
    assert baseline_text(baseline) == (STORED / "baseline.txt").read_text()
