import importlib.util
import re
import runpy
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings

from helpers import ROOT
from optriage.case.codec import case_from_crash_file

ATEN = ROOT / "harnesses" / "aten.py"


def harness_for(opfuzz, declaration):
    path = opfuzz.folder / "harness.py"
    path.write_text(ATEN.read_text().replace('operators=["aten::*"]', declaration))
    return path


def alone(opfuzz, harness, *flags):
    if importlib.util.find_spec("atheris") is None:
        pytest.skip("needs Atheris")
    command = [sys.executable, harness, "-seed=1", *flags]
    return subprocess.run(
        command, cwd=opfuzz.folder, capture_output=True, text=True, errors="replace", timeout=300
    )


def test_libfuzzer_drives_our_mutator_and_keeps_what_is_new(opfuzz):
    corpus = opfuzz.folder / "corpus"
    corpus.mkdir()
    (corpus / "junk").write_bytes(b"opfuzz case 1\n\xff\xfe")
    result = alone(opfuzz, harness_for(opfuzz, '["aten::neg.default"]'), "-runs=300", corpus)
    assert result.returncode == 0, result.stderr
    assert sum(b"aten::neg" in file.read_bytes() for file in corpus.iterdir()) > 20


def test_alone_a_crash_is_described_and_saved(opfuzz, planted):
    harness = harness_for(opfuzz, f'["store"], load=[{planted!r}]')
    result = alone(opfuzz, harness, "-runs=20000")
    assert re.search(r"Writes 4 bytes just past the end of .*\n  #0  planted::store", result.stderr)
    (saved,) = opfuzz.folder.glob("crash-*")
    assert "planted::store" in alone(opfuzz, harness, saved).stderr


def test_the_aten_harness_runs_alone(opfuzz):
    (corpus := opfuzz.folder / "corpus").mkdir()
    result = alone(opfuzz, ATEN, "-runs=20", corpus)
    assert result.returncode == 0 and "Done 20 runs" in result.stderr, result.stderr
    kept = [file.read_bytes() for file in corpus.iterdir()]
    cases = [case_from_crash_file(data) for data in kept if data.startswith(b"opfuzz case")]
    assert cases and all(case.operator.startswith("aten::") for case in cases)


def test_the_aten_harness_runs_under_the_supervisor_and_finds_real_bugs(opfuzz):
    opfuzz("run", ATEN, "--calls", 15000, "--jobs", 2, "--seed", 1, "--triage-time", 10)
    buckets = opfuzz.json("list")
    assert {name.partition("::")[0] for b in buckets for name in b["operators"]} == {"aten"}
    assert any(b["kind"] in ("memory", "crash") and b["status"] == "confirmed" for b in buckets)
    assert opfuzz.json("stats")["own_faults"] == []


def test_a_harness_may_import_its_neighbour_that_defines_the_operators(opfuzz):
    (opfuzz.folder / "my_ops.py").write_text(
        "import torch\n"
        "library = torch.library.Library('mine', 'DEF')\n"
        "library.define('twice(Tensor x) -> Tensor')\n"
        "library.impl('twice', lambda x: x * 2, 'CPU')\n"
    )
    (opfuzz.folder / "harness.py").write_text(
        "import my_ops, opfuzz\nh = opfuzz.Harness('mine::*')"
    )
    opfuzz("run", "harness.py", "--calls", 100, "--jobs", 1, "--triage-time", 0)
    assert opfuzz.json("stats")["accepted"] > 0


@pytest.mark.parametrize("family", ["linear", "var", "pad", "cat", "blas"])
def test_a_family_harness_draws_valid_calls(family):
    harness = runpy.run_path(str(ROOT / "harnesses" / f"{family}.py"))["harness"]

    @settings(max_examples=20)
    @given(harness.seeds)
    def call_is_accepted(call):
        assert torch.is_tensor(call())

    call_is_accepted()
