"""Replays of simulated buckets, with a mock in compute-sanitizer's place."""

import sys

import pytest
from msgspec.structs import replace

from helpers import ENVIRONMENT, floats
from opfuzz._catalog.build import describe_build
from opfuzz._protocol.device_traits import Checker
from opfuzz._workflows import recheck_on_gpu
from optriage.case.model import Case
from optriage.environment.loads import NO_LOADS
from optriage.evidence.device_reports import read_device_report
from optriage.evidence.outcome import Detectors, Outcome
from optriage.oracle.judging import judge

SIMULATED = "cudasim: {}\ncudasim:   by thread (1,0,0) of block (0,0,0) in flip(float*)\n"
OVERRUN = "invalid global read of 4 bytes at 0 bytes past the end of a 4-byte allocation"
SHARED_RACE = "race: shared read of 4 bytes at 0 bytes into 8 bytes of shared memory"
GLOBAL_RACE = "race: global read of 4 bytes at 0 bytes into a 8-byte allocation"
MEMCHECK = "========= Invalid __global__ read of size 4 bytes\n=========     at {}(float *)+0x10\n"
RACECHECK = "========= Error: Race reported between Read access at flip(float *)+0x10\n"


@pytest.mark.parametrize(
    ("fault", "said", "result"),
    [
        (OVERRUN, MEMCHECK.format("flip"), "same fault"),
        (OVERRUN, MEMCHECK.format("other"), "different fault"),
        (OVERRUN, "========= ERROR SUMMARY: 0 errors", "passes"),
        (SHARED_RACE, RACECHECK, "same fault"),
        (GLOBAL_RACE, "", "could not run"),
    ],
)
def test_the_answer_is_stored_and_only_agreement_ends_the_mark(
    opfuzz, store, tmp_path, monkeypatch, fault, said, result
):
    build, case = describe_build(), Case("aten::neg", {"self": floats(1)})
    outcome = Outcome("returned", (read_device_report(SIMULATED.format(fault)),))
    finding = judge((case,), "cudasim", Detectors(), outcome).finding
    schemas = {one.name: one for one in build.operators}
    bucket = store.record(finding, ENVIRONMENT, schemas.get).bucket
    status = store.bucket(bucket).status

    tool = Checker(command=(sys.executable, "-c", f"print({said!r})"))
    traits = replace(build.traits, checkers=dict.fromkeys(("memcheck", "racecheck"), tool))
    mock = replace(build, traits=traits, environment=replace(ENVIRONMENT, hardware="Mock GPU"))
    monkeypatch.setattr(recheck_on_gpu, "describe_build", lambda *args, **options: mock)
    with recheck_on_gpu.RealGpu(store, "cuda", NO_LOADS, tmp_path, print) as gpu:
        assert gpu.replay(bucket).result == result

    (listed,) = opfuzz.json("list", "--all")
    assert (listed["simulated"], listed["status"]) == (result != "same fault", status)
    assert f"on Mock GPU: {result}" in opfuzz("show", bucket).stdout
    opfuzz("merge", "opfuzz.db", "--db", "merged.db")
    assert f"on Mock GPU: {result}" in opfuzz("show", bucket, "--db", "merged.db").stdout


def test_with_no_gpu_it_says_so(opfuzz, store):
    assert "not available" in opfuzz("recheck", "--device", "cuda", status=3).stderr
