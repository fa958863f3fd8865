import json
import signal
import sys
from pathlib import Path

import pytest

import opfuzz as api
from helpers import ROOT

EXAMPLE = ROOT / "harnesses" / "own_operator.py"


def planted_line(name):
    lines = (ROOT / "native" / "ops" / name).read_text().split("\n")
    (number,) = [n for n, line in enumerate(lines, 1) if line.endswith("// the overrun")]
    return f"{ROOT}/native/ops/{name}:{number}"


def new_buckets(opfuzz, *arguments):
    result = json.loads(opfuzz("smoke", *arguments, "--json", status=1).stdout)
    return [bucket for bucket in result["buckets"] if bucket["standing"] == "new"]


@pytest.mark.needs_runtime
def test_a_pybind_defect_is_found_from_one_recorded_call(opfuzz, planted):
    folder = Path(planted).parent
    (opfuzz.folder / "use.py").write_text(
        f"import sys, torch\nsys.path.append({str(folder)!r})\nfrom pybound import blend\n"
        "blend(torch.rand(4, 6), torch.rand(4, 6), gain=2.0)"
    )
    target = "--target", f"{folder}/pybound.so:blend"
    opfuzz("record", *target, "--", sys.executable, "use.py")
    (bucket,) = new_buckets(opfuzz, *target, "--calls", 2000)
    assert bucket["kind"] == "memory" and "`mask`" in bucket["facts"][0]
    assert bucket["source"] == planted_line("pybound.cpp")
    assert opfuzz.python(bucket["reproducer"]).returncode == -signal.SIGSEGV


WRAPS = """\
import sys, torch
sys.path.append({folder!r})
{imports}

@torch.library.custom_op("mine::first", mutates_args=())
def wrapped(x: torch.Tensor) -> torch.Tensor:
    return torch.tensor({function}(x))
"""


@pytest.mark.parametrize(
    ("imports", "function"),
    [("import pybound", "pybound.first"), ("from pybound import first", "first")],
)
def test_a_python_wrapper_excuses_no_unchecked_accessor(opfuzz, planted, imports, function):
    folder = str(Path(planted).parent)
    source = WRAPS.format(folder=folder, imports=imports, function=function)
    (opfuzz.folder / "mine.py").write_text(source)
    buckets = new_buckets(opfuzz, "--load", "mine.py", "--calls", 500)
    assert any("expected scalar type" in bucket["title"] for bucket in buckets)


@pytest.mark.needs_runtime
def test_a_library_built_with_asan_is_run_under_it(opfuzz, planted):
    library = Path(planted).with_name("libsanitized.so")
    (bucket,) = new_buckets(opfuzz, "--load", library, "--calls", 300)
    assert bucket["kind"] == "memory" and "stack-buffer-overflow" in bucket["text"]
    assert bucket["source"] == planted_line("sanitized.cpp")
    assert "fails in plain Python" in bucket["text"]


def test_the_example_harness_fails_when_its_operator_is_wrong(opfuzz):
    broken = EXAMPLE.read_text().replace("-steps % max(len(x), 1)", "-steps")
    (opfuzz.folder / "mine.py").write_text(broken)
    (bucket,) = new_buckets(opfuzz, "mine.py", "--calls", 1500)
    assert (bucket["kind"], bucket["operator"]) == ("wrong-result", "example::shift")
    assert "shift_reference," in bucket["reproducer"] and "fails in plain Python" in bucket["text"]


def test_the_example_harness_passes_as_it_is(opfuzz):
    assert "Passed" in opfuzz("smoke", EXAMPLE).stdout


def test_a_load_with_no_operator_suggests_a_target(opfuzz, planted):
    module = Path(planted).with_name("pybound")
    assert "--target MODULE:FUNCTION" in opfuzz.error("smoke", "--load", module, status=3)
    assert "opfuzz record" in opfuzz.error("smoke", "--target", f"{module}:blend", status=3)


def test_a_reference_that_takes_no_call_cannot_pass(opfuzz):
    (opfuzz.folder / "mine.py").write_text("def flip(): pass")
    said = opfuzz("smoke", "--ops", "flip", "--reference", "mine:flip", status=3).stderr
    assert "the reference flip gave no result" in said


PLAIN_HARNESS = """
import torch
import opfuzz
from opfuzz.strategies import Call

def copied(x):
    return x.clone()

def negated(x):
    return -x if x.dim() < 3 else x.clone()

def same(x):
    return x

def minus(x):
    return -x

harness = opfuzz.Harness(
    seeds=[Call(copied, torch.ones(2, 2)), Call(negated, torch.ones(2, 2))],
    reference={"copied": same, "negated": minus},
)
"""


def test_a_harness_of_plain_functions_compares_each_with_its_own_reference(opfuzz):
    (opfuzz.folder / "mine.py").write_text(PLAIN_HARNESS)
    (bucket,) = new_buckets(opfuzz, "mine.py", "--calls", 1500, "--fail-on", "wrong-result")
    assert "negated" in bucket["operator"] and "minus" in bucket["reproducer"]
    assert "AssertionError" in opfuzz.python(bucket["reproducer"]).stderr


SUITE = """
import torch

class Halve(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, parts):
        return x / 2 if x.dim() < 3 else x / 3

def halve(x, parts):
    return x / 2

def test_halve(opfuzz_check):
    opfuzz_check(Halve, seeds=[(torch.ones(2, 2), 1)], reference=halve, calls=600)
"""


def test_the_fixture_fails_with_the_reproducer(opfuzz):
    (opfuzz.folder / "test_mine.py").write_text(SUITE)
    said = opfuzz.pytest({"PYTEST_ADDOPTS": "-p opfuzz"}, traceback="short")
    assert "1 failed" in said and "run(test_mine_py.Halve.apply," in said, said


def test_fuzz_finds_the_library_of_a_loaded_operator_and_outlives_its_crash(planted):
    import torch

    torch.ops.load_library(planted)
    (bucket,) = api.fuzz(torch.ops.planted.group_size, seeds=[(torch.ones(2), 1)], calls=1000)
    assert bucket.kind == "crash" and "planted.group_size.default(" in bucket.reproducer
    assert api.fuzz("planted::combination", calls=200) == []
    with pytest.raises(RuntimeError, match="no operator matches"):
        api.check("planted::nothing")
    with pytest.raises(ValueError, match="--calls"):
        api.check("var", calls=0)


def test_fuzz_says_what_a_function_lacks():
    with pytest.raises(ValueError, match="name at the top level"):
        api.fuzz(lambda x: x)
    with pytest.raises(ValueError, match="planted_line needs seeds"):
        api.fuzz(planted_line)
