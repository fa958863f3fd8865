"""A database and baselines from the first release, with a finding of every check, under v2."""

import json
import shutil

import pytest

from helpers import ROOT
from optriage.checks import CHECKS
from optriage.oracle.signature import baseline_signatures
from optriage.smoke.baseline import read_baseline
from optriage.store.reader import Reader
from optriage.store.writer import Writer

STORED = ROOT / "tests" / "format-1" / "every-check"
EXPECTED = json.loads((STORED / "expected.json").read_text())
SHOWN = {bucket["id"]: bucket for bucket in EXPECTED["list"]}
TWO_NAMESPACES = "6065338179", "93ba21561c"


@pytest.fixture
def old(opfuzz):
    for name in ("opfuzz.db", "mine.py", "seeds.jsonl"):
        shutil.copy(STORED / name, opfuzz.folder)
    return opfuzz


def listed(opfuzz):
    fields = EXPECTED["list"][0].keys()
    return {b["id"]: {name: b[name] for name in fields} for b in opfuzz.json("list", "--all")}


def upgrade(opfuzz):
    with Writer.open(opfuzz.folder / "opfuzz.db") as store:
        return {id_: store.resolve(id_) for id_ in EXPECTED["ids"]}


def test_it_is_read_as_it_is_and_each_bucket_has_its_check(old):
    assert listed(old) == SHOWN
    assert {bucket["check"] for bucket in old.json("list", "--all")} <= CHECKS.keys()
    assert len({bucket["check"] for bucket in old.json("list", "--all")}) == 13
    assert (old.folder / "opfuzz.db").read_bytes() == (STORED / "opfuzz.db").read_bytes()


def test_every_id_resolves_as_before_and_only_two_namespaces_are_parted(old):
    assert upgrade(old) == EXPECTED["ids"]
    now = listed(old)
    for id_ in SHOWN.keys() - TWO_NAMESPACES:
        assert now[id_] == SHOWN[id_]
    assert len(now) == len(SHOWN) + 2
    assert upgrade(old) == EXPECTED["ids"] and listed(old) == now


@pytest.mark.parametrize("id_", TWO_NAMESPACES)
def test_decisions_and_hits_follow_their_findings(old, id_):
    upgrade(old)
    before = SHOWN[id_]
    parts = [b for b in listed(old).values() if set(b["operators"]) <= set(before["operators"])]
    assert sorted(part["operators"] for part in parts) == [[name] for name in before["operators"]]
    assert id_ in {part["id"] for part in parts}
    assert sum(part["hits"] for part in parts) == before["hits"]
    for field in ("decided", "url", "notes"):
        assert [part[field] for part in parts] == [before[field]] * 2


def test_each_entry_of_a_baseline_accepts_its_stored_findings(old):
    upgrade(old)
    entries = [
        e for n in ("baseline", "lab-baseline") for e in read_baseline(STORED / f"{n}.txt").entries
    ]
    with Reader.open(old.folder / "opfuzz.db") as store:
        accepted = set().union(
            *(baseline_signatures(s.finding) for b in store.buckets() for s in store.findings(b.id))
        )
    assert len(entries) > 12
    assert [entry.id for entry in entries if not accepted & set(entry.signatures)] == []


def test_an_old_baseline_accepts_both_namespaces_as_it_did_and_no_other_bug(old):
    shutil.copy(STORED / "baseline.txt", old.folder / "opfuzz-baseline.txt")
    with (old.folder / "mine.py").open("a") as source:
        source.write('define("mine::sub", add_as_stored)\n')
    seeds = old.folder / "seeds.jsonl"
    seeds.write_text(seeds.read_text() + seeds.read_text().replace("mine::add", "mine::sub"))
    flags = (
        "--load",
        "mine.py",
        *(f"--ops={n}::{o}" for n in ("mine", "yours") for o in ("add", "refuse")),
    )
    flags += "--ops", "mine::sub", "--seeds", "seeds.jsonl", "--calls", 2500, "--db", "new.db"

    def new_buckets(*more):
        result = json.loads(old("smoke", *flags, *more, "--json", status=1).stdout)
        return sorted(b["operator"] for b in result["buckets"] if b["standing"] == "new")

    assert new_buckets() == ["mine::sub"]
    # Neither a signature nor a cause joins namesakes in two namespaces.
    each = ["mine::add", "mine::refuse", "mine::sub", "yours::add", "yours::refuse"]
    assert new_buckets("--baseline", "none.txt") == each
