"""The device oracles, on the real device lab with every defect on."""

import math
import os
import re
import subprocess
import sys

import pytest

from helpers import ROOT, Opfuzz, aten, ends_quietly, floats, found_by
from opfuzz._catalog.build import describe_build
from opfuzz._catalog.operators import Catalog
from opfuzz._jobs.local import lone_job
from opfuzz._protocol.options import WorkerOptions
from optriage.case.model import Tensor
from optriage.confirm.rerun import Rerunner
from optriage.confirm.verify_script import make_reproducer
from optriage.evidence.outcome import Detectors
from optriage.finding.runner import Trial
from optriage.oracle.judging import excuse_for, sentence
from optriage.oracle.signature import signature
from optriage.shrink.minimizer import minimize

FAMILIES = ("linear", "var", "constant_pad_nd", "cat", "mm")
ONES = (1.0,)
NEEDS_FRAMES = pytest.mark.needs_runtime


def integers(*shape, values=(0,)):
    return Tensor("int64", shape, values)


@pytest.fixture(scope="module")
def lab_catalog():
    return Catalog(describe_build(device="lab"))


@pytest.fixture(scope="module")
def lab(lab_catalog):
    own_faults = []
    with lone_job(lab_catalog, "lab", own_faults.append) as (job, _):
        yield job
    assert own_faults == []


@pytest.mark.parametrize(
    ("case", "kind", "said"),
    [
        (
            aten("linear", input=floats(1, 2), weight=floats(3, 2), bias=floats(3, device="cpu")),
            "cryptic-error", "speaks of torch's internals",
        ),
        (
            aten("addr", self=integers(1, 1), vec1=integers(1), vec2=integers(1)),
            "cryptic-error", '"unimplemented data type": it names no argument',
        ),
        (aten("neg", self=floats(0)), "cryptic-error", "invalid configuration argument"),
        (aten("take", self=floats(2), index=integers(1, values=(-1,))), "crash", "Device assert"),
        (aten("relu_", self=floats(3)), "memory", "Writes outside the storage of `self`"),
        (
            aten("sum.dim_IntList", self=floats(3), dim=(0,)),
            "memory", "depends on the memory around the arguments",
        ),
        (aten("sign", self=floats(1, values=(2.0,))), "wrong-result", "Changes `self`"),
        (
            aten("relu", self=floats(1, values=(math.nan,))),
            "wrong-result", "has 0 at [0] where the CPU gives nan",
        ),
        (
            aten("relu", backward=True, self=floats(1, values=ONES)),
            "wrong-result", "The gradient of `self` has 2 at [0] where the CPU gives 1",
        ),
    ],
)  # fmt: skip
def test_each_defect_is_of_its_kind_and_has_a_script_that_fails(lab, case, kind, said):
    finding = found_by(lab, case, inspect=True)
    assert (finding.kind, finding.device, excuse_for(finding)) == (kind, "lab", None)
    assert said in sentence(finding)
    script, form, verified = make_reproducer(finding, Rerunner(lab, finding, print))
    assert (form, verified) == ("plain", True), script


def test_a_late_error_lands_on_its_own_case(lab):
    assert ends_quietly(lab, aten("neg", self=floats(0)), aten("neg", self=floats(1))) == "returned"


def test_as_on_cuda_a_failed_launch_shows_at_the_next_kernel_and_not_at_the_wait(lab):
    steps = "torch.empty(0, device='lab').neg()", "torch.lab.synchronize()", "print('waited')"
    script = [
        "import torch",
        *lab.environment.loads.statements,
        *steps,
        "torch.ones(1, device='lab')",
    ]
    run = lab.run_script("\n".join(script), None, other_heap=False)
    assert "waited" in run.stdout and "invalid configuration argument" in run.stderr


def test_a_late_error_behind_another_is_no_lost_device(lab):
    empty = floats(0)  # lab's neg queues its error, and then the multiplication has no kernel
    case = aten(
        "soft_margin_loss_backward", grad_output=empty, self=empty, target=empty, reduction=0
    )
    outcome = lab.run(Trial((case,), Detectors())).outcome
    assert (outcome.ending, outcome.device.lost) == ("raised", False)


def test_an_assert_is_expected_where_the_cpu_rejects_too_and_the_process_is_replaced(lab):
    bad = Trial((aten("take", self=floats(2), index=integers(1, values=(2,))),), Detectors(), False)
    outcome, (finding,) = lab.run(bad)
    assert outcome.device.lost
    assert "The CPU rejects the call too" in excuse_for(finding).reason
    assert lab.run(bad._replace(cases=(aten("neg", self=floats(1)),))).outcome.ending == "returned"


@pytest.mark.needs_runtime
def test_a_fault_that_the_cpu_shares_is_not_the_devices(lab):
    view = aten("_reshape_alias", self=floats(2), size=(2,), stride=(2,))
    finding = found_by(lab, aten("_reshape_alias_copy", **view.args))
    assert (finding.kind, finding.device) == ("memory", "cpu")
    overflowing = aten("fill_.Scalar", self=integers(1), value=1e30)
    assert lab.run(Trial((overflowing,), Detectors(), on_cpu=True)).finding.kind == "cryptic-error"
    assert ends_quietly(lab, overflowing) == "raised"


def test_a_composites_result_is_not_the_backends_to_answer_for(lab):
    finding = found_by(lab, aten("sum", self=floats(3)), inspect=True)
    assert "when it is called itself" in excuse_for(finding).reason


def test_a_checker_names_the_kernel(lab):
    finding = found_by(lab, aten("relu_", self=floats(3)), checker="validation")
    assert signature(finding) == "v2 device-fault/bad-access lab relu_"
    script, form, verified = make_reproducer(finding, Rerunner(lab, finding, print))
    assert (form, verified) == ("opfuzz", True)
    assert "--checker validation" in script


def test_minimizing_states_the_size_at_which_a_limit_strikes(lab):
    finding = found_by(lab, aten("cat", tensors=(floats(100_003, values=ONES),)))
    smallest = minimize(finding, Rerunner(lab, finding, print))
    assert "It fails from size 65,537, and passes at 65,536." in sentence(smallest)


@pytest.mark.needs_runtime
def test_a_spawned_process_finds_what_a_fork_does(lab_catalog):
    with lone_job(lab_catalog, "lab", pytest.fail, WorkerOptions(without=("coverage", "fork"))) as (
        job,
        missing,
    ):
        finding = found_by(job, aten("var.correction", self=floats(2, 2), dim=(-1,)))
    assert sentence(finding) == "Writes 8 bytes just past the end of an internal 8-byte heap block."
    assert any("built-in loop" in note for note in missing)


def fuzz_families(folder, *flags, env=None):
    opfuzz = Opfuzz(folder)
    patterns = [flag for name in FAMILIES for flag in ("--ops", f"aten::{name}")]
    opfuzz("run", "--device", "lab", "--seed", 1, "--jobs", 2, *patterns, *flags, env=env)
    return opfuzz


@pytest.fixture(scope="module")
def lab_campaign(tmp_path_factory):
    return fuzz_families(tmp_path_factory.mktemp("lab"), "--calls", 20000)


@pytest.mark.parametrize(
    ("operator", "kind", "title"),
    [
        ("linear", "cryptic-error", "Placeholder storage"),
        pytest.param("linear", "crash", "null pointer in lab::linear", marks=NEEDS_FRAMES),
        pytest.param("var", "memory", "overrun in lab::var", marks=NEEDS_FRAMES),
        ("constant_pad_nd", "mismatch", "invalid padding argument"),
        ("cat", "mismatch", "misleading error"),
        ("mm", "cryptic-error", "unimplemented data type"),
        ("constant_pad_nd", "wrong-result", "wrong value"),
        ("mm", "wrong-result", "wrong value"),
    ],
)
def test_a_campaign_finds_each_reference_bug_as_one_bucket(lab_campaign, operator, kind, title):
    (bucket,) = [
        bucket
        for bucket in lab_campaign.finished_list
        if title in bucket["title"] and any(f"::{operator}" in o for o in bucket["operators"])
    ]
    assert (bucket["kind"], bucket["devices"], bucket["verified"]) == (kind, ["lab"], True)
    if (operator, kind) == ("constant_pad_nd", "wrong-result"):  # the stale cache key
        script = lab_campaign("repro", bucket["id"]).stdout
        assert script.count("aten.constant_pad_nd.") + script.count("F.pad(") == 2
        assert bucket["cause"] == "unknown"


@pytest.mark.parametrize(
    ("title", "cause"),
    [
        ("Placeholder storage", "device"),
        pytest.param("null pointer in lab::linear", "dtype", marks=NEEDS_FRAMES),
        pytest.param("overrun in lab::var", "dim range", marks=NEEDS_FRAMES),
        ("invalid padding argument", "list length"),
        ("misleading error", "shapes disagree"),
        ("unimplemented data type", "dtype"),
    ],
)
def test_each_reference_bug_has_its_cause_and_a_public_call(lab_campaign, title, cause):
    (bucket,) = [bucket for bucket in lab_campaign.finished_list if title in bucket["title"]]
    assert bucket["cause"] == cause
    assert bucket["public"].startswith("torch.")


def test_a_devices_unittest_methods_pass_once_fixed(lab_campaign, monkeypatch):
    ids = [bucket["id"] for bucket in lab_campaign.finished_list if bucket["devices"] == ["lab"]]
    methods = {i: lab_campaign("repro", i, "--format", "unittest").stdout for i in ids}
    quiet = [
        b["id"]
        for b in lab_campaign.finished_list
        if b["id"] in ids and b["kind"] not in ("memory", "crash")
    ]
    broken = lab_campaign.unittest([methods[bucket] for bucket in quiet])
    assert len(re.findall(r"^(?:FAIL|ERROR): ", broken, re.MULTILINE)) == len(quiet), broken
    monkeypatch.setenv("OPFUZZ_LAB_DEFECTS", "")
    fixed = lab_campaign.unittest(methods.values())
    assert fixed.endswith("OK\n"), fixed


def test_with_the_defects_off_nothing_is_blamed_on_lab_and_gaps_are_shown(tmp_path):
    opfuzz = fuzz_families(tmp_path, "--calls", 4000, env={"OPFUZZ_LAB_DEFECTS": ""})
    assert [b["title"] for b in opfuzz.json("list", "--all") if "lab" in b["devices"]] == []
    assert "not supported on lab: mm on lab only supports" in opfuzz("ops", "mm", "--gaps").stdout


@pytest.mark.needs_runtime
def test_a_family_harness_runs_alone_on_a_device(opfuzz):
    command = [
        sys.executable,
        ROOT / "harnesses" / "pad.py",
        "--device=lab",
        "-seed=1",
        "-runs=20000",
    ]
    environment = os.environ | {"OPFUZZ_LAB_DEFECTS": "pad_empty"}
    result = subprocess.run(command, cwd=opfuzz.folder, env=environment, capture_output=True)
    assert b"mismatch. Rejects a call that the CPU accepts" in result.stdout + result.stderr
    assert list(opfuzz.folder.glob("crash-*"))
