"""These tests need a torch that has PTX. `make test-cuda` installs one, and runs them with it."""

import contextlib

import pytest
import torch

from opfuzz._catalog.build import describe_build
from opfuzz._catalog.operators import Catalog
from opfuzz._jobs.local import LocalJob
from opfuzz._launch.plan import plan_launch
from opfuzz._protocol.options import WorkerOptions
from optriage.environment.loads import NO_LOADS


def pytest_runtest_setup(item):
    if torch.version.cuda is None:
        pytest.skip("needs the torch of `make test-cuda`")


@pytest.fixture(scope="session")
def catalog():
    return Catalog(describe_build(NO_LOADS, "cudasim"))


@contextlib.contextmanager
def _job(catalog, scratch, *without):
    launch = plan_launch(
        catalog.build, "cudasim", scratch, WorkerOptions(without=("coverage", *without)), print
    )
    own_faults = []
    with contextlib.closing(LocalJob(catalog, launch, scratch, own_faults.append)) as job:
        assert job.wait_until_ready() == []
        yield job
    assert own_faults == []


@pytest.fixture(scope="session")
def job(catalog, tmp_path_factory):
    """A real worker on the simulated GPU."""
    with _job(catalog, tmp_path_factory.mktemp("job")) as job:
        yield job


@pytest.fixture(scope="session")
def host_only_job(catalog, tmp_path_factory):
    """One that skips every kernel, as it has to on PyPI's torch."""
    with _job(catalog, tmp_path_factory.mktemp("job"), "kernels") as job:
        yield job
