"""Signals, lost workers, and operators that misbehave."""

import os
import shutil
import signal
import sqlite3
import subprocess
from pathlib import Path

import pytest

from helpers import wait_for
from optriage._errors import InputError
from optriage._store.reader import Reader


def children(pid):
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        found += map(int, listing.read_text().split())
    return found


def descendants(pid):
    return [p for child in children(pid) for p in (child, *descendants(child))]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def stats(opfuzz):
    try:
        with Reader.open(opfuzz.folder / "opfuzz.db") as store:
            return store.stats()
    except (InputError, sqlite3.Error):
        return None


@pytest.fixture
def running(opfuzz, planted):
    """A long campaign that has found its bug and saved some progress."""
    scratch = opfuzz.folder / "tmp"
    scratch.mkdir()
    arguments = ("run", "--load", planted, "--ops", "group_size", "--time", "5m", "--jobs", 2)
    process = opfuzz.start(*arguments, env={"TMPDIR": str(scratch)})
    try:
        wait_for(lambda: (now := stats(opfuzz)) and now.calls and now.buckets)
        yield process
    finally:
        process.kill()
        process.communicate()


@pytest.mark.parametrize(
    "number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.slow)]
)
def test_an_interrupt_ends_cleanly_with_everything_saved(opfuzz, running, number):
    workers = descendants(running.pid)
    running.send_signal(number)
    log = running.communicate(timeout=30)[1]
    saved = stats(opfuzz)
    assert running.returncode == 0 and "Traceback" not in log
    assert f"Interrupted, with everything saved: {saved.calls:,} calls" in log
    assert saved.campaigns[0]["ending"] == "interrupted" and saved.corpus and not saved.own_faults
    wait_for(lambda: not any(map(is_running, workers)), 10)
    assert list((opfuzz.folder / "tmp").iterdir()) == []


def fuzzing_parents(pid):
    return [
        p for p in children(pid) if b"opfuzz.worker\0" in Path(f"/proc/{p}/cmdline").read_bytes()
    ]


def test_workers_are_capped_in_a_scratch_folder_and_die_with_the_supervisor(opfuzz, running):
    worker = fuzzing_parents(running.pid)[0]
    limits = {line[:25].strip(): line[25:].split()[0] for line in open(f"/proc/{worker}/limits")}  # noqa: SIM115
    assert limits["Max core file size"] == "0" and limits["Max address space"] != "unlimited"
    assert list((opfuzz.folder / "tmp").glob("opfuzz-*/worker-*/child-*.out"))
    workers = descendants(running.pid)
    assert len(workers) >= 2
    running.kill()
    wait_for(lambda: not any(map(is_running, workers)), 10)
    assert opfuzz.bucket_of("group_size")["kind"] == "crash"


def test_a_killed_worker_is_replaced_and_no_case_is_blamed(opfuzz, running):
    for worker in fuzzing_parents(running.pid):
        os.kill(worker, signal.SIGKILL)
    wait_for(lambda: sum(fault.hits for fault in stats(opfuzz).own_faults) == 2)
    calls = stats(opfuzz).calls
    wait_for(lambda: stats(opfuzz).calls > calls + 2000)
    assert len(opfuzz.json("list", "--all")) == 1


LIBRARY = """
import os, sys, torch
library = torch.library.Library("mine", "DEF")
library.define("f(Tensor x, int n) -> Tensor")
def f(x, n):
    if n == 3:
        {action}
    return x
library.impl("f", f, "CompositeExplicitAutograd")
{extra}
"""


def run_on(opfuzz, action="pass", extra="", status=0):
    (opfuzz.folder / "mine.py").write_text(LIBRARY.format(action=action, extra=extra))
    return opfuzz("run", "--load", "mine", "--calls", 1500, "--jobs", 1, "--seed", 1, status=status)


@pytest.mark.slow
def test_output_of_an_operator_stays_text(opfuzz):
    run_on(opfuzz, r"os.write(2, b'\x1b[2Jboom\xff'); os._exit(7)")
    (bucket,) = opfuzz.json("list")
    assert bucket["title"] == "exit in mine::f" and bucket["verified"]
    assert "\x1b" not in opfuzz("show", bucket["id"]).stdout


@pytest.mark.parametrize(
    ("sabotage", "summary"),
    [
        ("lambda *a: os.abort()", "a worker died while building arguments (SIGABRT)"),
        ("lambda *a: 1 / 0", "ZeroDivisionError: division by zero"),
    ],
)
def test_a_fault_in_our_own_code_is_reported_as_ours(opfuzz, sabotage, summary):
    extra = f"import opfuzz.worker._builder as ours; ours._view = {sabotage}\n"
    extra += "library.define('g(Tensor a, Tensor b) -> Tensor')\n"
    extra += "library.impl('g', lambda a, b: a.clone(), 'CPU')"
    assert "opfuzz itself failed" in run_on(opfuzz, extra=extra).stderr
    assert [f["summary"] for f in opfuzz.json("stats")["own_faults"]] == [summary]
    assert [b for b in opfuzz.json("list", "--all") if b["kind"] == "crash"] == []


@pytest.mark.slow
def test_a_stripped_library_is_fuzzed_without_coverage(opfuzz, planted):
    stripped = shutil.copy(planted, opfuzz.folder / "libstripped.so")
    subprocess.run(["strip", stripped], check=True)
    log = opfuzz("run", "--load", stripped, "--ops", "store", "--calls", 1000, "--jobs", 1).stderr
    assert "libstripped.so: it is stripped" in log
    assert opfuzz.bucket_of("store")["verified"]
