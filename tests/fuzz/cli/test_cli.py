import re
import sqlite3

import pytest

from helpers import ROOT
from opfuzz._cli import cli
from opfuzz._cli.options import Duration
from optriage.store.writer import Writer


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (("--ops", "softmx"), 2, "did you mean aten::softmax"),
        (("--time", "soon"), 2, "'soon' is not a duration"),
        (("--time", "-5"), 2, "is not a duration"),
        (("--time", "0"), 2, "is not a duration"),
        (("--jobs", "0"), 2, "--jobs"),
        (("--device", "c p u"), 2, "is not a device"),
        (("--device", "mps"), 3, "device mps is not available"),
        (("--load", "missing.so"), 2, "cannot load missing.so: no such file"),
        (("--load", "no_such_module"), 2, "No module named 'no_such_module'"),
        (("--load", "json"), 2, "registered no operator"),
        (("no_harness.py",), 2, "no harness at no_harness.py"),
        (("--db", "nowhere/x.db"), 2, "there is no folder"),
    ],
)
def test_a_bad_run_gets_one_line_and_makes_no_database(opfuzz, arguments, status, said):
    assert said in opfuzz.error("run", *arguments, status=status)
    assert list(opfuzz.folder.iterdir()) == []


def test_a_file_that_is_no_library_is_refused(opfuzz):
    (opfuzz.folder / "text.so").write_text("not a library")
    assert "cannot load" in opfuzz.error("run", "--load", "text.so")


def foreign(path):
    with sqlite3.connect(path) as connection:
        connection.execute("create table buckets (id)")
    connection.close()


def newer(path):
    with Writer.open(path, create=True):
        pass
    connection = sqlite3.connect(path)
    connection.execute("pragma user_version = 99")
    connection.close()


@pytest.mark.parametrize("command", [("run",), ("list",), ("stats",), ("minimize", "a"), ("ops",)])
@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda path: path.write_text("my thesis"), "not an opfuzz database"),
        (foreign, "not an opfuzz database"),
        (newer, "from a newer opfuzz"),
    ],
)
def test_a_file_that_is_not_ours_stays_untouched(opfuzz, command, make, said):
    path = opfuzz.folder / "x.db"
    make(path)
    before = path.read_bytes()
    assert said in opfuzz.error(*command, "--db", "x.db")
    assert path.read_bytes() == before and list(opfuzz.folder.iterdir()) == [path]


def test_a_missing_database_is_named_and_not_made(opfuzz):
    assert "no database at opfuzz.db" in opfuzz.error("list")
    assert "other.db" in opfuzz("list", status=2, env={"OPFUZZ_DB": "other.db"}).stderr
    assert list(opfuzz.folder.iterdir()) == []


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("90s", 90), ("10m", 600), ("8h", 28800), ("1h30m", 5400)]
)
def test_durations(text, seconds):
    assert Duration().convert(text, None, None) == seconds


def test_ops_lists_what_is_never_called_with_the_reason(opfuzz):
    assert (
        "aten::from_file  # never called: reads or writes files"
        in opfuzz("ops", "--excluded").stdout
    )


@pytest.mark.needs_runtime
def test_doctor_finds_every_part_working(opfuzz):
    checks = opfuzz.json("doctor")["checks"]
    assert {"worker", "coverage", "guard pages", "backend"} <= {check["name"] for check in checks}
    assert [check for check in checks if not check["ok"]] == []


@pytest.mark.parametrize("name", cli.list_commands(None))
def test_every_command_and_option_is_documented(name):
    command, manual = cli.get_command(None, name), (ROOT / "docs" / "commands.md").read_text()
    assert f"Example: opfuzz {name}" in command.help
    assert re.search(rf"^## .*`{name}`", manual, re.MULTILINE)
    flags = [flag for parameter in command.params for flag in parameter.opts if flag[0] == "-"]
    assert [flag for flag in flags if f"`{flag}" not in manual] == []
