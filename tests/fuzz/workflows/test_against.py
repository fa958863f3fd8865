"""--against, with one torch in two environments, and other defects planted in each."""

import importlib.metadata
import json
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from helpers import Opfuzz, floats, planted_case
from opfuzz._catalog.seeds import write_seeds
from opfuzz._jobs.against.contrast import has_stray_dim
from optriage.case.model import Case, Quantized
from optriage.case.schema import base_name
from optriage.explain.mending_checks import rejections_of_fixes
from optriage.smoke.baseline import Baseline, entry_for, write_baseline
from optriage.store.reader import Reader

pytestmark = pytest.mark.needs_runtime

LIBRARY = """\
import os, random
import torch

library = torch.library.Library("two", "DEF")

def define(name, kernel, more=""):
    def checked(x, *rest):
        if x.is_nested or x.dim() != 1 or not 0 < len(x) < 99 or not x.is_floating_point():
            raise ValueError("expected a short vector" if IS_NEW else "x is no short vector")
        return kernel(x.resolve_neg().contiguous())

    library.define(f"{name}(Tensor x{more}) -> Tensor")
    library.impl(name, checked, "CPU")

def copy_of_few(x):
    if IS_NEW and len(x) > 2:
        raise ValueError(f"at most 2 elements are supported, not {len(x)}")
    return x.clone()

def head(x):
    if IS_NEW and len(x) < 3:
        raise ValueError("x needs 3 elements")
    return os.abort() if len(x) == 1 else x.clone()

library.define("unpacked(Tensor x) -> Tensor")
library.impl("unpacked", torch.dequantize, "QuantizedCPU")
quantize = torch.quantize_per_tensor
torch.quantize_per_tensor = lambda x, scale, *rest: quantize(x + IS_NEW * scale / 2, scale, *rest)

define("guarded", head)
define("first_picky", copy_of_few)
define("second_picky", copy_of_few)
define("changed", lambda x: x * (3 if IS_NEW else 2))
define("reshaped", lambda x: x[None].clone() if IS_NEW else x.clone())
define("mended", lambda x: x + (1 if IS_NEW or x.dtype == torch.float64 else 2))
define("rounded", lambda x: x / 3 if IS_NEW else x * (1 / 3))
define("drawn", lambda x: torch.rand_like(x) + IS_NEW)
# In double precision, where no draw comes twice and so looks like the work of a poison.
define("unseeded", lambda x: x.double() + random.SystemRandom().random())
define("unset", lambda x: torch.empty_like(x) * (1 + IS_NEW))
define("widened", torch.clone, ", int n" if IS_NEW else "")
define("added" if IS_NEW else "removed", torch.clone)
"""
# Each side has a defect of its own, and both have `abort`.
NEW_DEFECTS, OLD_DEFECTS = "division_by_zero,abort", "overrun_read,abort"
NEW = {"OPFUZZ_PLANTED_DEFECTS": NEW_DEFECTS}
NATIVE = "planted::group_size", "planted::weighted_sum", "planted::matrix_rows"
TORCH_NEEDS = "torch", "typing_extensions", "sympy", "mpmath", "networkx", "filelock", "fsspec"


def bare_environment(folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return Path(sysconfig.get_path("purelib", "venv", {"base": folder}))


@pytest.fixture(scope="module")
def old_python(tmp_path_factory):
    """A wrapper around an environment with torch, but neither opfuzz nor what that needs."""
    folder = tmp_path_factory.mktemp("old")
    packages = bare_environment(folder / "venv")
    for package in map(importlib.metadata.distribution, TORCH_NEEDS):
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            (packages / top).symlink_to(package.locate_file(top))
    wrapper = folder / "python"
    command = f'OPFUZZ_PLANTED_DEFECTS={OLD_DEFECTS} exec "{folder}/venv/bin/python" "$@"'
    wrapper.write_text(f"#!/bin/sh\n{command}\n")
    wrapper.chmod(0o755)
    return wrapper


@pytest.fixture(scope="module")
def compared(planted, old_python, tmp_path_factory):
    """The command line, after a smoke that has failed."""
    opfuzz = Opfuzz(tmp_path_factory.mktemp("against"))
    for name in ("new", "old"):
        (opfuzz.folder / f"{name}.py").write_text(f"IS_NEW = {name == 'new'}\n{LIBRARY}")
    opfuzz.flags = ["--load", planted, "--load", "new.py", "--against", old_python]
    opfuzz.flags += ["--against-load", planted, "--against-load", "old.py"]
    vector, names = floats(3, values=(0.7, 1.9, -2.3)), re.findall(r'define\("(\w+)"', LIBRARY)
    seeds = [Case(f"two::{name}", {"x": vector}) for name in names]
    seeds += [
        Case("two::unpacked", {"x": Quantized("qint8", vector)}),
        Case("two::guarded", {"x": floats(1)}),
        planted_case("group_size", self=vector, groups=0),
        planted_case("weighted_sum", self=vector, weight=floats(2)),
        planted_case("matrix_rows", self=vector),
        planted_case("matrix_rows", self=floats(2, 2)),
    ]
    write_seeds(opfuzz.folder / "seeds.jsonl", seeds)
    picked = ["--seeds=seeds.jsonl", *(f"--ops={name}" for name in ("two::*", *NATIVE))]
    smoke = opfuzz("smoke", *opfuzz.flags, *picked, "--calls", 1500, "--json", status=1, env=NEW)
    opfuzz.result = json.loads(smoke.stdout)
    return opfuzz


def bucket_of(opfuzz, operator):
    (bucket,) = [one for one in opfuzz.finished_list if operator in one["operators"]]
    return bucket


def test_each_change_is_one_bucket_and_nothing_else_is_any(compared):
    operators = {
        one["id"]: sorted({*map(base_name, one["operators"])}) for one in compared.result["buckets"]
    }
    found = [(b["change"], b["kind"], *operators[b["id"]]) for b in compared.json("list", "--all")]
    assert sorted(found) == [
        ("fix", "crash", "two::guarded"),
        ("fix", "memory", "planted::weighted_sum"),
        ("fix", "wrong-result", "two::mended"),
        ("regression", "crash", "planted::group_size"),
        ("regression", "mismatch", "two::first_picky", "two::second_picky"),
        ("regression", "mismatch", "two::guarded"),
        ("regression", "mismatch", "two::reshaped"),
        ("regression", "wrong-result", "two::changed"),
    ]
    assert [change for change, *_ in found] == ["regression"] * 5 + ["fix"] * 3
    assert all(one["minimized"] and one["verified"] for one in compared.finished_list)


def test_only_regressions_fail_the_smoke(compared):
    standings = {one["id"]: one["standing"] for one in compared.result["buckets"]}
    for one in compared.finished_list:
        rejecting = "with-fix" if "two::guarded" in one["operators"] else "new"
        assert standings[one["id"]] == ("fix" if one["change"] == "fix" else rejecting)
    assert all(one["checks"]["against"]["ran"] for one in compared.result["overloads"])
    assert compared.json("stats")["checks"]["against"]["ran"] > 500


def test_the_check_of_a_fix_may_not_reject_a_seed(compared):
    with Reader.open(compared.folder / "opfuzz.db") as store:
        (rejection,) = rejections_of_fixes(store, [])
        assert rejections_of_fixes(store, [store.lead(rejection).finding.case]) == {}


def test_what_is_not_on_both_sides_is_counted(compared):
    assert {
        "Not compared: 1 overload only in the build under test: two::added.",
        "Not compared: 1 overload only in the other build: two::removed.",
        "Not compared: 1 overload with another schema: two::widened.",
    } <= set(compared.result["notes"])


def test_a_bucket_says_which_side_does_what(compared):
    crash = bucket_of(compared, "planted::group_size")
    assert crash["title"].startswith("regression: division fault")
    assert crash["description"].startswith("Only on the build under test")
    assert 'rejects it with "groups must not be 0"' in compared("show", crash["id"]).stdout
    mended = bucket_of(compared, "two::mended")["id"]
    assert "old.py" in compared("repro", mended).stdout
    for form in ("pytest", "unittest"):
        compile(compared("repro", mended, "--format", form).stdout, form, "exec")
    compared("report", "--out", "report")
    assert crash["title"] in (compared.folder / "report" / "index.html").read_text()


def test_the_script_of_a_changed_value_passes_on_the_other_build(compared, old_python):
    script = compared("repro", bucket_of(compared, "two::changed")["id"]).stdout
    subprocess.run([old_python, "-c", script.replace("new.py", "old.py")], check=True)


def test_a_baseline_accepts_a_regression_and_a_shared_fault_needs_none(compared):
    flags = *compared.flags, "--db", "other.db", "--calls", 50, "--seeds=seeds.jsonl"
    flags += "--ops=planted::matrix_rows", "--ops=planted::group_size", "--json"
    with Reader.open(compared.folder / "opfuzz.db") as store:
        entry = entry_for(store, store.bucket(bucket_of(compared, "planted::group_size")["id"]))
    write_baseline(compared.folder / "opfuzz-baseline.txt", Baseline((entry,)))
    result = json.loads(compared("smoke", *flags, env=NEW).stdout)
    assert [(one["operator"], one["state"]) for one in result["entries"]] == [
        ("planted::group_size", "fails")
    ]


def test_a_recheck_needs_the_other_build(compared, planted):
    bucket = bucket_of(compared, "planted::group_size")["id"]
    (compared.folder / "copy.db").write_bytes((compared.folder / "opfuzz.db").read_bytes())
    asked = "recheck", bucket, "--db", "copy.db"
    assert "needs its --against" in compared(*asked, "--load", planted, status=3).stdout
    assert "passes" in compared(*asked, *compared.flags, env={"OPFUZZ_PLANTED_DEFECTS": ""}).stdout


@pytest.mark.parametrize(
    ("dim", "is_stray"), [(-3, False), (2, False), ((0, 1), False), (-4, True), ((0, 3), True)]
)
def test_a_dimension_that_no_tensor_has_is_stray(dim, is_stray):
    arguments = {"self": floats(2, 2), "dim": dim, "embed_dim": 64}
    assert has_stray_dim(Case("aten::f", arguments)) == is_stray
    assert not has_stray_dim(Case("mine::f", arguments))


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--against", "nowhere/python"), "no Python at nowhere/python"),
        (("--against", ""), "give an interpreter"),
        (("--against", "false"), "is no working Python"),
        (("--against", "./text"), "cannot be started"),
        (("--against", "bare"), "has no torch"),
        (("--against-load", "json"), "--against-load needs --against"),
        (("--against", "bare", "--cluster", "scheduler.json"), "takes no --cluster"),
    ],
)
def test_a_bad_interpreter_gets_one_line_and_makes_no_database(opfuzz, flags, said):
    bare_environment(opfuzz.folder / "bare")
    (opfuzz.folder / "text").write_text("no program")
    os.chmod(opfuzz.folder / "text", 0o755)
    assert said in opfuzz.error("run", *flags)
    assert not (opfuzz.folder / "opfuzz.db").exists()
