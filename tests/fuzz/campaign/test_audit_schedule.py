from collections import Counter

from helpers import schema
from opfuzz._campaign.audit_schedule import AuditShare
from opfuzz._campaign.schedule import Schedule
from opfuzz._protocol.messages import Kept, Reply


def after(share, seconds, buckets_per_second):
    for _ in range(seconds):
        share.after_fuzzing(1, buckets_per_second)
    return share.share


def test_time_moves_to_audits_as_new_crashes_grow_rare():
    share = AuditShare(3000, has_audits=True, has_others=True)
    assert after(share, 100, 2) < 0.1
    assert 0.2 < after(share, 300, 0.25) < 0.4
    assert after(share, 600, 0) > 0.55


def test_a_few_operators_are_audited_at_once_however_much_they_crash():
    assert after(AuditShare(20, has_audits=True, has_others=True), 1, 50) > 0.3


def test_the_share_follows_the_checks_that_are_on():
    assert after(AuditShare(20, has_audits=False, has_others=True), 100, 0) == 0
    assert after(AuditShare(3000, has_audits=True, has_others=False), 1, 1) > 0.8


def test_only_an_operator_with_a_valid_call_is_audited():
    names = "a::valid", "a::refusing"
    schedule = Schedule(map(schema, names), (), 0, audit_share=AuditShare(2, True, True))
    given = Counter()
    for _ in range(400):
        order = schedule.next_slice(1, 100)
        given[order.operator.name, order.audits] += 1
        is_valid = order.operator.name == "a::valid"
        notes = [Kept(b"case", None, False)] * is_valid
        schedule.learn(order, Reply(1, is_valid, notes), 0.05, 0, 0, None)
    assert given["a::refusing", True] == 0
    assert 150 < given["a::valid", True] < 260
