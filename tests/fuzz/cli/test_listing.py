import csv
import io
import os
import pty
import subprocess
import sys

import pytest
from msgspec.structs import replace

from helpers import crash, record
from optriage.finding.cause import Cause, Change


@pytest.fixture
def ids(store):
    """By the name of the function at fault."""
    findings = {
        "pad": crash("at::native::pad", operator="aten::constant_pad_nd", kind="memory"),
        "var": replace(crash("at::native::var", operator="aten::var.correction"), device="cuda:1"),
        "cat": crash("at::native::cat", operator="aten::cat", signal="SIGFPE"),
    }
    recorded = {name: record(store, finding) for name, finding in findings.items()}
    for name in ("pad", "cat"):
        store.save_cause(
            recorded[name].finding, Cause((Change("empty tensor", ("x",), "`x` is full"),))
        )
    store.bucketing.mark(recorded["cat"].bucket, "reported")
    return {name: entry.bucket for name, entry in recorded.items()}


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ("--kind memory", "pad"),
        ("--kind memory --kind crash --device cpu", "pad cat"),
        ("--device cuda", "var"),
        ("--status reported", "cat"),
        ("--ops torch.var --operator *pad*", "pad var"),
        ("--cause empty-tensor", "pad cat"),
        ("--since 1h --text DIVIDES", "cat"),
        ("--since 2999-01-01", ""),
        ("--public", ""),
    ],
)
def test_filters(opfuzz, ids, flags, names):
    listed = {bucket["id"] for bucket in opfuzz.json("list", *flags.split())}
    assert listed == {ids[name] for name in names.split()}


@pytest.mark.parametrize("flags", ["--since soon", "--cause d", "--kind bad", "--json --csv"])
def test_a_bad_filter_is_named(opfuzz, ids, flags):
    assert flags.split()[0] in opfuzz.error("list", *flags.split())


def test_by_cause_puts_the_largest_class_first(opfuzz, ids):
    lines = opfuzz("list", "--by", "cause").stdout.splitlines()
    assert lines[0] == "empty tensor: 2 buckets, 0 public"
    assert [line.split()[0] for line in lines[1:3]] == [ids["pad"], ids["cat"]]


def on_a_terminal(opfuzz, columns, *arguments):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as filter, open(theirs, "wb") as terminal:
        command = [sys.executable, "-m", "opfuzz", *arguments]
        environment = os.environ | {"COLUMNS": str(columns)}
        subprocess.run(command, cwd=opfuzz.folder, env=environment, stdout=terminal, check=True)
        terminal.write(b"end")
        terminal.flush()
        shown = b""
        while not shown.endswith(b"end"):
            shown += filter.read(4096)
    return shown.decode().splitlines()[:-1]


@pytest.mark.parametrize(("columns", "has_cause"), [(80, False), (160, True)])
def test_a_list_fits_the_terminal_and_a_pipe_gets_it_whole(opfuzz, store, ids, columns, has_cause):
    function = "very_" * 24 + "long"
    long = record(store, crash(f"at::native::{function}", operator="aten::" + "a" * 40)).bucket
    header, *lines = on_a_terminal(opfuzz, columns, "list")
    assert max(map(len, lines)) == columns and ("CAUSE" in header) is has_cause
    assert {line.split()[0] for line in lines} == {long, *ids.values()}
    assert max(map(len, on_a_terminal(opfuzz, columns, "list", "--by", "cause"))) == columns
    assert "very_" * 15 in opfuzz("list").stdout


def test_csv_has_the_fields_and_order_of_json(opfuzz, ids):
    rows, entries = (
        list(csv.DictReader(io.StringIO(opfuzz("list", "--csv").stdout))),
        opfuzz.json("list"),
    )
    assert [(row["id"], list(row)) for row in rows] == [(e["id"], list(e)) for e in entries]


def test_bash_completes_commands_and_ids(opfuzz, ids):
    script = f"""
        compopt() {{ :; }}
        {opfuzz("completion", "bash").stdout}
        COMP_WORDS=(opfuzz rech); COMP_CWORD=1; _opfuzz_completion "$0"
        COMP_WORDS=(opfuzz show {ids["var"][:5]}); COMP_CWORD=2; _opfuzz_completion "$0"
        echo "${{COMPREPLY[@]}}"
    """
    command = ["bash", "-c", script, f"{sys.prefix}/bin/opfuzz"]
    run = subprocess.run(command, cwd=opfuzz.folder, capture_output=True, text=True)
    assert run.stdout.split() == ["recheck", ids["var"]]
