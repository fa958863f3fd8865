from collections import Counter

from helpers import schema
from opfuzz._campaign.schedule import Schedule
from opfuzz._protocol.messages import Kept, Reply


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


def test_workers_are_told_which_moves_were_fatal():
    _, order = slices_given(lambda name: ([], (7,)), rounds=4)
    assert order.avoid == {7: 1}  # from the one slice that it has had


def test_a_failing_case_is_offered_to_relatives_only():
    names = ["a::pool", "a::pool_backward.out", "a::other"]
    schedule = Schedule(map(schema, names), (), 0)
    schedule.add_failing("a::pool", b"case")
    offered = {(order := schedule.next_slice(1, 100)).operator.name: order.relatives for _ in names}
    assert offered == {"a::pool": [], "a::pool_backward.out": [b"case"], "a::other": []}
