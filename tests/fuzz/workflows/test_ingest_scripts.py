import pytest

from helpers import floats, planted_case
from optriage.case.codec import to_crash_file

MODEL = """\
import torch
torch.ops.load_library({library!r})
x = torch.nn.Linear(9, 40)(torch.randn(30, 9)).detach().relu()
torch.ops.planted.group_size(x, 4)
torch.ops.planted.store(x, torch.zeros(32, 8))
print(x.sum())
"""


@pytest.mark.needs_runtime
def test_the_failing_call_of_a_script_or_crash_file_is_minimized(opfuzz, planted):
    (opfuzz.folder / "model.py").write_text(MODEL.format(library=planted))
    (opfuzz.folder / "fine.py").write_text("import torch\ntorch.ones(2).sum()")
    case = planted_case("store", self=floats(9), target=floats(4))
    (opfuzz.folder / "crash-1").write_bytes(to_crash_file(case))
    script, fine, saved = opfuzz.json("ingest", "model.py", "fine.py", "crash-1", "--load", planted)
    assert (fine["buckets"], fine["note"]) == ([], "the script passes")
    (bucket,) = opfuzz.json("list")
    assert script["buckets"] == saved["buckets"] == [bucket["id"]]
    assert (bucket["verified"], bucket["cause"]) == (True, "shapes disagree")
    assert "torch.zeros(2), guarded(torch.zeros(1))" in opfuzz("repro", bucket["id"]).stdout


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("import torch\ntorch.ones(2, 3) @ torch.ones(4, 5)", "a clear error"),
        ("import no_such_module", "fails by itself"),
        ("import os\nos.abort()", "in no operator"),
        ("import time\ntime.sleep(99)", "was stopped after"),
    ],
)
def test_a_script_that_fails_in_no_operator_makes_no_bucket(opfuzz, source, said):
    (opfuzz.folder / "script.py").write_text(source)
    assert said in opfuzz("ingest", "script.py", "--time", 12).stdout
    assert opfuzz.json("list", "--all") == []


def test_the_help_says_that_it_runs_code(opfuzz):
    assert "A .py file is RUN" in opfuzz("ingest", "--help").stdout


def test_a_script_that_dies_only_unwatched_gets_a_bucket(opfuzz):
    watched = "torch._C._len_torch_dispatch_stack()"
    (opfuzz.folder / "shy.py").write_text(f"import os, torch\nif not {watched}:\n    os.abort()")
    assert "dies only in plain Python" in opfuzz("ingest", "shy.py").stdout
    assert [bucket["kind"] for bucket in opfuzz.json("list")] == ["crash"]


@pytest.mark.needs_runtime
@pytest.mark.real_bug
def test_a_call_that_takes_another_path_when_watched_is_found(opfuzz):
    script = "import torch\ntorch.linalg.eigvals(torch.full((2, 2), torch.nan))"
    (opfuzz.folder / "nan.py").write_text(script)
    assert "expected" in opfuzz("ingest", "nan.py").stdout
    assert opfuzz.json("list", "--all")[0]["operators"] == ["aten::linalg_eigvals"]
