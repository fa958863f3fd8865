"""Breaks what each part of the runtime needs, and sees that only that part is given up."""

import sys

import pytest
from toolchains import build

from opfuzz._native import runtime, self_test

pytestmark = pytest.mark.needs_runtime
KILLED = "its self-test ended with SIGKILL"


@pytest.fixture
def break_system(monkeypatch):
    if sys.platform != "linux":
        pytest.skip("needs LD_PRELOAD")

    def break_system(what):
        library = build(None, "broken.c", "broken.so", "-shared", "-ldl")
        monkeypatch.setenv("LD_PRELOAD", str(library))
        monkeypatch.setenv("BROKEN", what)

    return break_system


def test_every_part_works_here():
    assert self_test.broken_parts() == {}


@pytest.mark.parametrize(
    ("what", "part", "reason"),
    [
        ("loading", runtime.RUNTIME, KILLED),
        ("reserving", runtime.GUARDS, KILLED),
        ("signed code", runtime.COVERAGE, KILLED),
        ("limits", runtime.MEMORY_CAP, "this system does not enforce one"),
    ],
)
def test_a_broken_part_is_found(break_system, what, part, reason):
    break_system(what)
    assert self_test.broken_parts.__wrapped__() == {part: reason}


def test_what_kills_on_purpose_is_off_without_crash_reports(break_system):
    break_system("signal stacks")
    broken = self_test.broken_parts.__wrapped__()
    assert broken.keys() == {runtime.CRASH_REPORTS, runtime.GUARDS, runtime.MEMORY_CAP}


@pytest.mark.parametrize(
    ("what", "notes"),
    [
        ("loading", ["the native runtime (guard pages, coverage, frames): its self-test"]),
        (
            "reserving, signal stacks, signed code, limits",
            ["guard pages: its self", "crash reports (", "coverage: its self", "the memory cap: "],
        ),
    ],
)
def test_a_run_goes_on_without_it_and_says_so(opfuzz, break_system, what, notes):
    break_system(what)
    log = opfuzz("run", "--ops", "aten::neg", "--calls", 300, "--jobs", 1).stderr
    assert [note for note in notes if f"Running without {note}" not in " ".join(log.split())] == []
    assert opfuzz.json("stats")["calls"] >= 300
