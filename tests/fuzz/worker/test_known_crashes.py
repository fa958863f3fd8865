"""Where processes are forked, a fault costs none either, and the worker is kept busy."""

import pytest
from msgspec.structs import replace

from helpers import floats, planted_case
from opfuzz._campaign.schedule import Schedule
from optriage.case.codec import pack
from optriage.evidence.outcome import Detectors
from optriage.finding.runner import Trial
from optriage.oracle.signature import signature

pytestmark = pytest.mark.needs_runtime

NULL_READ = planted_case("add_bias", self=floats(1), bias=None)
OVERRUN = planted_case("weighted_sum", self=floats(2), weight=floats(1))
ABORT = planted_case("give_up", code=3)
VALID = planted_case("add_bias", self=floats(1), bias=floats(1))


def slice_of(catalog, *cases):
    """A slice that runs just these cases."""
    order = Schedule([catalog.operators[cases[0].operator]], (), 0).next_slice(60, len(cases))
    return replace(order, untried=[*map(pack, cases)], seconds=60)


def test_fuzzing_carries_on_after_each_fault_and_sees_it_as_a_fresh_process_does(catalog, job):
    cases = [NULL_READ, OVERRUN] * 3
    # The abort gives it a new process, which is far from retiring.
    _, *results = job.fuzz([slice_of(catalog, case) for case in [ABORT, *cases, VALID]], 60)
    for case, result in zip(cases, results, strict=False):
        expected = job.run(Trial((case,), Detectors())).finding
        assert [*map(signature, result.findings)] == [signature(expected)]
        assert result.reply.carried_on
    assert (results[-1].reply.accepted, results[-1].findings) == (1, [])


def test_a_process_that_has_ended_gives_way_to_another(catalog, job):
    ended, after = job.fuzz([slice_of(catalog, ABORT), slice_of(catalog, VALID)], 60)
    assert ended.findings and not ended.reply.carried_on
    assert after.reply.accepted == 1


def test_a_trial_may_come_between_a_slice_and_the_one_that_was_sent_ahead(catalog, job):
    results = job.fuzz([slice_of(catalog, VALID), slice_of(catalog, OVERRUN)], 60)
    assert next(results).findings == []
    assert job.run(Trial((NULL_READ,), Detectors())).finding.case == NULL_READ
    assert [found.case for found in next(results).findings] == [OVERRUN]
    assert [*results] == []


def test_no_slice_is_asked_for_once_the_time_is_up(catalog, job):
    orders = iter([slice_of(catalog, VALID), later := slice_of(catalog, OVERRUN)])
    assert len([*job.fuzz(orders, 0)]) == 1
    assert [*orders] == [later]


def test_damage_that_a_parked_call_has_left_is_not_blamed_on_the_next(job):
    aligned = Detectors(aligned=True)
    through_padding = planted_case("store", self=floats(4000), target=floats(1))
    assert job.run(Trial((through_padding,), aligned, fresh=False)).outcome.ending == "died"
    assert not job.run(Trial((VALID,), aligned, fresh=False)).outcome.traces.damaged_padding


def test_a_slice_skips_what_an_earlier_one_has_run(catalog, job):
    seed = planted_case("busy_sum", count=3)
    order = replace(slice_of(catalog, seed), accepted=[pack(seed)], untried=[], calls=30)
    first, again = (result.reply for result in job.fuzz([order, replace(order)], 60))
    assert first.distinct > again.distinct and again.skipped > first.skipped
