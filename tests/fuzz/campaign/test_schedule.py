from collections import Counter

import pytest
from msgspec.structs import replace

from helpers import schema
from opfuzz._campaign.pacing import Pacing
from opfuzz._campaign.schedule import Schedule
from opfuzz._jobs.job import SliceResult
from opfuzz._protocol.messages import Kept, Reply
from optriage.case.schema import Parameter, Type


def slices_given(outcome_of, rounds=600):
    """Each slice takes the same time, so slices stand for time."""
    schedule, given = Schedule([schema("a::first"), schema("a::second")], (), 0), Counter()
    for _ in range(rounds):
        order = schedule.next_slice(1, 100)
        given[order.operator.name] += 1
        notes, fatal_moves = outcome_of(order.operator.name)
        schedule.learn(order, Reply(1, 0, notes), 0.01, 0, 0, fatal_moves)
    return given, order


def test_time_goes_where_coverage_still_grows():
    given, _ = slices_given(lambda name: ([Kept(b"", None, True)] * 4 * (name == "a::first"), None))
    assert given["a::first"] > 2 * given["a::second"] > 0


def test_an_operator_that_keeps_dying_the_same_way_loses_its_share():
    given, _ = slices_given(lambda name: ([], (7,) if name == "a::first" else None))
    assert 0 < given["a::first"] < given["a::second"] / 5


def test_operators_that_trust_their_callers_get_more_time_unless_they_are_a_users():
    plain = replace(schema("a::f"), parameters=(Parameter("x", Type("tensor")),))

    def weight(name, favoured=(), **fields):
        state = Schedule([replace(plain, name=name, **fields)], (), 0, favoured).states[name]
        return state.weight / state.favour

    usual = weight("aten::f")
    assert weight("aten::_f") == weight("aten::f_backward.out") == weight("onednn::f") > usual
    assert weight("aten::_foreach_f") == weight("aten::f", elementwise=True) < usual
    assert weight("aten::f", ["aten::f"], elementwise=True) == weight("mine::_f") == usual


def test_workers_are_told_which_moves_were_fatal():
    _, order = slices_given(lambda name: ([], (7,)), rounds=4)
    assert order.avoid == {7: 1}  # from the one slice that it has had


def test_a_failing_case_is_offered_to_relatives_only():
    names = ["a::pool", "a::pool_backward.out", "a::other"]
    schedule = Schedule(map(schema, names), (), 0)
    schedule.add_failing("a::pool", b"case")
    offered = {(order := schedule.next_slice(1, 100)).operator.name: order.relatives for _ in names}
    assert offered == {"a::pool": [], "a::pool_backward.out": [b"case"], "a::other": []}


def test_a_slow_restart_is_charged_to_the_slice_that_caused_it_and_its_move_is_shunned():
    def result(**seconds):
        return SliceResult(Reply(1, 0, [], **seconds), [], [], (7,), False, 2.1)

    schedule = Schedule([schema("a::first")], (), 0)
    order, fatal = schedule.next_slice(1, 100), result(restart_seconds=2)
    assert Pacing().cost(order, result(waited_seconds=2)) == pytest.approx(0.1)
    assert Pacing().cost(order, fatal) == pytest.approx(4.1)
    schedule.learn(order, fatal.reply, 4.1, 0, 0, (7,))
    assert schedule.next_slice(1, 100).avoid == {7: 3}
