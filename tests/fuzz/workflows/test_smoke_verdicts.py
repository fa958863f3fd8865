"""Green means tested, and blame goes where the fix is."""

import contextlib
import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import opfuzz as api
from helpers import ROOT, aten, crash, floats, record
from opfuzz._catalog.seeds import write_seeds
from optriage.case.exotic import is_exotic, with_ordinary_tensors
from optriage.case.model import Case, Constant, Mkldnn, Tensor
from optriage.evidence.outcome import Frame
from optriage.explain.join_duplicates import join_duplicates
from optriage.finding.stack import faulting_function

OPERATORS = """\
import os, time, torch
from torch import Tensor

def operator(function):
    return torch.library.custom_op(f"mine::{function.__name__}", function, mutates_args=())

@operator
def twice(x: Tensor) -> Tensor:
    return x * 2

@operator
def typo(x: Tensor) -> Tensor:
    return renamed_helper(x)

compiled = []

@operator
def compiles(x: Tensor) -> Tensor:
    if not compiled:
        time.sleep(1.5)
        compiled.append(True)
    if x.dim() == 3:
        os.abort()
    return torch.zeros(1)

@operator
def busy(x: Tensor) -> Tensor:
    end = time.process_time() + 2
    while time.process_time() < end:
        pass
    return torch.zeros(1)

# A custom_op of torch 2.4 is never given a sparse tensor.
torch.library.define("mine::refuses_sparse", "(Tensor x) -> Tensor")
@torch.library.impl("mine::refuses_sparse", "default")
def refuses_sparse(x: Tensor) -> Tensor:
    if x.is_sparse:
        raise RuntimeError("unsupported")
    return torch.zeros(1)

@operator
def reads_outside(x: Tensor) -> Tensor:
    x.dense_dim()
    return torch.ops.aten._reshape_alias(torch.zeros(2), (2,), (2**44,)).sum()

@operator
def resize_bilinear(x: Tensor) -> Tensor:
    return torch.empty(4)

@operator
def only_float8(x: Tensor) -> Tensor:
    if x.dtype != torch.float8_e4m3fn:
        raise TypeError("x must have dtype float8_e4m3fn")
    return torch.empty(4)

@operator
def hash_grid_encode(x: Tensor) -> Tensor:
    return x + 1

@operator
def save(x: Tensor, path: str) -> Tensor:
    return x.clone()

def add_two(x):
    return x + 2
"""


@pytest.fixture
def smoke(opfuzz):
    (opfuzz.folder / "mine.py").write_text(OPERATORS)

    def run(names, *flags, status=0):
        picked = [word for name in names.split() for word in ("--ops", f"mine::{name}")]
        return opfuzz("smoke", "--load", "mine.py", *picked, *flags, status=status)

    return run


def test_an_operator_that_never_returns_is_untested(smoke, opfuzz):
    alone = smoke("typo", "--calls", 200, status=3)
    assert "mine::typo is untested" in alone.stderr and "NameError" in alone.stderr
    said = smoke("typo twice", "--calls", 600, "--junit", "j.xml", "--sarif", "s.json").stdout
    assert "but 1 overload untested" in said and "--seeds" in said and "renamed_helper" in said
    assert [line.split()[1] == "0" for line in said.splitlines()[:2]] == [False, True]
    cases = ElementTree.parse(opfuzz.folder / "j.xml").iter("testcase")
    skipped = {case.get("name"): case.find("skipped") is not None for case in cases}
    assert skipped == {"mine::twice": False, "mine::typo": True}
    assert "mine::typo is untested" in (opfuzz.folder / "s.json").read_text()
    smoke("typo twice", "--calls", 600, "--require-tested", status=3)
    with pytest.raises(RuntimeError, match="untested"):
        api.check("mine::typo", load=opfuzz.folder / "mine.py", calls=100)


def test_a_slow_first_call_is_waited_for(smoke, opfuzz):
    seeds = [{"type": "tensor", "dtype": "float32", "shape": shape} for shape in ([40], [1, 1, 1])]
    cases = ({"version": 1, "operator": "mine::compiles", "args": {"x": x}} for x in seeds)
    (opfuzz.folder / "seeds.jsonl").write_text("\n".join(map(json.dumps, cases)))
    flags = "--seeds", "seeds.jsonl", "--calls", 1, "--triage-time", "15s", "--json"
    result = json.loads(smoke("compiles", *flags, status=1).stdout)
    assert [(b["kind"], b["standing"]) for b in result["buckets"]] == [("crash", "new")]
    assert result["overloads"][0]["accepted"]


def test_a_busy_machine_makes_no_hang(smoke, opfuzz):
    with contextlib.ExitStack() as cleanup:
        for _ in range(3 * os.cpu_count()):
            rival = cleanup.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: 0"]))
            cleanup.callback(rival.kill)
        smoke("busy", "--calls", 1)
    assert opfuzz.json("list", "--all") == []


@pytest.mark.real_bug
def test_torchs_faults_on_exotic_tensors_are_stored_and_hidden(smoke, opfuzz):
    assert "of torch's own" in smoke("twice", "--calls", 6000).stdout
    assert opfuzz.json("list") == []
    assert all("torch's own" in b["expected_because"] for b in opfuzz.json("list", "--all"))


@pytest.mark.needs_runtime
def test_the_users_own_faults_stay_theirs_whatever_the_tensor_or_the_name(smoke):
    names = "refuses_sparse reads_outside resize_bilinear hash_grid_encode save"
    flags = "--reference", "hash_grid_encode=mine.py:add_two", "--calls", 5000, "--json"
    run = smoke(names, *flags, status=1)
    found = {(b["operator"], b["kind"]) for b in json.loads(run.stdout)["buckets"]}
    assert found == {
        ("mine::refuses_sparse", "cryptic-error"),
        ("mine::reads_outside", "crash"),
        ("mine::resize_bilinear", "memory"),
        ("mine::hash_grid_encode", "wrong-result"),
    }
    assert "mine::save is never called: it reads or writes files" in run.stderr
    assert "were not compared: an input is huge, tiny or no number" in run.stdout


@pytest.mark.needs_runtime
def test_an_operator_that_asks_for_exotic_tensors_answers_for_its_results(smoke, opfuzz):
    seed = Case("mine::only_float8", {"x": Tensor("float8_e4m3fn", (2,))})
    write_seeds(opfuzz.folder / "seeds.jsonl", [seed])
    run = smoke("only_float8", "--seeds", "seeds.jsonl", "--calls", 200, "--json", status=1)
    assert [bucket["kind"] for bucket in json.loads(run.stdout)["buckets"]] == ["memory"]


def test_checks_that_a_namespace_of_torchs_switches_off_are_said(opfuzz):
    (opfuzz.folder / "mine.py").write_text(OPERATORS.replace("mine::", "sparse::"))
    run = opfuzz("run", "--load", "mine.py", "--ops", "sparse::twice", "--calls", 1)
    assert "sparse:: is a namespace of torch's" in run.stderr


def test_a_smoke_whose_triage_is_cut_short_says_what_to_raise(opfuzz, planted):
    picked = "--load", planted, "--ops", "group_size", "--ops", "first_value", "--calls", 2000
    said = opfuzz("smoke", *picked, "--update-baseline", "--triage-time", 0, status=3).stderr
    assert " rerun; raise --triage-time" in said and "pass --update" not in said


def test_operators_that_torch_imports_late_are_not_the_librarys(opfuzz):
    late = "import torch.ao.quantization.fx._decomposed\n"
    (opfuzz.folder / "mine.py").write_text(late + OPERATORS.partition("@operator\ndef typo")[0])
    result = opfuzz.json("smoke", "--load", "mine.py", "--calls", 100)
    assert [overload["name"] for overload in result["overloads"]] == ["mine::twice"]


@pytest.mark.parametrize(
    ("value", "exotic"),
    [
        (floats(0, 2, strides=(0, 0)), False),
        ((Tensor("complex64", (1,)), Constant("int8")), False),
        ((floats(1), Tensor("bits8", (1,))), True),
        (Mkldnn(floats(1)), True),
        (Constant("float8_e5m2"), True),
    ],
)
def test_what_is_exotic_has_an_ordinary_form(value, exotic):
    case = aten("f", x=value)
    assert is_exotic(case) == exotic and not is_exotic(with_ordinary_tensors(case))


def stripped_crash(operator, offset):
    fallback = Frame("at::native::MathOpFallback::fallback_impl", "libtorch_cpu.so")
    return crash(operator=operator, frames=(Frame("", "libmine.so", offset), fallback))


def test_one_address_of_a_stripped_library_is_one_bucket_that_blames_no_fallback(store):
    assert faulting_function(stripped_crash("mine::f", 8)) is None
    places = {"mine::f": 8, "mine::f_forward": 8, "mine::g": 24}
    ids = [record(store, stripped_crash(*place)).bucket for place in places.items()]
    for bucket in ids:
        join_duplicates(store, bucket)
    assert [*map(store.resolve, ids)] == [ids[0], ids[0], ids[2]]


@pytest.mark.needs_runtime
def test_what_a_call_imports_does_not_count_against_the_memory_cap(opfuzz):
    (opfuzz.folder / "huge.py").write_text("import mmap\nheld = mmap.mmap(-1, 400 << 20)\n")
    operator = (
        "@operator\ndef imports(x: Tensor) -> Tensor:\n    import huge\n    return x.clone()\n"
    )
    (opfuzz.folder / "mine.py").write_text(f"{OPERATORS}\n{operator}")
    flags = "--load", "mine.py", "--ops", "mine::imports", "--memory", 256, "--checks", "crash"
    assert opfuzz.json("smoke", *flags, "--calls", 300)["overloads"][0]["accepted"] > 100


@pytest.mark.real_bug
@pytest.mark.needs_runtime
def test_a_wrong_result_for_an_mkldnn_tensor_is_torchs_beside_a_native_library_too(opfuzz, planted):
    bias = Tensor("float32", (2,), (1.0,), strides=(0,))
    arguments = {"x": Mkldnn(floats(2)), "weight": floats(2, 2), "bias": bias}
    write_seeds(opfuzz.folder / "seeds.jsonl", [Case("correct::linear_relu", arguments)])
    loads = "--load", ROOT / "native/ops/correct.py", "--load", planted
    flags = "--ops", "linear_relu", "--seeds", "seeds.jsonl", "--checks", "contiguous"
    opfuzz("smoke", *loads, *flags, "--calls", 10)
    (bucket,) = opfuzz.json("list", "--all", "--kind", "wrong-result")
    assert "torch's own" in bucket["expected_because"]
