"""The real `cuda` backend, with the simulator acting as its GPU."""

import os
import subprocess
import sys

import pytest

from helpers import ROOT, aten, ends_quietly, floats, found_by, triage_in
from opfuzz._catalog.build import describe_build, shipped_file
from opfuzz._catalog.operators import Catalog
from opfuzz._jobs.local import lone_job
from opfuzz._native import cudasim
from optriage.case.model import Case, Tensor
from optriage.confirm.rerun import Rerunner
from optriage.confirm.verify_script import make_reproducer
from optriage.environment.devices import CUDA_ON_CUDASIM
from optriage.environment.loads import Loads
from optriage.evidence.outcome import Detectors
from optriage.finding.runner import Trial

SIMULATE = {"OPFUZZ_SIMULATE_CUDA": "1"}
MINE = """\
import ctypes, os, torch

library = torch.library.Library("mine", "DEF")
for name in ("unchecked", "dies_without_fft"):
    library.define(f"{name}(Tensor x) -> Tensor")
    library.impl(name, torch.clone, "CPU")

def unchecked(x):
    result = x.clone()
    ctypes.CDLL(None).cudaLaunchKernel(*[None] * 8)  # it fails, and nobody asks
    return result

def dies_without_fft(x):
    try:
        torch.fft.rfft(x)
    finally:
        os.abort()

library.impl("unchecked", unchecked, "CUDA")
library.impl("dies_without_fft", dies_without_fft, "CUDA")
"""


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    mine = tmp_path_factory.mktemp("mine") / "mine.py"
    mine.write_text(MINE)
    return Catalog(describe_build(Loads((shipped_file("faults.py"), str(mine))), CUDA_ON_CUDASIM))


@pytest.fixture(scope="module")
def job(catalog):
    with lone_job(catalog, CUDA_ON_CUDASIM, pytest.fail) as (job, _):
        yield job


def planted(name, index):
    return Case(f"faults::{name}", {"data": floats(4, values=(1.0,)), "index": index})


def test_gpu_check_passes_with_each_detector_tried_and_needs_no_compiler(tmp_path):
    (tmp_path / "nvcc").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "nvcc").chmod(0o755)
    environment = os.environ | SIMULATE | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = [sys.executable, ROOT / "benchmarks" / "gpu_check.py", "--out", tmp_path, "--time=3"]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    tried = "comparison", "margins (read)", "margins (write)", "illegal address", "device assert"
    for name in (*tried, "lost context", "memory cap"):
        assert f"ok      {name}: " in run.stdout
    assert "missing memcheck: 'compute-sanitizer needs a real GPU'" in run.stdout
    assert "The GPU is simulated" in run.stdout and "A campaign of 3 s" in run.stdout


def test_only_margins_see_a_near_overrun_and_that_is_no_proof(opfuzz, store, catalog, job):
    for kernel in ("read_at", "race", "read_unset"):
        assert job.run(Trial((planted(kernel, 4),), Detectors())).outcome.report is None
    assert ends_quietly(job, planted("write_at", 4)) == "returned"
    bucket = triage_in(store, catalog, job, planted("write_at", 4), inspect=True)
    assert (bucket.kind, bucket.simulated, bucket.verified) == ("memory", True, True)
    assert "not yet seen on a real GPU" in opfuzz("show", bucket.id).stdout
    for environment in (SIMULATE, {"LD_PRELOAD": str(cudasim.library_path())}):
        refused = opfuzz("recheck", "--device", "cuda", env=environment, status=3)
        assert "proves nothing" in refused.stderr


def test_an_argument_that_is_resized_has_not_overrun_its_margin(job):
    case = aten("addbmm_", self=floats(1), batch1=floats(1, 1, 2), batch2=floats(1, 2, 2))
    assert ends_quietly(job, case, inspect=True, check="margins") == "returned"


def test_an_assert_of_torchs_poisons_the_context_until_the_process_is_replaced(job):
    bad = aten("take", self=floats(2), index=Tensor("int64", (1,), (2,)))
    outcome = job.run(Trial((bad,), Detectors(), fresh=False)).outcome
    assert (outcome.report.fault, outcome.device.lost) == ("assert", True)
    after = job.run(Trial((aten("neg", self=floats(2)),), Detectors(), fresh=False))
    assert (after.outcome.ending, after.findings) == ("returned", ())


def test_a_launch_that_fails_unchecked_lands_on_its_own_case(job):
    failing = Case("mine::unchecked", {"x": floats(2)})
    assert ends_quietly(job, failing, aten("neg", self=floats(2))) == "returned"
    finding = found_by(job, failing)
    assert finding.outcome.device.late and "invalid device function" in finding.outcome.message
    assert make_reproducer(finding, Rerunner(job, finding, print)).verified


@pytest.mark.parametrize(
    "case",
    [
        aten("_fft_r2c", self=floats(4), dim=(0,), normalization=0, onesided=True),
        Case("mine::dies_without_fft", {"x": floats(4)}),
    ],
)
def test_a_call_that_cannot_be_simulated_is_no_finding_and_spoils_no_other(job, case):
    outcome, findings = job.run(Trial((case,), Detectors(inspect=True)))
    assert "cuFFT" in outcome.device.voided and not outcome.device.lost and findings == ()
    after = job.run(Trial((aten("neg", self=floats(2)),), Detectors(inspect=True), fresh=False))
    assert (after.outcome.ending, after.outcome.device.voided) == ("returned", "")
