import json
from functools import partial

import pytest
from msgspec.structs import replace

from helpers import aten, crash, floats, record
from optriage.case.model import Constant, Quantized, Tensor, Via
from optriage.case.ordinary import why_odd
from optriage.finding.model import Reruns
from optriage.store.ranking import score
from optriage.store.records import StoredReproducer


@pytest.mark.parametrize(
    ("value", "said"),
    [
        (floats(0, 3), ""),
        (floats(2, values=(float("nan"), float("-inf"), -1e6)), ""),
        (floats(2, 3, strides=(1, 2), offset=1), ""),
        (floats(2, 3, strides=(0, 2)), ""),
        ((-1, 0, 65537), ""),
        (Constant("float16"), ""),
        (2**31, "`x` is an extreme number"),
        (1e-30, "`x` is an extreme number"),
        ((1, -(2**40)), "`x[1]` is an extreme number"),
        ((1,) * 9, "`x` has 9 items"),
        (floats(0, 2**40), "`x` has a huge size"),
        (floats(2, 3, strides=(2, 1)), "`x` has strides that overlap"),
        (Tensor("int64", (1,), (2**62,)), "`x` holds an extreme number"),
        (Tensor("uint16", (1,)), "`x` has the dtype uint16"),
        (Constant("qint8"), "`x` is the dtype qint8"),
        (Constant("_mkldnn"), "`x` is oneDNN's layout"),
        (Quantized("qint8", floats(1)), "`x` is quantized"),
    ],
)
def test_what_is_ordinary(value, said):
    assert why_odd(aten("f", x=value)) == said


def finished(store, name, number=0, public=True, form="plain", **fields):
    via = Via("torch.abs", (("input", "self"),), 1) if public else None
    case = replace(aten("f", self=floats(1, values=(float(number),))), via=via)
    recorded = record(store, replace(crash(f"at::native::{name}", **fields), cases=(case,)))
    store.save_reruns(store.finding(recorded.finding), Reruns(5, 5, True))
    store.save_reproducer(StoredReproducer(recorded.finding, form, "", True, 0, None))
    return recorded.bucket


@pytest.fixture
def best_first(store):
    write = {"kind": "memory", "access": "write"}
    return [
        finished(store, "f", **write),
        finished(store, "e"),
        finished(store, "d", form="opfuzz"),
        finished(store, "c", number=1e30, **write),
        finished(store, "b", public=False, **write),
        finished(store, "a", number=1e30, public=False, **write),
    ]


def test_a_plain_crash_in_a_documented_call_beats_a_write_that_nobody_would_meet(
    best_first, opfuzz
):
    assert [bucket["id"] for bucket in opfuzz.json("list")] == best_first
    assert [bucket["id"] for bucket in opfuzz.json("list", "--ordinary")] == best_first[:3]


def test_a_wrong_result_at_the_fringe_ranks_below_a_plain_crash(best_first, store):
    plain_crash = store.bucket(best_first[1])
    wrong = partial(replace, plain_crash, kind="wrong-result", rule="value")
    assert score(wrong()) > score(wrong(cause="special value")) > score(plain_crash)
    assert score(wrong(rule="double-forward")) < score(plain_crash) > score(wrong(rule="wider"))


def test_show_says_why(best_first, opfuzz):
    assert (
        "Score 73: it can corrupt memory (30); a documented call (25); `self` holds an extreme "
        "number (0); it shows in plain Python (8); confirmed (10)."
    ) in opfuzz("show", best_first[3]).stdout
    assert opfuzz.json("show", best_first[3])["score"] == 73


def test_a_summary_from_before_the_ranking_is_ranked_alike(best_first, store):
    for id_, summary in store.rows("select id, summary from buckets"):
        older = {name: value for name, value in json.loads(summary).items() if name != "oddity"}
        store.rows("update buckets set summary = ? where id = ?", json.dumps(older), id_)
    assert [bucket.id for bucket in store.buckets()] == best_first
