"""The main job, end to end, on operators whose defects are known."""

import contextlib
import json
import re
import runpy
import shutil
import signal
import subprocess
import sys
import textwrap

import pytest

from opfuzz._launch.script_runner import ScriptRunner
from optriage.confirm.verify_script import fails_as_stated
from optriage.export.bucket_view import BucketView
from optriage.export.issue import issue_text
from optriage.export.regression_tests import pytest_text, unittest_text
from optriage.store.reader import Reader

# Kind, detail, form of script and class of cause. A defect that no class describes is "unknown".
DEFECTS = {
    "weighted_sum": ("memory", "read", "guarded", "shapes disagree"),
    "store": ("memory", "write", "guarded", "shapes disagree"),
    "mix:gain": ("memory", "read", "guarded", "shapes disagree"),
    "mix:shift": ("memory", "read", "guarded", "shapes disagree"),
    "element": ("memory", "read", "guarded", "index value"),
    "bare_element": ("memory", "read", "guarded", "index value"),
    "pair_up": ("memory", "read", "guarded", "index value"),
    "window_low": ("memory", "read", "guarded", "shapes disagree"),
    "last_value": ("memory", "read", "guarded", "dtype"),
    "flat_sum": ("memory", "read", "guarded", "layout"),
    "size_at": ("memory", "read", "opfuzz", "dim range"),
    "area": ("memory", "read", "opfuzz", "list length"),
    "relabel": ("memory", "read", "opfuzz", "shapes disagree"),
    "first_of_copy": ("memory", "freed", None, "any input"),  # a freed large block is unmapped
    "cached_sum": ("memory", "write", None, "unknown"),  # a long overrun may crash by itself
    "pad_right": ("memory", "uninitialized", "plain", "unknown"),
    "first_elements": ("memory", "outside-storage", "plain", "unknown"),
    "halve": ("crash", None, "plain", "any input"),
    "add_bias": ("crash", None, "plain", "unknown"),
    "apply": ("crash", None, "plain", "unknown"),
    "give_up": ("crash", None, "plain", "unknown"),
    "first_value": ("crash", None, "plain", "empty tensor"),
    "share": ("crash", None, "plain", "overflow"),
    "group_size": ("crash", None, "plain", "zero or negative parameter"),
    "nest": ("crash", None, "plain", "zero or negative parameter"),
    "matrix_rows": ("crash", None, "plain", "rank"),
    "count_steps": ("hang", None, "plain", "zero or negative parameter"),
    "scratch_sum": ("leak", None, "plain", "zero or negative parameter"),
    "last_size": ("internal-assert", None, "plain", "rank"),
}


@pytest.mark.parametrize("operator", DEFECTS)
def test_each_defect_has_one_bucket_of_its_kind_and_cause(campaign, operator):
    bucket, (kind, detail, script, cause) = campaign.bucket_of(operator), DEFECTS[operator]
    assert (bucket["kind"], bucket["detail"], bucket["status"]) == (kind, detail, "confirmed")
    assert bucket["minimized"] and bucket["verified"] and script in (None, bucket["script"])
    assert bucket["cause"] == cause


def test_there_is_no_other_bucket_and_no_fault_of_ours(campaign):
    assert len(campaign.json("list", "--all")) == len(DEFECTS) + 2  # lookup has two
    assert campaign.json("stats")["own_faults"] == []


def test_buckets_follow_bugs_rather_than_operators(campaign):
    assert campaign.bucket_of("window_high") == campaign.bucket_of("window_low")
    assert campaign.bucket_of("weighted_sum") == campaign.bucket_of("weighted_sum.scaled")
    lookups = [b["frames"][0] for b in campaign.json("list") if "planted::lookup" in b["operators"]]
    assert sorted(lookups) == ["planted::lookup_nearest_kernel", "planted::lookup_scaled_kernel"]


def test_crashing_operators_leave_time_for_the_others(campaign, planted):
    operators = campaign.json("ops", "planted::*", "--load", planted)
    calls = {operator["name"]: operator["calls"] for operator in operators}
    assert sum(calls.values()) == 90000 and all(calls.values())
    # The ratio depends on what a death costs on this machine. test_schedule.py needs no clock.
    assert calls["planted::combination"] > 3 * calls["planted::cached_sum"]


def script_of(campaign, operator):
    return campaign("repro", campaign.bucket_of(operator)["id"]).stdout


def test_a_guarded_script_fails_in_plain_python_and_a_valid_call_does_not(campaign):
    script = script_of(campaign, "store")
    call = "store.default(torch.zeros(2), guarded(torch.zeros(1)))"
    assert call in script and "opfuzz" not in script.replace("build", "")
    assert campaign.python(script).returncode == -signal.SIGSEGV
    assert campaign.python(script.replace("zeros(2)", "zeros(1)")).returncode == 0


def test_a_script_that_needs_opfuzz_says_how_to_run_it(campaign):
    script = script_of(campaign, "size_at")
    assert campaign.python(script).returncode == 0
    command = re.search(r"Run: opfuzz (.*)", script)[1].split()
    report = campaign(*command, status=-signal.SIGSEGV).stderr
    assert "heap block" in report and "planted::size_at" in report


def test_a_script_makes_the_earlier_call_that_its_fault_needs(campaign):
    assert script_of(campaign, "cached_sum").count("planted.cached_sum") == 2


# What switches each one on.
SWITCHES = {
    "weighted_sum": "overrun_read", "store": "overrun_write",
    "mix:gain": "first_check", "mix:shift": "second_check",
    "element": "underrun", "bare_element": "no_unwind_tables", "pair_up": "coupled_sizes",
    "window_low": "shared_helper", "last_value": "any_dtype", "flat_sum": "any_strides",
    "size_at": "heap_overrun", "area": "short_list", "relabel": "opaque_result",
    "first_of_copy": "use_after_free", "cached_sum": "earlier_call", "pad_right": "uninitialized",
    "first_elements": "outside_storage", "halve": "backward", "add_bias": "null_pointer",
    "apply": "null_call", "give_up": "exit", "first_value": "empty_tensor", "share": "truncation",
    "group_size": "division_by_zero", "nest": "stack_overflow", "matrix_rows": "abort",
    "count_steps": "hang", "scratch_sum": "leak", "last_size": "internal_assert",
}  # fmt: skip


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    """Runs each script in a fork of one interpreter, which saves importing torch again."""
    with contextlib.closing(ScriptRunner(tmp_path_factory.mktemp("scripts"))) as runner:
        yield runner


def switched(defects, text):
    return f"import os; os.environ['OPFUZZ_PLANTED_DEFECTS'] = {defects!r}\n{text}"


def unittest_program(view):
    method = textwrap.indent(unittest_text(view), "    ")
    suite = "unittest.defaultTestLoader.loadTestsFromTestCase(Suite)"
    run = f"result = unittest.TextTestRunner().run({suite})"
    verdict = "if result.testsRun == 1 and result.wasSuccessful(): print('it passes')"
    return f"import unittest, torch\nclass Suite(unittest.TestCase):\n{method}\n{run}\n{verdict}"


def all_but(operator):
    return ",".join(switch for name, switch in SWITCHES.items() if name != operator)


@pytest.mark.parametrize("operator", DEFECTS)
def test_script_and_unittest_fail_with_their_defect_alone_and_pass_with_all_others(
    campaign, scripts, operator
):
    with Reader.open(campaign.folder / "opfuzz.db") as store:
        view = BucketView(store, store.bucket(campaign.bucket_of(operator)["id"]))
        script, method, finding = view.script, unittest_program(view), view.finding
        assert script.strip() in issue_text(view)
    under = finding.detectors if view.form == "opfuzz" else None
    for defects, is_broken in ((SWITCHES[operator], True), (all_but(operator), False)):
        run = scripts.run_in_fork(switched(defects, script), under)
        assert fails_as_stated(finding, run) == is_broken, run
        run = scripts.run_in_fork(switched(defects, method), None)
        assert ("it passes" not in run.stdout) == is_broken, (method, run)


# Such a test starts an interpreter, so one defect stands for each kind, detail and form of script.
@pytest.mark.parametrize("operator", {row[:3]: name for name, row in DEFECTS.items()}.values())
def test_a_pytest_file_fails_with_its_defect_alone_and_passes_with_all_others(
    campaign, operator, tmp_path, monkeypatch
):
    with Reader.open(campaign.folder / "opfuzz.db") as store:
        view = BucketView(store, store.bucket(campaign.bucket_of(operator)["id"]))
        (tmp_path / "test_it.py").write_text(pytest_text(view))
    test_file = runpy.run_path(tmp_path / "test_it.py")
    (test,) = [function for name, function in test_file.items() if name.startswith("test_")]
    for defects, is_broken in ((SWITCHES[operator], True), (all_but(operator), False)):
        monkeypatch.setenv("OPFUZZ_PLANTED_DEFECTS", defects)
        with pytest.raises(AssertionError) if is_broken else contextlib.nullcontext():
            test()


def test_a_crash_fails_one_pytest_file_and_not_the_run(campaign, opfuzz):
    for name in ("store", "size_at"):
        text = campaign("repro", campaign.bucket_of(name)["id"], "--format", "pytest").stdout
        (opfuzz.folder / f"test_{name}.py").write_text(text)
    assert "1 failed, 1 passed" in opfuzz.pytest(env={"OPFUZZ_PLANTED_DEFECTS": "overrun_write"})


def test_recheck_tells_failing_from_fixed_and_regressed(campaign, opfuzz, planted):
    shutil.copy(campaign.folder / "opfuzz.db", opfuzz.folder)
    ids = [campaign.bucket_of(name)["id"] for name in DEFECTS.keys() - {"count_steps"}]

    def recheck(defects, status, *flags):
        command = "recheck", *ids, "--load", planted, "--json", *flags
        printed = opfuzz(*command, status=status, env={"OPFUZZ_PLANTED_DEFECTS": defects}).stdout
        return {(entry["status"], entry["results"][0]["result"]) for entry in json.loads(printed)}

    assert recheck("", 0, "--python", sys.executable) == {("fixed", "passes")}
    assert recheck("all", 1, "--python", sys.executable) == {("regressed", "same fault")}
    assert recheck("", 0) == {("fixed", "passes")}
    assert recheck("all", 1) == {("regressed", "same fault")}
    assert f"--load {planted}" in opfuzz("recheck", ids[0], status=3).stdout
    assert opfuzz.json("show", ids[0])["status"] == "regressed"


def test_sweep_scopes_a_fix_and_then_checks_it(campaign, opfuzz, planted):
    shutil.copy(campaign.folder / "opfuzz.db", opfuzz.folder)
    flags = "--load", planted, "--device", "cpu", "--dtype", "float64", "--dtype", "int64"
    rows = opfuzz.json("sweep", campaign.bucket_of("weighted_sum")["id"], *flags)
    assert [row["operator"] for row in rows] == [
        "planted::weighted_sum",
        "planted::weighted_sum.scaled",
    ]
    assert {row["results"]["float64"] for row in rows} == {"memory"}
    assert {row["results"]["int64"] for row in rows} <= {"rejects", "-"}  # it takes no integers
    flags = "--load", planted, "--device", "cpu", "--dtype", "float32", "--ops", "weighted_sum"
    table = opfuzz("sweep", "shapes", *flags, "--ops", "store", "--triage-time", 0,
                   env={"OPFUZZ_PLANTED_DEFECTS": "overrun_write"}).stdout  # fmt: skip
    cells = {row.split()[0]: row.split()[2] for row in table.splitlines()}
    assert (cells["planted::store"], cells["planted::weighted_sum"]) == ("memory", "rejects")


def test_show_reads_well(campaign):
    bucket = campaign.bucket_of("store")["id"]
    lines = campaign("show", bucket[:5]).stdout.splitlines()
    assert lines[:3] == [
        f"{bucket}  memory (write)  planted::store  cpu  reproduced 5/5",
        "Writes 4 bytes just past the end of `target` (float32[1]).",
        "Cause: shapes disagree. It passes when `target` has 2 elements, like `self`.",
    ]


def test_json_has_the_fields_of_the_contract(campaign):
    bucket = campaign.bucket_of("store")
    assert set(bucket) >= {
        "id", "kind", "title", "status", "operators", "devices", "hits", "tries", "reproduced",
        "minimized", "expected", "public", "cause", "frames",
    }  # fmt: skip
    assert campaign.json("show", bucket["id"])["environment"]["torch"]
    stats = campaign.json("stats")
    assert stats["calls"] > stats["accepted"] > 0 and stats["calls_per_second"] > 0
    assert stats["overloads_called"] >= stats["overloads_accepted"] > 20 and stats["blocks"] > 500


def test_nothing_is_found_with_the_defects_off(opfuzz, planted):
    off = {"OPFUZZ_PLANTED_DEFECTS": ""}
    opfuzz("run", "--load", planted, "--calls", 40000, "--jobs", 2, "--seed", 1, env=off)
    assert opfuzz.json("list", "--all") == []
    assert opfuzz.json("stats")["own_faults"] == []


def test_later_runs_finish_the_triage_and_find_the_same_buckets(opfuzz, campaign, planted):
    run = ("run", "--load", planted, "--jobs", 1, "--ops", "store", "--ops", "group_size")
    opfuzz(*run, "--calls", 1500, "--seed", 7, "--triage-time", 0)
    store = opfuzz.bucket_of("store")["id"]
    assert store == campaign.bucket_of("store")["id"]
    assert planted in opfuzz.error("minimize", store)
    assert "guarded(torch.zeros(1))" in opfuzz("minimize", store, "--load", planted).stdout
    opfuzz(*run, "--calls", 1)
    assert [bucket["verified"] for bucket in opfuzz.json("list")] == [True, True]


BOTH = {"planted::store", "planted::group_size"}


@pytest.mark.parametrize(
    ("part", "said", "operators"),
    [
        pytest.param("atheris", "built-in loop", BOTH, marks=pytest.mark.needs_runtime),
        pytest.param("coverage", "without coverage", BOTH, marks=pytest.mark.needs_runtime),
        ("runtime", "without the native runtime", {"planted::group_size"}),
    ],
)
def test_a_run_goes_on_without_a_part_and_says_so(opfuzz, planted, part, said, operators):
    chosen = [word for name in operators for word in ("--ops", name)]
    log = opfuzz("run", "--load", planted, *chosen, "--calls", 2000, "--jobs", 1, "--seed", 1,
                 "--without", part).stderr  # fmt: skip
    assert said in log
    assert {
        name for b in opfuzz.json("list") if b["verified"] for name in b["operators"]
    } == operators


def test_listing_imports_nothing_slow(campaign):
    command = [sys.executable, "-X", "importtime", "-m", "opfuzz", "list"]
    log = subprocess.run(command, cwd=campaign.folder, capture_output=True, text=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "sqlite3" in imported and not imported & {"torch", "sqlite_utils", "rich", "elftools"}
