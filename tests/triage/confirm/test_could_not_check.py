"""What could not be checked is neither a pass, a failed rerun nor a fix."""

import json
import sys
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from helpers import ENVIRONMENT, PICKY, PICKY_RULE, crash, floats, found_by, planted_case, record
from opfuzz._campaign.triage_queue import TriageQueue
from opfuzz.worker.process.journal import SLOT_BYTES
from optriage.case.codec import pack
from optriage.case.model import Case, Constant
from optriage.confirm.recheck import Answer, answer_to, cases_to_recheck, recheck
from optriage.evidence.cryptic_rules import Rules
from optriage.evidence.outcome import Death, Detectors, DeviceReport, Outcome
from optriage.finding.model import Reruns
from optriage.finding.runner import Trial, Verdict
from optriage.finding.visibility import Capabilities, Needs, why_undetectable
from optriage.oracle.judging import judge, needs_of

STORE = planted_case("store", self=floats(2), target=floats(1))
ASAN = DeviceReport("AddressSanitizer", "bad-access", "", "stack-buffer-overflow")


@pytest.mark.parametrize(
    ("finding", "blind", "said"),
    [
        (crash(in_guard_pool=True), Capabilities(guards=False), "guard pages"),
        (crash(report=ASAN), Capabilities(guards=True), "AddressSanitizer"),
        (crash(kind="leak", leaked=8), Capabilities(guards=False, sanitizer=True), "heap"),
        (replace(crash(), detectors=Detectors(checker="memcheck")), Capabilities(True), "memcheck"),
        (
            crash(kind="cryptic-error", ending="raised", message="unsupported"),
            Capabilities(True, rules=Rules(mute_rules=("says-nothing",))),
            "muted",
        ),
    ],
)
def test_each_fault_needs_its_detector(finding, blind, said):
    assert said in why_undetectable(needs_of(finding), blind)
    seeing = Capabilities(True, finding.kind != "leak", ["memcheck"])
    assert why_undetectable(needs_of(finding), seeing, Outcome("returned")) is None


@pytest.mark.needs_runtime
def test_a_smoke_without_guard_pages_fixes_nothing(triaged, opfuzz, planted):
    bucket = triaged(STORE)
    flags = "--load", planted, "--ops", "store", "--calls", 200, "--junit", "j.xml", "--sarif", "s"
    said = opfuzz("smoke", *flags, "--without", "runtime", "--fail-on", "hang").stdout
    assert "cannot be checked here: it shows only with guard pages" in said
    assert opfuzz.json("show", bucket.id)["status"] == "confirmed"
    assert bucket.id in ElementTree.parse(opfuzz.folder / "j.xml").find(".//skipped").get("message")
    (alert,) = json.loads((opfuzz.folder / "s").read_text())["runs"][0]["results"]
    assert alert["ruleId"] == "unchecked-bucket"


def test_one_case_that_cannot_run_keeps_a_bucket_open(store):
    for operator in ("aten::f", "aten::g"):
        recorded = record(store, crash("at::native::helper", operator=operator))
        store.save_reruns(store.finding(recorded.finding), Reruns(5, 5, True))

    def attempt(stored):
        return Answer("passes" if stored.finding.case.operator == "aten::f" else "could not run")

    rechecked = recheck(cases_to_recheck(store, recorded.bucket), attempt)
    rechecked.save(store, recorded.bucket, ENVIRONMENT, simulated=False)
    assert rechecked.answer.result == "could not run"
    assert store.bucket(recorded.bucket).status == "confirmed"
    assert [one.result for one in store.rechecks(recorded.bucket)] == ["could not run"]


def test_a_rerun_that_cannot_be_made_leaves_a_bucket_new_and_not_flaky(store, catalog, job):
    finding = found_by(job, planted_case("group_size", self=floats(1), groups=0))
    queue = TriageQueue(store, catalog, pytest.fail)
    bucket = queue.record(replace(finding, detectors=Detectors(checker="memcheck"))).bucket
    queue.work_off(job)
    assert store.bucket(bucket).status == "new" and "only under memcheck" in queue.unchecked[0]


@pytest.mark.parametrize(
    "case",
    [
        Case("aten::from_file", {"filename": "made", "shared": True, "size": 4}),
        Case("aten::to.dtype", {"self": floats(1), "dtype": Constant("load")}),
    ],
)
def test_no_job_runs_what_the_gate_refuses(job, case):
    outcome = job.run(Trial((case,), Detectors())).outcome
    assert outcome.ending == "not-run" and why_undetectable(Needs(), job.capabilities, outcome)


@pytest.mark.needs_runtime
def test_recheck_names_the_mended_case_and_leads_with_the_other(triaged, store, opfuzz, planted):
    switches = {"gain": "first_check", "shift": "second_check"}
    whole = dict.fromkeys(("self", *switches), floats(2))
    ids = [triaged(planted_case("mix", **whole | {name: floats(1)})).id for name in switches]
    bucket = store.bucket(store.bucketing.join(ids))
    (shown,) = [name for name in switches if f"`{name}`" in bucket.description]
    (other,) = switches.keys() - {shown}
    half_mended = {"OPFUZZ_PLANTED_DEFECTS": switches[other]}
    said = opfuzz("recheck", "--load", planted, status=1, env=half_mended).stdout
    assert "same fault" in said and "mended: planted.mix" in said and "still fails" in said
    after = opfuzz.json("show", bucket.id)
    assert f"`{other}`" in after["description"] and f"`{other}`" in after["cause_text"]
    assert (after["status"], after["verified"]) == ("confirmed", True)
    test = opfuzz("repro", bucket.id, "--format", "pytest").stdout
    (opfuzz.folder / "test_it.py").write_text(test)
    assert "1 failed" in opfuzz.pytest(half_mended)
    opfuzz("recheck", "--load", planted, env={"OPFUZZ_PLANTED_DEFECTS": ""})
    assert opfuzz.json("show", bucket.id)["status"] == "fixed"


WRONG = """\
import os, torch

@torch.library.custom_op("mine::bump", mutates_args=())
def bump(x: torch.Tensor) -> torch.Tensor:
    if os.environ["STATE"] == "rejects":
        raise ValueError("x has to be another tensor")
    return x + (1 if os.environ["STATE"] == "right" else 2)

def reference(x):
    return x + 1
"""


def test_rejecting_a_valid_call_mends_no_wrong_result(opfuzz, monkeypatch):
    (opfuzz.folder / "mine.py").write_text(WRONG)
    flags = "--load", "mine.py", "--reference", "mine.py:reference"
    monkeypatch.setenv("STATE", "wrong")
    opfuzz("smoke", *flags, "--calls", 200, status=1)
    (bucket,) = opfuzz.json("list")
    test, method = (opfuzz("repro", bucket["id"], "--format", f) for f in ("pytest", "unittest"))
    (opfuzz.folder / "test_it.py").write_text(test.stdout)
    for state, status in (("rejects", 1), ("right", 0)):
        monkeypatch.setenv("STATE", state)
        for place in ((), ("--python", sys.executable)):
            said = opfuzz("recheck", *flags, *place, status=status).stdout
            assert ("that its reference accepts" in said) == status
        assert ("1 failed" if status else "1 passed") in opfuzz.pytest()
        assert opfuzz.unittest([method.stdout]).endswith("OK\n") != status


def test_only_the_last_words_excuse_an_abort():
    def verdict(output):
        died = Outcome("died", (Death("SIGABRT"),), message=output)
        return judge((STORE,), "cpu", Detectors(), died).finding

    assert verdict("terminate called\n  what():  out of memory\nframe #0\nframe #1") is None
    assert verdict("warning: out of memory, retrying\ndone\nstep 2\nbad index").kind == "crash"


def test_a_case_too_long_for_the_journal_is_still_blamed(job):
    case = planted_case("group_size", self=floats(9000, values=(0.5,) * 9000), groups=0)
    assert len(pack(case)) > SLOT_BYTES and found_by(job, case).case == case


def test_a_smoke_fails_for_a_known_wrong_result_that_is_now_rejected(opfuzz, monkeypatch):
    only_some = WRONG.replace('== "rejects":', '== "rejects" and x.numel():')
    (opfuzz.folder / "mine.py").write_text(only_some)
    smoke = "smoke", "--load", "mine.py", "--reference", "mine.py:reference", "--calls", 200
    monkeypatch.setenv("STATE", "wrong")
    opfuzz(*smoke, status=1)
    monkeypatch.setenv("STATE", "rejects")
    assert "that its reference accepts" in opfuzz(*smoke, status=1).stdout
    assert "1 added" in opfuzz(*smoke, "--update-baseline").stdout
    assert "1 known failure" in opfuzz(*smoke).stdout


def test_an_entry_stays_in_the_baseline_where_its_rule_is_missing(opfuzz):
    (opfuzz.folder / "mine.py").write_text(PICKY)
    (opfuzz.folder / "rules.toml").write_text(PICKY_RULE)
    smoke = "smoke", "--load", "mine.py", "--calls", 200, "--update-baseline", "--json"
    opfuzz(*smoke, "--rules", "rules.toml")
    (entry,) = json.loads(opfuzz(*smoke).stdout)["entries"]
    assert entry["state"] == "unchecked" and "--rules" in entry["detail"]
    assert entry["id"] in (opfuzz.folder / "opfuzz-baseline.txt").read_text()


def test_a_crash_that_torch_now_rejects_in_poor_words_is_mended():
    said = {"ending": "raised", "message": "RuntimeError: expected scalar type Half but found Int"}
    for passed_on, result in ("wording", "passes"), ("", "different fault"):
        found = crash(kind="cryptic-error", signal=None, passed_on=passed_on, **said)
        assert (
            answer_to(crash("f"), Verdict(found.outcome, (found,)), Capabilities(True)).result
            == result
        )


def test_a_dtype_passes_the_gate_by_any_of_its_names(job):
    case = Case("aten::to.dtype", {"self": floats(1), "dtype": Constant("long")})
    assert job.run(Trial((case,), Detectors())).outcome.ending == "returned"
