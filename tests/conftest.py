import contextlib
import os
import resource
import signal
import subprocess
import sys
from functools import partial

import pytest
from hypothesis import HealthCheck, settings

from dask_cluster import Cluster
from helpers import ON_PINNED_TORCH, ROOT, Opfuzz, floats, planted_case, triage_in
from opfuzz._catalog.build import describe_build
from opfuzz._catalog.operators import Catalog
from opfuzz._catalog.seeds import write_seeds
from opfuzz._jobs.local import LocalJob
from opfuzz._launch.plan import plan_launch
from opfuzz._native import cudasim, runtime
from opfuzz._protocol.options import WorkerOptions
from optriage.environment.loads import Loads
from optriage.store.writer import Writer
from scripted import stored_catalog
from simulated_gpu import Gpu

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
# A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process compiles its imports anew
os.environ["OPFUZZ_CACHE"] = str(ROOT / "build" / "cache")
os.environ["OPFUZZ_PLANTED_DEFECTS"] = "all"
os.environ["OPFUZZ_LAB_DEFECTS"] = "all"
os.environ["OPFUZZ_SETTINGS"] = ""
os.environ.pop("OPFUZZ_DB", None)
os.environ.pop("GITHUB_STEP_SUMMARY", None)


def pytest_runtest_setup(item):
    needs_runtime = item.get_closest_marker("needs_runtime") or "campaign" in item.fixturenames
    if needs_runtime and runtime.library_path() is None:
        pytest.skip("needs the native runtime")
    if item.get_closest_marker("real_bug") and not ON_PINNED_TORCH:
        pytest.skip("needs a bug of the torch in constraints.txt")


@pytest.fixture(scope="session")
def planted():
    """The path of the library of planted defects."""
    command = [sys.executable, ROOT / "native" / "ops" / "build.py"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@pytest.fixture(scope="session")
def catalog(planted):
    return Catalog(describe_build(Loads((planted,))))


@pytest.fixture(scope="session")
def stored():
    """A small catalog that needs neither torch nor a worker."""
    return stored_catalog()


@pytest.fixture(scope="session")
def job(catalog, tmp_path_factory):
    """A real worker, with every planted defect on."""
    scratch = tmp_path_factory.mktemp("job")
    launch = plan_launch(
        catalog.build,
        "cpu",
        scratch,
        WorkerOptions(without=("coverage",), memory_bytes=256 << 20),
        print,
    )
    own_faults = []
    with contextlib.closing(LocalJob(catalog, launch, scratch, own_faults.append)) as job:
        assert job.wait_until_ready() == []
        yield job
    assert own_faults == []


@pytest.fixture(scope="session")
def gpu():
    """The simulated GPU, in this process. Each test starts on a sound one."""
    if reason := cudasim.why_unavailable():
        pytest.skip(reason)
    return Gpu()


@pytest.fixture(autouse=True)
def _renew_gpu(request):
    if "gpu" in request.fixturenames:
        request.getfixturevalue("gpu").renew()


@pytest.fixture
def opfuzz(tmp_path):
    return Opfuzz(tmp_path)


@pytest.fixture
def cluster(tmp_path_factory):
    with contextlib.closing(Cluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        yield cluster


@pytest.fixture
def store(tmp_path):
    """The database that the `opfuzz` fixture's commands find."""
    with Writer.open(tmp_path / "opfuzz.db", create=True) as store:
        yield store


@pytest.fixture
def triaged(store, catalog, job):
    """Takes a failing call through all of triage, and returns its bucket."""
    return partial(triage_in, store, catalog, job)


@pytest.fixture(scope="session")
def campaign(planted, tmp_path_factory):
    """The command line, in a folder with one finished campaign on all planted defects."""
    opfuzz = Opfuzz(tmp_path_factory.mktemp("campaign"))
    # Valid calls of both its kernels. Without them, steering around the first can hide the second.
    lookup = partial(planted_case, "lookup", self=floats(2), table=floats(2), at=0)
    write_seeds(opfuzz.folder / "seeds.jsonl", [lookup(scaled=False), lookup(scaled=True)])
    flags = ("--calls", 90000, "--jobs", 2, "--seed", 1, "--seeds", "seeds.jsonl")
    opfuzz.log = opfuzz("run", "--load", planted, *flags).stderr
    return opfuzz
