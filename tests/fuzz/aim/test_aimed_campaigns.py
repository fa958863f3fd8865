import json
import sys

import pytest

pytestmark = [
    pytest.mark.needs_runtime,
    pytest.mark.skipif(sys.platform != "linux", reason="the extension is built for Linux"),
]


def test_a_smoke_finds_what_one_commit_has_broken_and_nothing_else(extension, opfuzz):
    extension.edit("many.cpp", "  if (width > size) return 0;\n", "")
    extension.edit("many.cpp", "x * x + 7", "x * x + 8")
    extension.commit()
    extension.build("-g1")
    flags = "--load", "many.py", "--calls", 6000, "--checks", "crash", "--json"
    result = json.loads(opfuzz("smoke", "--changed", "HEAD~1", *flags, status=1).stdout)
    # op_4 has an older defect, which the search runs into.
    assert [(one["kind"], one["operators"]) for one in result["buckets"]] == [
        ("memory", ["many::op_0"])
    ]
    assert [one["name"] for one in result["overloads"]] == ["many::op_0"]
    assert [(one["name"], one["place"], one["state"]) for one in result["reach"]] == [
        ("mine::window", "many.cpp:7", "reached"),
        ("mine::rare", "many.cpp:12", "never"),
    ]


def test_a_smoke_that_never_reaches_its_aim_is_no_pass(extension, opfuzz):
    extension.build()
    flags = "--load", "many.py", "--ops", "many::op_1", "--calls", 200, "--checks", "crash"
    ended = opfuzz("smoke", "--reaching", "op_1", "--reaching", "spare", *flags, status=3)
    assert "Reached: op_1, in op_1, by many::op_1." in ended.stdout
    assert "Never reached: spare." in ended.stdout
    assert "Error: no call reached spare" in ended.stderr


def test_backward_reaches_functions_and_stored_coverage_hides_none(opfuzz):
    operators = "--ops", "aten::softplus", "--ops", "aten::abs", "--jobs", 1, "--triage-time", 0
    flags = "run", *operators, "--reaching", "softplus_backward_kernel", "--checks", "crash"
    for _ in range(2):
        said = opfuzz(*flags, "--calls", 1000).stderr
        assert "softplus_backward_kernel, by aten::softplus" in said
        assert "Searching" not in said
        reaching, _, calls = said.splitlines()[-1].replace(",", "").split()[:3]
        assert int(reaching) > int(calls) / 10  # unsteered, one call in sixty has a backward pass
    rows = opfuzz.json("ops", "--ops", "aten::abs")
    assert 0 < sum(row["calls"] for row in rows) < 1000
