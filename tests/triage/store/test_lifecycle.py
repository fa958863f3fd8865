import sqlite3

import pytest
from msgspec.structs import replace

from helpers import ENVIRONMENT, crash, record
from optriage.base.errors import InputError
from optriage.confirm.recheck import is_same_fault
from optriage.finding.model import Reruns

URL = "https://example.org/issues/1"


def on(version):
    return replace(ENVIRONMENT, torch=version)


def confirmed(
    store, function, operator="aten::f", environment=ENVIRONMENT, reruns=(5, 5), **fields
):
    finding = crash(f"at::native::{function}", operator=operator, **fields)
    recorded = record(store, finding, environment)
    store.save_reruns(store.finding(recorded.finding), Reruns(*reruns, True))
    return recorded.bucket


@pytest.mark.parametrize(
    ("rechecks", "status"),
    [
        ([("2.9", "passes")], "fixed"),
        ([("2.10+cpu", "passes")], "fixed"),
        ([("2.4", "passes")], "confirmed"),
        ([("2.10", "passes"), ("2.4", "same fault")], "fixed"),
        ([("2.10", "passes"), ("2.11", "same fault")], "regressed"),
        ([("2.11", "same fault"), ("2.10", "passes")], "regressed"),
        ([("2.10", "could not run")], "confirmed"),
        ([("2.10", "different fault")], "confirmed"),
    ],
)
def test_versions_decide_what_is_fixed_and_not_the_order_of_rechecks(store, rechecks, status):
    bucket = confirmed(store, "f", environment=on("2.9"))
    for version, result in rechecks:
        store.save_recheck(bucket, on(version), result, "")
    assert store.bucket(bucket).status == status


def test_a_fixed_bug_that_a_campaign_meets_again_has_regressed(store):
    bucket = confirmed(store, "f")
    store.bucketing.mark(bucket, "reported", URL)
    store.save_recheck(bucket, ENVIRONMENT, "passes", "")
    assert store.bucket(bucket).statuses == ["fixed", "reported"]
    record(store, crash("at::native::f"))
    assert (store.bucket(bucket).status, store.bucket(bucket).url) == ("regressed", URL)


def test_a_fault_is_the_same_where_inlining_moved_its_frame():
    before = crash("at::native::inner", "at::native::outer")
    assert is_same_fault(before, crash("at::native::outer"))
    assert not is_same_fault(before, crash("at::native::elsewhere"))
    assert not is_same_fault(before, crash("at::native::outer", signal="SIGFPE"))


def test_worse_kinds_and_surer_faults_come_first(store):
    unsure, sure = confirmed(store, "a", reruns=(9, 5)), confirmed(store, "b")
    worst, done = confirmed(store, "c", kind="memory"), confirmed(store, "d", kind="memory")
    store.save_recheck(done, ENVIRONMENT, "passes", "")
    assert [bucket.id for bucket in store.buckets()] == [worst, sure, unsure, done]


def test_decisions_and_ids_survive_joining_splitting_and_rebucketing(store, opfuzz):
    first, second = confirmed(store, "f"), confirmed(store, "g", "aten::g")
    opfuzz("mark", first[:6], "ignored", "--note", "by design")
    opfuzz("mark", second, "reported", "--url", URL)
    assert [bucket["id"] for bucket in opfuzz.json("list")] == [second]
    opfuzz("join", second, first)
    opfuzz("rebucket")
    (joined,) = opfuzz.json("list")
    assert (joined["id"], joined["url"], joined["notes"], joined["hits"]) == (
        first,
        URL,
        ["by design"],
        2,
    )
    assert opfuzz.json("show", second)["id"] == first
    assert record(store, crash("at::native::g", operator="aten::g")).bucket == first
    opfuzz("split", first)
    opfuzz("rebucket")
    apart = {b["id"]: (b["status"], b["notes"], b["hits"]) for b in opfuzz.json("list", "--all")}
    assert apart == {first: ("ignored", ["by design"], 1), second: ("reported", [], 2)}
    opfuzz("mark", first, "open")
    assert store.bucket(first).status == "confirmed"


def test_an_operator_that_was_split_off_stays_apart(store, opfuzz):
    bucket = confirmed(store, "helper", "aten::f")
    confirmed(store, "helper", "aten::g")
    store.bucketing.mark(bucket, "note", "two bugs")
    assert "only aten::f, aten::g" in opfuzz.error("split", bucket, "--ops", "h")
    assert "would leave nothing" in opfuzz.error("split", bucket, "--ops", "*")
    opfuzz("split", bucket, "--ops", "f")
    store.bucketing.rebucket()
    (other,) = [b for b in store.buckets() if b.id != bucket]
    assert (other.operators, other.notes) == (["aten::f"], ["two bugs"])
    assert record(store, crash("at::native::helper", operator="aten::f")).bucket == other.id
    assert record(store, crash("at::native::helper", operator="aten::h")).bucket == bucket


def test_a_split_that_is_refused_leaves_no_decision(store):
    bucket = confirmed(store, "f")
    with pytest.raises(InputError, match="one signature"):
        store.bucketing.split(bucket, "split")
    assert store.decisions() == []


def test_new_rules_regroup_the_findings_and_keep_what_was_decided(store, tmp_path):
    first, second = confirmed(store, "f"), confirmed(store, "g", "aten::g")
    store.bucketing.mark(second, "reported", URL)
    # As if an older version had told apart two frames that this one takes for the same.
    with sqlite3.connect(tmp_path / "opfuzz.db") as connection:
        connection.execute("update findings set body = replace(body, 'native::g', 'native::f_out')")
    connection.close()
    assert store.bucketing.rebucket() == (2, 1, 2, 1)
    assert (store.resolve(second), store.bucket(first).url) == (first, URL)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("fixed",), "`opfuzz recheck` finds out"),
        (("reported", "--url", "javascript:alert(1)"), "not an http or https address"),
        ((), "give a status"),
    ],
)
def test_a_bad_mark_is_refused(store, opfuzz, arguments, said):
    assert said in opfuzz.error("mark", confirmed(store, "f"), *arguments)
    assert store.decisions() == []


def test_recheck_names_a_python_that_it_cannot_use(store, opfuzz):
    confirmed(store, "f")
    assert "no Python at nowhere" in opfuzz.error("recheck", "--python", "nowhere")
    assert "cannot run torch" in opfuzz.error("recheck", "--python", "false")
