"""Closed pipes, full disks, damaged caches and odd input end in a true status and one line."""

import json
import os
import resource
import subprocess
import sys
from importlib.metadata import requires

import pytest

from helpers import crash, floats, planted_case, record
from opfuzz._files.cache import cached
from opfuzz._workflows.ingest.cases import cases_in
from optriage.base.errors import InputError
from optriage.case.codec import to_json

CASE = planted_case("group_size", self=floats(1), groups=0)
SORTED = json.dumps(json.loads(to_json(CASE)), indent=2, sort_keys=True)


def status_of(opfuzz, *arguments, **options):
    command = [sys.executable, "-m", "opfuzz", *map(str, arguments)]
    run = subprocess.run(command, cwd=opfuzz.folder, stderr=subprocess.PIPE, text=True, **options)
    return run.returncode, run.stderr


def test_a_closed_output_changes_no_status(store, opfuzz, planted):
    record(store, crash())
    reader, writer = os.pipe()
    os.close(reader)
    assert status_of(opfuzz, "list", "--json", stdout=writer) == (0, "")
    assert status_of(opfuzz, "list", "--json", preexec_fn=lambda: os.close(1)) == (0, "")
    smoke = "smoke", "--load", planted, "--calls", 500, "--ops"
    assert status_of(opfuzz, *smoke, "remember", stdout=writer)[0] == 0
    assert status_of(opfuzz, *smoke, "group_size", stdout=writer)[0] == 1
    os.close(writer)


def test_a_full_disk_is_exit_3_and_spoils_nothing(store, opfuzz):
    record(store, crash())

    def leave_no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    no_bytecode = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}  # Python would save it cut short
    status, said = status_of(opfuzz, "report", preexec_fn=leave_no_room, env=no_bytecode)
    assert (status, said.count("\n")) == (3, 1), said
    opfuzz("report")
    if os.path.exists("/dev/full"):
        with open("/dev/full", "w") as full:
            status, said = status_of(opfuzz, "list", "--json", stdout=full)
        assert (status, said) == (3, "Error: standard output: No space left on device\n")


@pytest.mark.parametrize("damage", [lambda d: b"", lambda d: d[:-3], lambda d: bytes(len(d))])
def test_a_damaged_cache_file_is_made_again(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("OPFUZZ_CACHE", str(tmp_path))
    assert cached("table", lambda: b"0123456789") == cached("table", pytest.fail)
    (file,) = tmp_path.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert cached("table", lambda: b"again") == b"again" == cached("table", pytest.fail)


def test_deep_toml_and_a_narrow_encoding(store, opfuzz):
    bucket = record(store, crash()).bucket
    store.bucketing.mark(bucket, "note", "\u65e5\u672c")
    assert "\\u65e5" in opfuzz("show", bucket, env={"PYTHONIOENCODING": "latin-1"}).stdout
    (opfuzz.folder / "deep.toml").write_text(f"db = {'[' * 5000}{']' * 5000}")
    said = opfuzz("list", status=2, env={"OPFUZZ_SETTINGS": "deep.toml"}).stderr
    assert said == "Error: cannot read settings from deep.toml: it is nested too deeply\n"


@pytest.mark.parametrize(
    "text",
    [SORTED, f"It fails:\n```json\n{SORTED}\n```\nWhy?", f"# from CI\n{SORTED}", to_json(CASE)],
)
def test_a_case_is_found_however_it_is_wrapped(text):
    assert cases_in(text, anywhere=False) == [CASE]


def test_a_case_that_is_cut_or_one_of_too_many_is_refused():
    with pytest.raises(InputError, match="not a case"):
        cases_in(SORTED[:-3], anywhere=False)
    with pytest.raises(InputError, match="over 100 cases"):
        cases_in(f"{to_json(CASE)}\n" * 101, anywhere=False)


def test_a_case_that_cannot_be_built_gets_one_line(opfuzz, planted):
    huge = planted_case("group_size", self=floats(2**40, 2**40), groups=1)
    (opfuzz.folder / "huge.json").write_text(to_json(huge))
    assert "cannot be built" in opfuzz.error("ingest", "huge.json", "--load", planted)


def test_unusable_seeds_are_counted_with_their_reasons(opfuzz):
    folder = opfuzz.folder / "seeds"
    folder.mkdir()
    good = SORTED.replace("planted::group_size", "aten::chunk").replace("groups", "chunks")
    (folder / "good.json").write_text(good)
    (folder / "misnamed.json").write_text(good.replace("self", "input"))
    (folder / "package.json").write_text("{}")
    said = opfuzz("run", "--ops", "chunk", "--seeds", "seeds", "--calls", 1, "--jobs", 1).stderr
    assert "1 of 2 seeds cannot be used: aten::chunk has no parameter `input`" in said
    assert "package.json:1: not a case" in said


def test_the_log_shows_workers_triage_and_our_own_tracebacks(opfuzz, planted):
    flags = "--load", planted, "--ops", "group_size", "--calls", 500, "--jobs", 1, "--seed", 1
    said = opfuzz("run", *flags, "--verbose", "--log", "run.log").stderr
    logged = (opfuzz.folder / "run.log").read_text()
    for words in ("Started worker-", "Fuzzed planted::group_size", "SIGFPE", "Minimizing bucket"):
        assert words in said and words in logged
    assert "no text file" in opfuzz.error("list", "--log", "opfuzz.db")
    (opfuzz.folder / "bad.py").write_text("def helper():\n    1 / 0\nhelper()")
    assert ", in helper" in opfuzz("--verbose", "run", "--load", "bad.py", status=2).stderr


def test_a_fault_of_ours_is_one_line_and_never_exit_1(store, opfuzz):
    bucket = record(store, crash()).bucket
    store.rows("delete from schemas")
    assert "opfuzz itself failed" in opfuzz.error("show", bucket, status=3)
    assert "Traceback" in opfuzz("show", bucket, "--verbose", status=3).stderr


def test_a_plain_install_brings_hypothesis():
    assert any(r.startswith("hypothesis") and "extra" not in r for r in requires("opfuzz"))
