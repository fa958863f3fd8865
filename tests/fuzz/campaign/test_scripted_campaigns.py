"""Budgets, lost jobs and resuming, on jobs that do what they are told."""

import time

import msgspec
import pytest

from helpers import crash
from opfuzz._jobs.job import JobLost
from optriage.base.errors import CannotFuzz
from scripted import ScriptedJob, ScriptedPool, all_return, stored_catalog


def lost_after(slices):
    left = iter(range(slices))

    def on_slice(order):
        if next(left, None) is None:
            raise JobLost("its cable was pulled")
        return all_return(order)

    return ScriptedJob(on_slice)


@pytest.mark.parametrize("calls", [1, 999, 25_001])
def test_several_jobs_make_exactly_the_calls_of_the_budget(store, calls):
    pool = ScriptedPool(ScriptedJob(), ScriptedJob(), ScriptedJob())
    assert pool.run_campaign(store, calls=calls).tally.calls == calls
    assert store.stats().calls == sum(o.calls for job in pool.jobs for o in job.orders) == calls


def test_every_operator_has_a_turn_before_the_time_is_up(store):
    job, started = ScriptedJob(), time.monotonic()
    status = ScriptedPool(job).run_campaign(store, seconds=0.5)
    assert time.monotonic() - started >= 0.5
    assert status.overloads_called == len(status.operators) > 30
    assert store.stats().campaigns[0]["ending"] == "finished"


def test_the_others_make_the_calls_of_a_job_that_is_lost(store):
    pool = ScriptedPool(lost_after(2), ScriptedJob())
    assert pool.run_campaign(store, calls=30_000).tally.calls == 30_000
    assert pool.notes == ["Lost a job on cpu: its cable was pulled"] and pool.jobs[0].closed


def test_the_loss_of_the_last_job_ends_the_campaign_with_its_calls_saved(store):
    job = lost_after(3)
    with pytest.raises(JobLost, match="cable"):
        ScriptedPool(job).run_campaign(store, calls=10**6)
    assert store.stats().calls == sum(order.calls for order in job.orders[:3])
    assert store.stats().campaigns[0]["ending"] == "failed"


def test_workers_that_make_no_calls_end_the_campaign(store):
    job = ScriptedJob(lambda order: all_return(msgspec.structs.replace(order, calls=0)))
    with pytest.raises(CannotFuzz, match="workers make no calls"):
        ScriptedPool(job).run_campaign(store, seconds=60)


def test_a_campaign_resumes_unless_other_checks_are_on(store):
    def notes(**settings):
        pool = ScriptedPool(ScriptedJob())
        pool.run_campaign(store, calls=5000, **settings)
        return " ".join(pool.notes)

    assert notes() == ""
    assert "Resuming after 5,000 calls" in notes()
    assert "Resuming" not in notes(checks_off=("leak",))


def test_a_fault_that_no_rerun_shows_is_stored_and_not_confirmed(store):
    def dies(order):
        finding = crash("at::native::f", operator=order.operator.name)
        return msgspec.structs.replace(all_return(order), findings=[finding], fatal_moves=())

    status = ScriptedPool(ScriptedJob(dies)).run_campaign(store, ("aten::neg.default",), calls=500)
    (bucket,) = store.buckets()
    assert bucket.hits == status.tally.restarts > 0
    assert bucket.tries and not bucket.reproduced and not bucket.minimized


@pytest.mark.real_bug
def test_the_stored_catalog_is_that_of_torch(catalog):
    stored = stored_catalog().operators
    assert stored == {name: catalog.operators[name] for name in stored}
