"""Where a new process takes seconds, few are started, and a verdict is the same as with forks."""

import contextlib

import pytest

from helpers import aten, ends_quietly, floats, planted_case, triage_in
from opfuzz._catalog.build import describe_build
from opfuzz._catalog.operators import Catalog
from opfuzz._jobs.local import lone_job
from opfuzz._protocol.options import WorkerOptions
from optriage.case.model import Case
from optriage.environment.loads import Loads
from optriage.evidence.outcome import Detectors
from optriage.finding.runner import Trial
from optriage.oracle.signature import signature

pytestmark = pytest.mark.needs_runtime

OPERATORS = """\
import ctypes, os, time, torch

@torch.library.custom_op("mine::fail", mutates_args=())
def fail(x: torch.Tensor, how: int) -> torch.Tensor:
    if how == 1:
        ctypes.CDLL(None).abort()
    if how == 2:
        ctypes.string_at(8)  # which keeps Python's lock
    if how == 300:  # with a small number, a first call would be given a minute
        ctypes.CDLL(None).pause()
    if how == 4:
        import slow_module
    return x.clone()

@torch.library.custom_op("mine::process", mutates_args=())
def process(x: torch.Tensor) -> torch.Tensor:
    raise ValueError(os.getpid())
"""
NULL_READ = planted_case("add_bias", self=floats(1), bias=None)
FAULTS = {
    "null read": NULL_READ,
    "overrun": planted_case("weighted_sum", self=floats(2), weight=floats(1)),
    "stack overflow": planted_case("nest", depth=-1),
}


@contextlib.contextmanager
def spawning(loads, *without):
    options = WorkerOptions(without=("coverage", "fork", *without))
    with lone_job(Catalog(describe_build(loads)), "cpu", pytest.fail, options) as (job, _):
        yield job


@pytest.fixture(scope="module")
def loads(planted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("loads")
    (folder / "slow_module.py").write_text("import time; time.sleep(1)")
    (folder / "mine.py").write_text(f"import sys; sys.path.append({str(folder)!r})\n{OPERATORS}")
    return Loads((planted, str(folder / "mine.py")))


@pytest.fixture(scope="module")
def spawned(loads):
    with spawning(loads) as job:
        yield job


def mine(name, **args):
    return Case(f"mine::{name}", {"x": floats(1), **args})


def reused(job, case, **detectors):
    return job.run(Trial((case,), Detectors(**detectors), fresh=False, seconds=0.3))


def process_of(job):
    return reused(job, mine("process")).outcome.message


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_costs_no_process_and_looks_as_it_does_in_a_fork(spawned, job, name):
    before, expected = process_of(spawned), reused(job, FAULTS[name]).finding
    for _ in range(3):
        found = reused(spawned, FAULTS[name]).finding
        assert (found.kind, signature(found)) == (expected.kind, signature(expected))
        assert found.outcome.death.stack_overflow == expected.outcome.death.stack_overflow
    assert process_of(spawned) == before


def test_a_call_that_runs_out_of_time_costs_no_process(spawned):
    before = process_of(spawned)
    outcome = reused(spawned, planted_case("count_steps", self=floats(300), step=0)).outcome
    assert outcome.ending == "timed-out" and "count_steps" in outcome.death.frames[0].function
    assert process_of(spawned) == before


@pytest.mark.parametrize(("how", "ending"), [(1, "died"), (2, "died"), (300, "timed-out")])
def test_an_abort_or_a_thread_that_may_hold_a_lock_ends_the_process(spawned, how, ending):
    before = process_of(spawned)
    assert reused(spawned, mine("fail", how=how)).outcome.ending == ending
    assert process_of(spawned) != before


def test_a_fresh_process_is_never_one_that_has_carried_on(spawned):
    before = process_of(spawned)
    assert reused(spawned, NULL_READ).finding
    assert spawned.run(Trial((mine("process"),), Detectors())).outcome.message != before


def test_an_import_is_neither_a_hang_nor_the_end_of_the_process(spawned):
    before = process_of(spawned)
    assert reused(spawned, mine("fail", how=4)).outcome.ending == "returned"
    assert process_of(spawned) == before
    assert ends_quietly(spawned, aten("neg", self=floats(1))) == "returned"


def test_parking_can_be_switched_off(loads):
    with spawning(loads, "parking", "spares") as job:
        before = process_of(job)
        assert reused(job, NULL_READ).finding
        assert process_of(job) != before


def test_triage_takes_few_reruns(spawned, loads, store):
    case = planted_case("group_size", self=floats(3, 5, values=(2.5, 1.0)), groups=0)
    bucket = triage_in(store, Catalog(describe_build(loads)), spawned, case)
    assert bucket.verified and bucket.minimized and bucket.cause == "zero or negative parameter"
    assert sum(stored.tries for stored in store.findings(bucket.id)) <= 4


def test_a_run_says_where_its_time_went(opfuzz, planted):
    flags = "--without=fork", "--without=coverage", "--jobs=1", "--seed=1", "--triage-time=0"
    said = opfuzz("run", "--load", planted, "--ops=give_up", "--calls=300", *flags).stderr
    assert "went on waiting for new processes" in said
    assert "The operators that ended most processes: planted::give_up" in said
