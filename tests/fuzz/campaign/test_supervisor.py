"""Signals, lost workers, and operators that misbehave."""

import contextlib
import os
import re
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import children, descendants, is_running, read_until, saved_stats, wait_for
from optriage.store.reader import Reader


@pytest.fixture
def running(opfuzz, planted):
    """A long campaign that has found its bug and saved some progress."""
    scratch = opfuzz.folder / "tmp"
    scratch.mkdir()
    arguments = ("run", "--load", planted, "--ops", "group_size", "--time", "5m", "--jobs", 2)
    process = opfuzz.start(*arguments, env={"TMPDIR": str(scratch)})
    try:
        wait_for(lambda: (now := saved_stats(opfuzz)) and now.calls and now.buckets)
        yield process
    finally:
        process.kill()
        process.communicate()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_an_interrupt_ends_cleanly_with_everything_saved(opfuzz, running, number):
    workers = descendants(running.pid)
    running.send_signal(number)
    log = running.communicate(timeout=30)[1]
    saved = saved_stats(opfuzz)
    assert running.returncode == 0 and "Traceback" not in log
    assert f"Interrupted, with everything saved: {saved.calls:,} calls" in log
    assert saved.campaigns[0]["ending"] == "interrupted" and saved.corpus and not saved.own_faults
    wait_for(lambda: not any(map(is_running, workers)), 10)
    assert list((opfuzz.folder / "tmp").iterdir()) == []


def fuzzing_parents(pid):
    return [
        p for p in children(pid) if b"opfuzz.worker\0" in Path(f"/proc/{p}/cmdline").read_bytes()
    ]


def test_workers_are_capped_and_even_stopped_ones_die_with_the_supervisor(opfuzz, running):
    worker, scratch = fuzzing_parents(running.pid)[0], opfuzz.folder / "tmp"
    limits = {line[:25].strip(): line[25:].split()[0] for line in open(f"/proc/{worker}/limits")}  # noqa: SIM115
    assert limits["Max core file size"] == "0" and limits["Max address space"] != "unlimited"
    assert list(scratch.glob("opfuzz-*/worker-*/child-*.out"))
    running.send_signal(signal.SIGSTOP)  # or it would wake the worker
    workers = descendants(running.pid)
    assert len(workers) >= 2
    os.kill(worker, signal.SIGSTOP)
    running.kill()
    wait_for(lambda: not any(map(is_running, workers)), 10)
    assert opfuzz.bucket_of("group_size")["kind"] == "crash"
    assert list(scratch.iterdir())
    tidying = "from opfuzz._files.scratch import scratch_folder\nwith scratch_folder(): pass"
    subprocess.run([sys.executable, "-c", tidying], env=os.environ | {"TMPDIR": str(scratch)})
    assert list(scratch.iterdir()) == []


def goes_on(opfuzz):
    calls = saved_stats(opfuzz).calls
    return wait_for(lambda: saved_stats(opfuzz).calls > calls + 2000, 25)


def test_a_campaign_outlasts_stopped_and_killed_workers_and_shares_its_database(opfuzz, running):
    for process in descendants(running.pid):
        with contextlib.suppress(ProcessLookupError):
            os.kill(process, signal.SIGSTOP)
    refusal = opfuzz.error("run", "--ops", "add", "--calls", 1)
    assert f"another campaign (process {running.pid} " in refusal and "opfuzz merge" in refusal
    (bucket,) = opfuzz.json("list", "--all")
    opfuzz("mark", bucket["id"], "reported")
    opfuzz("merge", "opfuzz.db", "--db", "snapshot.db")
    assert goes_on(opfuzz) and not saved_stats(opfuzz).own_faults
    for worker in fuzzing_parents(running.pid):
        os.kill(worker, signal.SIGKILL)
    wait_for(lambda: sum(fault.hits for fault in saved_stats(opfuzz).own_faults) == 2)
    assert goes_on(opfuzz)
    for db in ("opfuzz.db", "snapshot.db"):
        assert [b["status"] for b in opfuzz.json("list", "--all", "--db", db)] == ["reported"]


def is_intact(opfuzz):
    with contextlib.closing(sqlite3.connect(opfuzz.folder / "opfuzz.db")) as connection:
        return connection.execute("pragma integrity_check").fetchall() == [("ok",)]


def test_a_locked_database_is_waited_for_and_a_full_one_ends_the_campaign(opfuzz, running):
    with contextlib.closing(sqlite3.connect(opfuzz.folder / "opfuzz.db", timeout=30)) as other:
        other.execute("begin immediate")
        assert read_until(running, "Waiting: another program has locked")
        assert len(opfuzz.json("list")) == 1
    assert goes_on(opfuzz)
    workers = descendants(running.pid)
    resource.prlimit(running.pid, resource.RLIMIT_FSIZE, (1, 1))
    assert "It keeps every bucket" in read_until(running, "Error: cannot write to")
    assert running.wait(30) == 3 and not any(map(is_running, workers))
    assert is_intact(opfuzz) and len(opfuzz.json("list", "--all")) == 1


def test_an_interrupt_gets_through_while_the_database_is_locked(opfuzz, running):
    with contextlib.closing(sqlite3.connect(opfuzz.folder / "opfuzz.db", timeout=30)) as other:
        other.execute("begin immediate")
        read_until(running, "Waiting")
        running.terminate()
        assert read_until(running, "another program keeps it locked") and running.wait(30) == 3
    assert is_intact(opfuzz)


FILLS_ITS_DISK = """
mount -t tmpfs -o size=64m none small
TMPDIR=$PWD/$1 "$2" -m opfuzz run --load "$3" --ops store --time 5m --jobs 1 --db "$4" &
until "$2" -m opfuzz list --db "$4" 2> /dev/null | grep -q confirmed; do sleep 0.2; done
cat /dev/zero > small/filling 2> /dev/null
wait $!; echo "status $?"
rm small/filling; "$2" -m opfuzz list --all --db "$4"
"""


@pytest.mark.parametrize(("scratch", "db"), [("small", "opfuzz.db"), (".", "small/opfuzz.db")])
@pytest.mark.needs_runtime
def test_a_full_disk_ends_a_campaign_with_a_clear_message(opfuzz, planted, scratch, db):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs a mount namespace")
    (opfuzz.folder / "small").mkdir()
    command = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        FILLS_ITS_DISK,
        "sh",
        scratch,
        sys.executable,
        planted,
        db,
    ]
    run = subprocess.run(command, cwd=opfuzz.folder, capture_output=True, text=True, timeout=120)
    status, _, *buckets = run.stdout.splitlines()
    assert status == "status 3" and len(buckets) == 1 and "Traceback" not in run.stderr
    assert re.search("Error: .*(MiB left|disk is full)", run.stderr)


LIBRARY = """
import os, sys, torch
library = torch.library.Library("mine", "DEF")
library.define("f(Tensor x, int n) -> Tensor")
def f(x, n):
    if n == 3:
        {action}
    return x.clone()
library.impl("f", f, "CompositeExplicitAutograd")
{extra}
"""


def run_on(opfuzz, action="pass", extra="", status=0):
    (opfuzz.folder / "mine.py").write_text(LIBRARY.format(action=action, extra=extra))
    return opfuzz("run", "--load", "mine", "--calls", 1500, "--jobs", 1, "--seed", 1, status=status)


def test_output_of_an_operator_stays_text(opfuzz):
    run_on(opfuzz, r"os.write(2, b'\x1b[2Jboom\xff'); os._exit(7)")
    (bucket,) = opfuzz.json("list")
    assert bucket["title"] == "exit in mine::f" and bucket["verified"]
    assert "\x1b" not in opfuzz("show", bucket["id"]).stdout


THROWING = """
import ctypes, opfuzz
from opfuzz.strategies import Call
def f(n):
    if n % 4 == 3:
        ctypes.PyDLL("libstdc++.so.6")._ZSt19__throw_logic_errorPKc(b"boom" + b"\\nmore" * 1000)
harness = opfuzz.Harness(seeds=[Call(f, 0)])
"""


@pytest.mark.needs_runtime
@pytest.mark.parametrize("without", ["parking", "atheris"])
def test_an_uncaught_exception_aborts_with_its_text_under_either_engine(opfuzz, without):
    (opfuzz.folder / "mine.py").write_text(THROWING)
    opfuzz("run", "mine.py", "--calls", 300, "--jobs", 1, "--seed", 1, "--without", without)
    (bucket,) = opfuzz.json("list")
    assert bucket["verified"] and "\nAborts: boom\n" in opfuzz("show", bucket["id"]).stdout


@pytest.mark.parametrize(
    ("sabotage", "summary"),
    [
        ("lambda *a: os.abort()", "a worker died while building arguments (SIGABRT)"),
        ("lambda *a: 1 / 0", "ZeroDivisionError: division by zero"),
    ],
)
def test_a_fault_in_our_own_code_is_reported_as_ours(opfuzz, sabotage, summary):
    extra = f"import opfuzz.worker.call.arguments as ours; ours._view = {sabotage}\n"
    extra += "library.define('g(Tensor a, Tensor b) -> Tensor')\n"
    extra += "library.impl('g', lambda a, b: a.clone(), 'CPU')"
    assert "opfuzz itself failed" in run_on(opfuzz, extra=extra).stderr
    assert [f["summary"] for f in opfuzz.json("stats")["own_faults"]] == [summary]
    assert [b for b in opfuzz.json("list", "--all") if b["kind"] == "crash"] == []


@pytest.mark.needs_runtime
def test_a_stripped_library_is_fuzzed_without_coverage(opfuzz, planted):
    stripped = shutil.copy(planted, opfuzz.folder / "libstripped.so")
    subprocess.run(["strip", stripped], check=True)
    log = opfuzz("run", "--load", stripped, "--ops", "store", "--calls", 1000, "--jobs", 1).stderr
    assert "libstripped.so: it is stripped" in log
    assert opfuzz.bucket_of("store")["verified"]


CHATTER = """
import threading
def chatter():
    while True:
        os.write(2, bytes(1 << 16))
threading.Thread(target=chatter, daemon=True).start()
"""


def test_endless_output_fills_no_disk_and_is_no_bug(opfuzz):
    library = LIBRARY.format(action="os.write(1, bytes(8 << 20))", extra=CHATTER)
    (opfuzz.folder / "mine.py").write_text(library)
    arguments = ("run", "--load", "mine", "--time", 6, "--jobs", 1)
    process, largest = opfuzz.start(*arguments, env={"TMPDIR": str(opfuzz.folder)}), 0
    wait_for(lambda: (now := saved_stats(opfuzz)) and now.calls)
    while process.poll() is None:
        with contextlib.suppress(OSError):
            files = [*opfuzz.folder.glob("opfuzz-*/worker-*/*")]
            largest = max([largest, *(file.stat().st_size for file in files)])
    assert process.returncode == 0 and 0 < largest <= 64 << 20, process.communicate()[1]
    assert opfuzz.json("list", "--all") == [] and saved_stats(opfuzz).accepted


STOPS_ANSWERING = """
import os, time, torch
working = torch.lab.synchronize
def synchronize(device=None):
    while os.path.exists({flag!r}):
        time.sleep(0.01)
    working()
torch.lab.synchronize = synchronize
"""


def test_a_device_that_stops_answering_gets_no_case_blamed(opfuzz):
    flag = opfuzz.folder / "silent"
    (opfuzz.folder / "outage.py").write_text(STOPS_ANSWERING.format(flag=str(flag)))
    arguments = ("run", "--device", "lab", "--load", "outage.py", "--ops", "dot", "--time", "5m")
    process = opfuzz.start(*arguments, "--jobs", 1, env={"OPFUZZ_LAB_DEFECTS": ""})
    try:
        wait_for(lambda: (now := saved_stats(opfuzz)) and now.calls)
        flag.touch()
        (fault,) = wait_for(lambda: saved_stats(opfuzz).own_faults)
        assert "lab stopped answering" in fault.summary
        flag.unlink()
        assert goes_on(opfuzz)
        flag.touch()
        assert "lab stopped answering" in read_until(process, "Error: ")
        assert process.wait(30) == 3
    finally:
        process.kill()
    with Reader.open(opfuzz.folder / "opfuzz.db") as store:
        assert store.suspects() == [] and not any(b.kind == "hang" for b in store.buckets())


@pytest.mark.needs_runtime
def test_a_closed_log_ends_no_campaign_and_a_rebuilt_library_does(opfuzz, planted):
    library = shutil.copy(planted, opfuzz.folder)
    process = opfuzz.start("run", "--load", library, "--ops", "store", "--time", "5m", "--jobs", 1)
    try:
        read_until(process, "Fuzzing")
        process.stderr.close()
        wait_for(lambda: (now := saved_stats(opfuzz)) and now.buckets)
        assert goes_on(opfuzz)
        os.utime(library)
        assert process.wait(30) and saved_stats(opfuzz).campaigns[0]["ending"] == "failed"
    finally:
        process.kill()
