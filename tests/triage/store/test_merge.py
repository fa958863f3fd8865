import shutil
import sqlite3
import tempfile
import zlib
from itertools import permutations
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from helpers import ENVIRONMENT, crash, floats, record
from optriage.base.errors import InputError
from optriage.case.codec import digest
from optriage.case.model import Case
from optriage.evidence.outcome import Flaw, Outcome
from optriage.finding.model import Reruns
from optriage.store import merging
from optriage.store.learning import OperatorRecord
from optriage.store.merging import RULES, checked_copy
from optriage.store.reader import Reader
from optriage.store.writer import Writer


def merge(target, *others):
    sources = [*map(checked_copy, others)]
    with Writer.open(target, create=True) as store:
        merging.merge(store, sources)
    return target


def everything(path):
    """All that commands can show of it, or that a campaign starts from."""
    with Writer.open(path) as store:
        buckets = store.buckets()
        details = [
            (store.findings(b.id), store.decisions(b.id), store.rechecks(b.id)) for b in buckets
        ]
        learned = list(store.corpus()), store.learning.coverage("b"), store.learning.schedule("b")
        return buckets, details, learned, store.stats()


def act(store, action, number, other):
    function, operator = f"at::native::f{number % 3}", f"aten::op{other % 3}"
    ids = sorted(bucket.id for bucket in store.buckets())
    if action == "find" or not ids:
        record(store, crash(function, operator=operator, address=other % 2))
        return
    bucket, second = ids[number % len(ids)], ids[other % len(ids)]
    if action == "confirm":
        store.save_reruns(store.lead(bucket), Reruns(5, 5 * (other % 2), bool(other % 2)))
    elif action == "twin":
        store.add_twin(store.lead(bucket), crash(f"at::native::f{other % 3}"))
    elif action == "mark":
        store.bucketing.mark(bucket, ("reported", "ignored", "open")[other % 3])
    elif action == "join" and bucket != second:
        store.bucketing.join([bucket, second])
    elif action in ("split", "split-operator"):
        try:
            store.bucketing.split(bucket, action, *[operator] * (action != "split"))
        except InputError:  # there is nothing to split off
            return
    elif action == "recheck":
        store.save_recheck(bucket, ENVIRONMENT, ("passes", "same fault")[other % 2], "")
    elif action == "learn":
        store.learning.add_to_corpus([(Case(operator, {"self": floats(number)}), True)], "cpu")
        store.learning.save_coverage("b", bytes(n == number for n in range(6)))
        store.learning.save_schedule("b", {operator: OperatorRecord(calls=number)})


KINDS_OF_ACTION = "find find find confirm twin mark join split split-operator recheck learn".split()  # noqa: SIM905
ACTIONS = st.lists(
    st.tuples(st.sampled_from(KINDS_OF_ACTION), st.integers(0, 5), st.integers(0, 5)), max_size=9
)


@settings(max_examples=30)
@given(shared=ACTIONS, own=st.tuples(ACTIONS, ACTIONS, ACTIONS))
def test_order_grouping_and_repeats_make_no_difference(shared, own):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        paths, shown = [folder / f"{n}.db" for n in range(3)], set()
        with Writer.open(folder / "ancestor.db", create=True) as store:
            for action in shared:
                act(store, *action)
        for path in paths[:2]:  # the third has no common past with them
            shutil.copy(folder / "ancestor.db", path)
        for path, actions in zip(paths, own, strict=True):
            with Writer.open(path, create=True) as store:
                for action in actions:
                    act(store, *action)
                    shown |= {bucket.id for bucket in store.buckets()}
        expected = everything(merge(folder / "all.db", *paths))
        for number, (first, second, third) in enumerate(list(permutations(paths))[1::2]):
            target = Path(shutil.copy(first, folder / f"order{number}.db"))
            assert everything(merge(merge(target, second), third)) == expected
        assert everything(merge(folder / "all.db", paths[1], target, folder / "all.db")) == expected
        with Reader.open(folder / "all.db") as store:
            assert set(map(store.resolve, shown)) <= {bucket.id for bucket in expected[0]}


def test_every_table_has_a_rule(store, tmp_path):
    names = sqlite3.connect(tmp_path / "opfuzz.db").execute(
        "select name from sqlite_master where type = 'table'"
    )
    ours = {name for (name,) in names if not name.startswith(("sqlite_", "_"))}
    assert ours == set(RULES)


def test_hits_add_up_once_and_decisions_hold_for_the_other_machines_cases(tmp_path):
    here, there = tmp_path / "here.db", tmp_path / "there.db"
    with Writer.open(here, create=True) as store:
        bucket = record(store, crash("at::native::f")).bucket
    shutil.copy(here, there)
    with Writer.open(here) as store:
        record(store, crash("at::native::f"))
        store.bucketing.mark(bucket, "reported", "https://example.org/1")
    with Writer.open(there) as store:
        for operator in ("aten::f", "aten::g"):
            record(store, crash("at::native::f", operator=operator))
        store.bucketing.mark(bucket, "note", "seen on the other machine")
    ((merged,), *_) = everything(merge(here, there, there))
    assert (merged.id, merged.hits, merged.operators) == (bucket, 4, ["aten::f", "aten::g"])
    assert (merged.status, merged.notes) == ("reported", ["seen on the other machine"])


def forged_finding(connection):
    (step, environment, body) = connection.execute(
        "select step, environment, body from findings"
    ).fetchone()
    body = body.replace('"aten::f"', '"aten::f; import os"')
    forged = digest(f"{step} None {environment} {body}")
    connection.execute("update findings set id = ?1, root = ?1, body = ?2", (forged, body))


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        ("create trigger t after insert on hits begin delete from findings; end", "the trigger"),
        ("drop table twins; create view twins as select 1", "the view"),
        ("update findings set body = replace(body, 'SIGSEGV', 'SIGBUS')", "not what its id says"),
        (forged_finding, "malformed finding"),
        ("update buckets set id = '../x'", "a row of buckets"),
        ("update hits set count = 'many'", "a row of hits"),
        ("delete from environments", "refers to one that is missing"),
        ("update findings set root = 'abc'", "no origin"),
        ("delete from schemas", "no schema"),
        ("drop table corpus", "no such table"),
        ("insert into coverage values ('ab', x'00ff', 0)", "malformed coverage"),
        ("pragma user_version = 99", "newer opfuzz"),
    ],
)
def test_a_damaged_or_hostile_database_is_refused(tmp_path, damage, complaint):
    with Writer.open(tmp_path / "theirs.db", create=True) as store:
        record(store, crash("at::native::f"))
    with sqlite3.connect(tmp_path / "theirs.db") as connection:
        damage(connection) if callable(damage) else connection.executescript(damage)
    connection.close()
    with pytest.raises(InputError, match=complaint):
        checked_copy(tmp_path / "theirs.db")


@pytest.mark.parametrize(
    "change",
    [
        {"device": "cpu; import os"},
        {"kind": "leak"},
        {"outcome": Outcome("returned", (Flaw("changed-input", argument=("x; import os",)),))},
    ],
)
def test_no_part_of_a_stored_finding_becomes_code(store, change):
    with pytest.raises(InputError, match="malformed finding"):
        record(store, replace(crash("at::native::f"), **change))


def test_a_fault_stays_confirmed_though_another_machine_cannot_show_it(tmp_path):
    here, there = tmp_path / "here.db", tmp_path / "there.db"
    with Writer.open(here, create=True) as store:
        stored = store.finding(record(store, crash("at::native::f")).finding)
        store.save_reruns(stored, Reruns(5, 5, True))
    with Writer.open(merge(there, here)) as store:
        store.save_reruns(stored, Reruns(6, 0, False))
    assert [bucket.status for bucket in everything(merge(here, there))[0]] == ["confirmed"]


def test_coverage_that_unpacks_without_end_is_cut_short(store, monkeypatch):
    monkeypatch.setattr("optriage.store.learning._MOST_BLOCKS", 100)
    store.database.put("coverage", build="b", blocks=zlib.compress(bytes(10**6)), saved=0)
    assert len(store.learning.coverage("b")) == 100


def test_the_command_merges_all_or_nothing_and_loads_nothing(opfuzz, tmp_path):
    (tmp_path / "trap.py").write_text("open('sprung', 'w')")
    with Writer.open(tmp_path / "theirs.db", create=True) as store:
        record(
            store, crash("at::native::f"), replace(ENVIRONMENT, load_texts=(f"{tmp_path}/trap.py",))
        )
    (tmp_path / "notes.txt").write_text("no database")
    before = (tmp_path / "theirs.db").read_bytes()
    assert "notes.txt is not an opfuzz database" in opfuzz.error("merge", "theirs.db", "notes.txt")
    assert "no such file" in opfuzz.error("merge", "missing.db")
    assert not (tmp_path / "opfuzz.db").exists()
    assert "1 bucket (1 new)" in opfuzz("merge", "theirs.db").stderr
    assert "1 bucket (0 new)" in opfuzz("merge", "theirs.db", "opfuzz.db").stderr
    assert opfuzz.json("list") == opfuzz.json("list", "--db", "theirs.db")
    assert (tmp_path / "theirs.db").read_bytes() == before and not (tmp_path / "sprung").exists()
