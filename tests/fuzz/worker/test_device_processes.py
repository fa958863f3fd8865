"""Which processes start a device, and what happens when one cannot."""

import contextlib

import pytest

from helpers import aten, floats, found_by, planted_case, triage_in
from opfuzz._catalog.build import describe_build
from opfuzz._catalog.operators import Catalog
from opfuzz._jobs.local import lone_job
from opfuzz._protocol.options import WorkerOptions
from optriage.environment.loads import Loads

# lab starts a device that has an index through set_device.
COUNTED = """\
import torch
def set_device(index):
    open(__file__ + ".starts", "a").write("x")
torch.lab.set_device = set_device
"""
EXCLUSIVE = """\
import fcntl, torch
lock = None
def set_device(index):
    global lock
    if lock is None:
        lock = open(__file__)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
torch.lab.set_device = set_device
"""
BROKEN_CHECKER = """\
import torch
torch.lab.opfuzz["checkers"] = {"validation": {"PYTHONHOME": "/nowhere"}}
"""
WRONG = aten("relu", self=floats(1, values=(float("nan"),)))


@contextlib.contextmanager
def lab_with(folder, source, *more, without=()):
    (folder / "change.py").write_text(source)
    catalog = Catalog(describe_build(Loads((str(folder / "change.py"), *more)), "lab:0"))
    options = WorkerOptions(without=("coverage", *without))
    with lone_job(catalog, "lab:0", pytest.fail, options) as (job, _):
        yield catalog, job


def test_a_checker_that_will_not_start_is_given_up_and_triage_goes_on(tmp_path, store):
    with lab_with(tmp_path, BROKEN_CHECKER) as (catalog, job):
        assert job.confirming_checker == "validation"
        assert triage_in(store, catalog, job, WRONG).verified
        assert job.confirming_checker == "" and job.capabilities.checkers == []
        (said,) = job.lost_parts
    assert said.startswith("the checker validation: under it, lab:0 would not start")


def test_the_confirming_checker_can_be_switched_off(tmp_path, store):
    with lab_with(tmp_path, BROKEN_CHECKER, without=["checker"]) as (catalog, job):
        assert triage_in(store, catalog, job, WRONG).verified
        assert job.lost_parts == []


@pytest.mark.needs_runtime
def test_triage_of_the_cpus_bug_does_not_start_the_device(tmp_path, store, planted):
    with lab_with(tmp_path, COUNTED, planted) as (catalog, job):
        bucket = triage_in(store, catalog, job, planted_case("add_bias", self=floats(3), bias=None))
    assert bucket.verified and bucket.devices == ["cpu"]
    assert len((tmp_path / "change.py.starts").read_text()) <= 2  # the finder, and its spare


@pytest.mark.parametrize("without", [[], ["spares"]])
def test_a_device_that_takes_one_process_is_left_to_one(tmp_path, store, without):
    with lab_with(tmp_path, EXCLUSIVE, without=["checker", *without]) as (catalog, job):
        assert triage_in(store, catalog, job, WRONG).verified
        assert found_by(job, WRONG, audit=True) and found_by(job, WRONG)
        takes_it = f"import fcntl; fcntl.flock(open({str(tmp_path / 'change.py')!r}), 6)"
        assert job.run_script(takes_it, None, False).exit_status == 0
        assert not (without and job.lost_parts)
