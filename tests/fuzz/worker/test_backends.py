"""One conformance suite for every backend, and what is particular to meta and the GPUs."""

import platform
import shutil
import subprocess
import sys

import pytest
import torch

from helpers import floats
from opfuzz._catalog.build import describe_build, shipped_file
from opfuzz._catalog.operators import Catalog
from opfuzz._jobs.local import lone_job
from opfuzz._workflows.doctor.conformance import conformance
from opfuzz._workflows.doctor.device import planted_faults
from optriage.case.model import Case, Tensor
from optriage.environment.loads import Loads
from optriage.evidence.outcome import Detectors
from optriage.finding.runner import Trial

WHY_ABSENT = {
    "cuda": None if torch.cuda.is_available() else "needs an NVIDIA GPU and a CUDA build of torch",
    "mps": None if torch.backends.mps.is_available() else "needs a Mac with MPS",
}


@pytest.fixture(scope="module", params=["cpu", "meta", "lab", "cuda", "mps"])
def device_job(request):
    if reason := WHY_ABSENT.get(request.param):
        pytest.skip(reason)
    loads = Loads(() if request.param in ("cpu", "meta") else (shipped_file("faults.py"),))
    catalog = Catalog(describe_build(loads, request.param))
    with lone_job(catalog, request.param, pytest.fail) as (job, _):
        yield job


def test_a_backend_conforms_and_sees_its_planted_faults(device_job):
    checks = [*conformance(device_job), *planted_faults(device_job)]
    assert [check for check in checks if check.failed] == []
    sees_values = device_job.setup.traits.type not in ("cpu", "meta")
    assert ("margins (write)" in [check.name for check in checks if check.ok]) == sees_values


def test_a_rejection_binds_a_device_only_if_it_has_the_values_to_see_it(device_job):
    def verdict(index):
        args = {"self": floats(2), "dim": 0, "index": index}
        return device_job.run(Trial((Case("aten::index_select", args),), Detectors())).outcome

    traits = device_job.setup.traits
    if traits.type != "meta":
        take = Case("aten::take", {"self": floats(2), "index": Tensor("int64", (1,), (2,))})
        outcome = device_job.run(Trial((take,), Detectors())).outcome
        assert outcome.ending == "raised" and (traits.is_cpu or outcome.reference.binding)
        return
    assert "depends on values" in verdict(Tensor("int64", (1,), (2,))).unjudged.reason
    assert verdict(Tensor("int64", (2, 2))).reference.binding


COMPLAINS = """\
import os, torch

@torch.library.custom_op("mine::complains", mutates_args=())
def complains(x: torch.Tensor, rejects: bool) -> torch.Tensor:
    return x.clone()

@complains.register_fake
def _(x, rejects):
    os.write(2, b'loc("add"("A.mm":3:0)): error: input types are not broadcast compatible\\n')
    if rejects:
        raise RuntimeError("complains: x cannot be compiled")
    return torch.empty_like(x)
"""


def test_a_graph_compilers_complaint_counts_only_if_the_call_fails(tmp_path):
    (tmp_path / "mine.py").write_text(COMPLAINS)
    catalog = Catalog(describe_build(Loads((str(tmp_path / "mine.py"),)), "meta"))
    with lone_job(catalog, "meta", pytest.fail) as (job, _):
        returned, raised = (
            job.run(Trial((Case("mine::complains", {"x": floats(2), "rejects": r}),), Detectors()))
            for r in (False, True)
        )
    assert (returned.outcome.ending, returned.finding) == ("returned", None)
    assert raised.outcome.report.tool == "MLIR" and raised.finding


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvidias_compiler_takes_the_planted_kernels(tmp_path):
    command = ["nvcc", "-cubin", "-arch=sm_80", shipped_file("faults.ptx"), "-o", tmp_path / "out"]
    subprocess.run(command, check=True)
    assert b"assert_on" in (tmp_path / "out").read_bytes()


# Autograd starts a thread for lab on its first pass, as it does for Metal on a Mac.
LIKE_A_MAC = """\
import os, torch

torch.backends.mps.is_built = lambda: True

@torch.library.custom_op("mine::tells", mutates_args=())
def tells(x: torch.Tensor) -> torch.Tensor:
    threads = len(os.listdir("/proc/self/task")), len(os.listdir(f"/proc/{os.getppid()}/task"))
    raise ValueError(f"{threads} {os.environ.get('OBJC_DISABLE_INITIALIZE_FORK_SAFETY')}")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_on_a_mac_autograd_meets_metal_in_the_child_before_any_call(tmp_path):
    (tmp_path / "mine.py").write_text(LIKE_A_MAC)
    catalog = Catalog(describe_build(Loads((shipped_file("lab.py"), str(tmp_path / "mine.py")))))
    with lone_job(catalog, "cpu", pytest.fail) as (job, _):
        outcome = job.run(Trial((Case("mine::tells", {"x": floats(1)}),), Detectors())).outcome
    assert outcome.message == "ValueError: (2, 1) YES"


# gmpy2, which conda's torch brings along, answers SIGFPE with an abort.
ABORTS_ON_SIGFPE = """\
import ctypes, signal, torch

libc = ctypes.CDLL(None)
libc.signal(signal.SIGFPE, libc.abort)

@torch.library.custom_op("mine::divides", mutates_args=())
def divides(x: torch.Tensor) -> torch.Tensor:
    libc.div(1, 0)
"""


@pytest.mark.needs_runtime
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a division that traps")
def test_a_librarys_own_handler_does_not_change_the_signal(tmp_path):
    (tmp_path / "mine.py").write_text(ABORTS_ON_SIGFPE)
    catalog = Catalog(describe_build(Loads((str(tmp_path / "mine.py"),))))
    with lone_job(catalog, "cpu", pytest.fail) as (job, _):
        outcome = job.run(Trial((Case("mine::divides", {"x": floats(1)}),), Detectors())).outcome
    assert outcome.death.signal == "SIGFPE"


@pytest.mark.parametrize(
    ("flags", "status", "complaint"),
    [
        (("--device", "cuda:0,mps"), 2, "of one type"),
        (("--device", "cuda:0,cuda:1", "--jobs", 1), 2, "devices idle"),
        (("--large", "--jobs", 2), 2, "one worker"),
        (("--checker", "memcheck"), 2, "cpu has no checker"),
        (("--rules", "nowhere.toml"), 2, "cannot read rules"),
    ],
)
def test_wrong_device_options_are_refused(opfuzz, flags, status, complaint):
    assert complaint in opfuzz("run", *flags, status=status).stderr
    assert not (opfuzz.folder / "opfuzz.db").exists()
