import json
from pathlib import Path
from xml.etree import ElementTree

from msgspec.structs import replace

from helpers import HOSTILE
from optriage.export.job_summary import job_summary_text
from optriage.export.junit import junit_text
from optriage.export.sarif import sarif_text
from optriage.smoke.result import CheckedEntry, OverloadCalls, SmokeBucket, SmokeResult

TEXT = f"{HOSTILE} ]]></failure>"
BUCKET = SmokeBucket(
    "ab",
    "new",
    "memory",
    TEXT,
    "m::f",
    ["m::f"],
    "cpu",
    [f"It {TEXT}"],
    "/src/a b.cpp:7",
    TEXT,
    TEXT,
)
RESULT = SmokeResult(
    "/src/baseline.txt",
    seed=0,
    overloads=[OverloadCalls(*row) for row in [("m::f", 1, 1), ("m::g", 1, 0), ("m::h", 0, 0)]],
    buckets=[BUCKET],
    entries=[CheckedEntry("cd", "stale", "m::g", TEXT, "no longer fails", 4)],
)


def test_junit_counts_and_keeps_text_as_text():
    suite = ElementTree.fromstring(junit_text(RESULT))[0]
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == [*"4103"]
    assert suite.find("testcase/failure").text.endswith("\\u202e\\x00 ]]></failure>")


def test_sarif_has_places_and_no_links():
    failure, stale = json.loads(sarif_text(RESULT, Path("/src")))["runs"][0]["results"]
    places = [one["locations"][0]["physicalLocation"] for one in (failure, stale)]
    assert [(p["artifactLocation"]["uri"], p["region"]["startLine"]) for p in places] == [
        ("a%20b.cpp", 7),
        ("baseline.txt", 4),
    ]
    assert "](" not in failure["message"]["text"] + stale["message"]["text"]


def test_a_smoke_that_could_not_run_is_not_reported_as_clean():
    result = SmokeResult("baseline.txt", 0, error="no device")
    (run,) = json.loads(sarif_text(result, Path("/")))["runs"]
    assert "results" not in run and not run["invocations"][0]["executionSuccessful"]
    assert ElementTree.fromstring(junit_text(result))[0].get("errors") == "1"
    assert "Could not finish: no device" in job_summary_text(result)


def test_the_summary_has_markup_only_inside_its_fence():
    before, code, after = job_summary_text(RESULT).split("````")
    assert "<script>" in code and "<" not in before + after and "](" not in before + after


def test_two_alerts_on_one_line_have_their_buckets_ids_as_fingerprints():
    result = replace(RESULT, buckets=[BUCKET, replace(BUCKET, id="ef")], entries=[])
    first, second = json.loads(sarif_text(result, Path("/src")))["runs"][0]["results"]
    assert first["locations"] == second["locations"]
    hashes = [one["partialFingerprints"]["primaryLocationLineHash"] for one in (first, second)]
    assert hashes == ["ab", "ef"]
