import ast

import pytest

from helpers import HOSTILE, crash, floats, found_by, planted_case, record
from opfuzz._campaign.triage_queue import TriageQueue
from optriage.export.class_issue import _literal
from optriage.finding.cause import Cause, Change

ZERO = "zero or negative parameter"


@pytest.mark.needs_runtime
def test_one_script_runs_every_case_of_a_class(triaged, opfuzz):
    first = triaged(planted_case("group_size", self=floats(3), groups=0))
    second = triaged(planted_case("nest", depth=-1))
    other = triaged(planted_case("add_bias", self=floats(1), bias=None))
    assert first.cause == second.cause == ZERO != other.cause
    script = opfuzz("repro", "--cause", "zero").stdout
    assert sorted(opfuzz.python(script).stdout.splitlines()) == sorted(
        [f"{first.id} planted::group_size: SIGFPE", f"{second.id} planted::nest: SIGSEGV"]
    )
    issue = opfuzz("repro", "--cause", "zero", "--format", "issue").stdout
    assert script in issue and "Check that the number is positive." in issue
    assert f"| {first.id} |" in issue and other.id not in issue


@pytest.mark.parametrize("source", ["x = '\\n'  # \"a\"\n", 'x = """\n"""\n', f"# {HOSTILE!r}\n"])
def test_a_reproducer_stays_text_inside_the_script(source):
    assert ast.literal_eval(_literal(source)).lstrip("\n") == source


@pytest.fixture
def many(store):
    for number in range(30):
        recorded = record(store, crash(f"at::native::k{number}", operator=f"aten::f{number % 6}"))
        store.save_cause(recorded.finding, Cause((Change("rank", ("x",), "`x` is flat"),)))


def test_a_long_list_ends_with_its_classes_of_fix(many, opfuzz):
    listed = opfuzz("list")
    assert "rank (30 buckets): Check the number of dimensions." in listed.stderr
    assert " and 2 more\n" in listed.stderr and len(listed.stdout.splitlines()) == 31
    assert "Check the" not in opfuzz("list", "--ops", "f0").stderr


def test_a_class_that_cannot_be_written_is_refused(many, opfuzz):
    assert "no open bucket" in opfuzz.error("repro", "--cause", "dtype")
    assert "stands alone" in opfuzz.error("repro", "--cause", "rank")
    assert "script or issue" in opfuzz.error("repro", "--cause", "rank", "--format", "pytest")
    assert "No script here has" in opfuzz("repro", "--cause", "rank", "--format", "issue").stdout
    assert "ID or --cause" in opfuzz("repro", status=2).stderr


@pytest.mark.needs_runtime
def test_triage_finishes_the_best_bucket_before_it_begins_another(store, catalog, job):
    queue = TriageQueue(store, catalog, pytest.fail)
    lesser = queue.record(
        found_by(job, planted_case("group_size", self=floats(3), groups=0))
    ).bucket
    write = planted_case("store", self=floats(3), target=floats(1))
    best = queue.record(found_by(job, write)).bucket
    while store.bucket(best).cause is None:
        queue.take()(job)
    assert store.bucket(best).verified and not store.bucket(lesser).minimized
