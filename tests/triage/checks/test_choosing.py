"""Checks side by side: choosing among them, their counts, and that none hides another."""

import json
import xml.etree.ElementTree as ElementTree

import pytest

from helpers import floats
from opfuzz._catalog.build import describe_build
from opfuzz._catalog.operators import Catalog
from opfuzz._jobs.local import lone_job
from optriage.case.model import Case
from optriage.checks import CHECKS
from optriage.environment.loads import Loads
from optriage.evidence.outcome import Detectors
from optriage.finding.runner import Trial
from optriage.oracle.signature import signature

OPERATORS = """\
import os, torch

libraries = {name: torch.library.Library(name, "DEF") for name in ("mine", "yours")}

def define(name, function):
    def kernel(x):
        if x.is_nested or x.dim() != 2 or x.dtype not in (torch.float32, torch.float64):
            raise ValueError("x has to be a dense matrix of float32 or float64")
        return function(x)

    namespace, short = name.split("::")
    libraries[namespace].define(f"{short}(Tensor x) -> Tensor")
    libraries[namespace].impl(short, kernel, "CPU")

def as_stored(x):
    return x.as_strided(x.shape, (x.shape[1], 1)) if x.t().is_contiguous() else x

def twice_wrong(x):
    result = as_stored(x).clone()
    if x.is_contiguous() or x.t().is_contiguous():
        x.fill_(7)
    return result

def dies_on_a_copy(x):
    if x.is_contiguous():
        os.abort()
    return x.fill_(7).clone()

define("mine::add", lambda x: as_stored(x).clone())
define("yours::add", lambda x: as_stored(x).clone())
define("mine::twice_wrong", twice_wrong)
define("mine::dies_on_a_copy", dies_on_a_copy)
"""
TRANSPOSED = floats(2, 3, strides=(1, 2), values=(1.0, 2.0, 3.0, 4.0, 5.0, 6.0))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "mine.py"
    path.write_text(OPERATORS)
    return path


@pytest.fixture(scope="module")
def findings_of(source):
    with lone_job(Catalog(describe_build(Loads((str(source),)))), "cpu", pytest.fail) as (job, _):

        def run(operator):
            trial = Trial((Case(operator, {"x": TRANSPOSED}),), Detectors(inspect=True))
            return {finding.check: finding for finding in job.run(trial).findings}

        yield run


def test_one_name_in_two_namespaces_is_two_bugs(findings_of):
    assert [signature(findings_of(f"{n}::add")["contiguous"]) for n in ("mine", "yours")] == [
        "v2 contiguous/value cpu mine: add",
        "v2 contiguous/value cpu yours: add",
    ]


def test_a_call_that_breaks_two_rules_gives_two_findings(findings_of):
    assert findings_of("mine::twice_wrong").keys() == {"inputs", "contiguous"}


def test_the_crash_of_a_variant_is_a_finding_of_that_case_and_hides_no_other(findings_of):
    found = findings_of("mine::dies_on_a_copy")
    assert {check: one.case.args["x"].strides for check, one in found.items()} == {
        "inputs": TRANSPOSED.strides,
        "crash": None,
    }


def test_only_the_chosen_checks_run_and_every_call_is_counted(opfuzz, source):
    flags = "--load", source, "--ops", "twice_wrong", "--calls", 1500, "--junit", "j.xml", "--json"
    chosen = "--checks", "Inputs, contiguous,crash", "--without-check", "contiguous"
    (overload,) = json.loads(opfuzz("smoke", *flags, *chosen, status=1).stdout)["overloads"]
    assert [bucket["check"] for bucket in opfuzz.json("list", "--all")] == ["inputs"]
    checks = opfuzz.json("stats")["checks"]
    assert checks == overload["checks"] and checks.keys() == CHECKS.keys()
    assert {name for name, calls in checks.items() if calls["ran"]} == {"inputs", "crash"}
    assert {sum(calls.values()) for calls in checks.values()} == {overload["calls"]}
    assert 0 < checks["inputs"]["ran"] < checks["crash"]["ran"]
    counted = "inputs {ran:,}/{skipped:,}/{unjudged:,}".format(**checks["inputs"])
    assert counted in "".join(ElementTree.parse(opfuzz.folder / "j.xml").getroot().itertext())


def test_a_smoke_in_which_no_chosen_check_can_run_does_not_pass(opfuzz):
    said = opfuzz("smoke", "--ops", "neg", "--checks", "margins", "--calls", 100, status=3).stderr
    assert "none of the chosen checks could judge a call" in said


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--checks", "crash,leek"), "'leek' is not a check; there are crash, "),
        (("--checks", ""), "is not a check"),
        (("--without-check", "memory"), "'memory' is not a check"),
        (("--checks", "leak", "--without-check", "leak"), "leave no check to run"),
    ],
)
def test_a_wrong_choice_gets_one_line(opfuzz, flags, said):
    assert said in opfuzz.error("run", *flags)
