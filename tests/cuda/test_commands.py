"""The commands, on torch's CUDA operators."""

import subprocess
import sys

import pytest

from helpers import ROOT, Opfuzz

SIMULATED = "--device", "cudasim"
EMPTY_TABLE = """import torch
import torch.nn.functional as F
F.embedding(torch.tensor([1]).cuda(), torch.zeros(4, 0).cuda(), max_norm=2.0)
"""


@pytest.fixture(scope="module")
def ingested(tmp_path_factory):
    opfuzz = Opfuzz(tmp_path_factory.mktemp("ingested"))
    (opfuzz.folder / "report.py").write_text(EMPTY_TABLE)
    opfuzz("ingest", "report.py", *SIMULATED)
    (opfuzz.bucket,) = opfuzz.json("list")
    return opfuzz


def test_a_script_becomes_a_simulated_bucket_with_a_reproducer_for_a_gpu(ingested):
    bucket = ingested.bucket
    assert "renorm_kernel" in bucket["title"] and bucket["cause"] == "empty tensor"
    assert bucket["simulated"] and bucket["verified"] and bucket["status"] == "confirmed"
    script = ingested("repro", bucket["id"]).stdout
    assert "opfuzz replay --device cudasim" in script.partition("import")[0]
    assert "cudasim" not in script.partition("import")[2]
    (ingested.folder / "repro.py").write_text(script)
    assert "renorm_kernel" in ingested("replay", "repro.py", *SIMULATED, status=1).stderr


def test_its_regression_test_fails_on_the_simulator(ingested, opfuzz):
    text = ingested("repro", ingested.bucket["id"], "--format", "pytest").stdout
    (opfuzz.folder / "test_bug.py").write_text(text)
    printed = opfuzz.pytest(traceback="short")
    assert "1 failed" in printed and "renorm_kernel" in printed


def test_the_cause_of_a_host_read_is_the_device(opfuzz):
    call = "torch._reshape_from_tensor(torch.ones(2).cuda(), torch.tensor([2]).cuda())"
    (opfuzz.folder / "s.py").write_text(f"import torch\n{call}")
    ((bucket,),) = [entry["buckets"] for entry in opfuzz.json("ingest", "s.py", *SIMULATED)]
    assert [b["cause"] for b in opfuzz.json("list") if b["id"] == bucket] == ["device"]


@pytest.mark.parametrize("flags", [(), ("--python", sys.executable)])
def test_recheck_needs_no_flag_for_the_simulator(ingested, flags):
    assert "same fault" in ingested("recheck", *flags, status=1).stdout


def test_sweep_tries_the_simulator(ingested):
    table = ingested("sweep", ingested.bucket["id"], "--dtype", "float32").stdout
    assert any("cudasim" in row and "memory" in row for row in table.splitlines())


@pytest.mark.parametrize(
    ("code", "flags", "status", "printed"),
    [
        ("print(x.cumsum(0).tolist())", (), 0, "[1.0, 2.0]"),
        ("print(x.cumsum(0).tolist())", ("--without", "kernels"), 3, "could not be checked"),
        ("torch.fft.rfft(x)", (), 3, "cuFFT"),
    ],
)
def test_replay_passes_only_what_it_has_checked(opfuzz, code, flags, status, printed):
    (opfuzz.folder / "s.py").write_text(f"import torch\nx = torch.ones(2).cuda()\n{code}")
    result = opfuzz("replay", "s.py", *SIMULATED, *flags, status=status)
    assert printed in result.stdout + result.stderr


def test_a_campaign_finds_a_kernels_fault_and_says_what_it_could_not_simulate(opfuzz):
    operators = "--ops", "batch_norm_gather_stats", "--ops", "_fft_r2c"
    log = opfuzz("run", *SIMULATED, *operators, "--calls", 3000, "--jobs", 1, "--seed", 1).stderr
    assert "simulated, and not yet seen on a real GPU" in log
    faults = opfuzz.json("list", *SIMULATED, "--kind", "memory")
    assert any("batch_norm_reduce_statistics_kernel" in b["title"] for b in faults)
    assert all(b["verified"] and b["simulated"] for b in faults)
    assert "cuFFT" in opfuzz("ops", "--gaps", *SIMULATED).stdout
    assert opfuzz.json("stats")["voided"]["it needs cuFFT, which is closed"] > 0


def test_a_smoke_of_a_sound_operator_passes(opfuzz):
    opfuzz("smoke", *SIMULATED, "--ops", "aten::relu", "--calls", 1500, "--fail-on", "memory,crash")
    assert opfuzz.json("stats")["overloads_accepted"] > 0


def test_record_keeps_the_calls_of_a_cuda_program(opfuzz):
    program = "import torch; torch.ones(2, 3, device='cuda').cumsum(1)"
    opfuzz("record", *SIMULATED, "--out", "seeds.jsonl", "--", sys.executable, "-c", program)
    assert "aten::cumsum" in (opfuzz.folder / "seeds.jsonl").read_text()


def test_doctor_finds_every_planted_fault(opfuzz):
    checks = opfuzz("doctor", *SIMULATED).stdout
    assert "ok" in checks and "FAIL" not in checks


@pytest.mark.parametrize("family", ["linear", "var", "pad", "cat", "blas"])
def test_a_family_harness_runs_alone(tmp_path, family):
    command = [sys.executable, ROOT / "harnesses" / f"{family}.py", "--device=cudasim"]
    run = subprocess.run([*command, "-runs=20", "-seed=1"], cwd=tmp_path, capture_output=True)
    printed = run.stderr.decode()
    assert "Done 20 runs" in printed or "Test unit written" in printed, printed
    assert "Traceback" not in printed


def test_a_kernel_picks_the_operators_that_launch_it(opfuzz):
    operators = "--ops", "aten::embedding_renorm_", "--ops", "aten::abs", "--without", "coverage"
    budget = "--calls", 20, "--jobs", 1, "--triage-time", 0, "--checks", "crash"
    said = opfuzz("run", *SIMULATED, *operators, *budget, "--reaching", "renorm_kernel").stderr
    assert "in at::native::renorm_kernel, by aten::embedding_renorm_." in said
