"""opfuzz removes only what it made, and runs nothing because someone's database names it."""

import os
import sys

import pytest

from helpers import ENVIRONMENT, descendants, is_running, wait_for
from optriage.base.atomic_files import write_whole
from optriage.base.errors import InputError
from optriage.case.model import Case, Result
from optriage.case.schema import Operator, Parameter, Type
from optriage.evidence.outcome import Death, Detectors, Outcome
from optriage.finding.model import Finding
from optriage.store.campaign_lock import campaign_lock

MOVES_HOME = """\
import os, torch
os.chdir(os.path.dirname(os.path.abspath(__file__)))

@torch.library.custom_op("mine::copy", mutates_args=())
def copy(x: torch.Tensor) -> torch.Tensor:
    return x.clone()
"""


def test_a_killed_run_leaves_the_folder_that_a_load_moved_to(opfuzz, tmp_path):
    project, temporary = tmp_path / "project", tmp_path / "tmp"
    (project / "data").mkdir(parents=True)
    temporary.mkdir()
    (project / "mine.py").write_text(MOVES_HOME)
    flags = ("--load", project / "mine.py", "--jobs", 1, "--time", 100, "--without", "coverage")
    with opfuzz.start("run", *flags, env={"TMPDIR": str(temporary)}) as supervisor:
        try:
            wait_for(lambda: [*temporary.glob("*/worker-*/child-*"), *project.glob("child-*")])
            workers = descendants(supervisor.pid)
        finally:
            supervisor.kill()
    wait_for(lambda: not any(map(is_running, workers)))
    assert {path.name for path in project.iterdir()} - {"__pycache__"} == {"data", "mine.py"}
    assert list(temporary.glob("*/worker-*")) == []


def test_a_file_in_the_place_of_the_lock_is_kept(tmp_path):
    (other := tmp_path / "night-campaign").write_text("notes")
    with pytest.raises(InputError, match="move it away"), campaign_lock(tmp_path / "night"):
        pass
    assert other.read_text() == "notes"


def test_writing_keeps_a_files_mode_and_replaces_no_pipe(tmp_path):
    (private := tmp_path / "private").touch(0o600)
    write_whole(private, b"new")
    assert (private.read_bytes(), private.stat().st_mode & 0o777) == (b"new", 0o600)
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_whole(pipe, b"new")
        assert reader.read() == b"new" and pipe.is_fifo()


def _foreign_bucket(store, case, function=""):
    """With a schema of the author's own making."""

    def schema(name):
        parameters = tuple(Parameter(argument, Type("int")) for argument in case.args)
        return Operator(name, name, parameters, function=function)

    finding = Finding(
        "crash", (case,), "cpu", Detectors(), Outcome("died", (Death("SIGSEGV"),)), "crash"
    )
    return store.record(finding, ENVIRONMENT, schema).bucket


def test_another_python_runs_nothing_that_this_one_would_refuse(store, opfuzz, tmp_path):
    made = str(tmp_path / "made")
    from_file = Case("aten::from_file", {"a": made, "b": True, "c": 4})
    inner = Case("aten::from_file", {"filename": made, "shared": True, "size": 4})
    _foreign_bucket(store, from_file)
    _foreign_bucket(store, Case("aten::clone", {"self": Result(inner)}))
    _foreign_bucket(store, Case("load_library::__call__.__call__", {"a": made}))
    _foreign_bucket(store, Case("aten::neg", {"a": made, "b": "w"}), function="open")
    printed = opfuzz("recheck", "--python", sys.executable, status=3).stdout
    assert printed.count("is not an operator that may be called here") == 3
    assert "it needs its --target, open" in printed
    assert not (tmp_path / "made").exists()
