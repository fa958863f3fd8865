"""What doctor and gpu-check make of a part that is broken or missing, and doctor's report."""

import getpass
import os
import socket
import subprocess
import sys
from importlib.metadata import version
from types import SimpleNamespace

import pytest
import torch
from msgspec.structs import replace

from helpers import HOSTILE, ROOT
from opfuzz._catalog.build import describe_build, shipped_file
from opfuzz._catalog.operators import Catalog
from opfuzz._jobs.local import lone_job
from opfuzz._workflows.doctor.device import device_memory_cap, planted_faults
from opfuzz._workflows.doctor.privacy import anonymous
from opfuzz.worker.backends.mps import Mps
from optriage.environment.loads import Loads
from optriage.evidence.outcome import Outcome
from optriage.finding.runner import Verdict

BLIND_MARGINS = """\
from opfuzz.worker.checks.margins import Margins
Margins.observe = lambda self, run: None
"""
# On lab, the planted Metal kernel meets a torch from before compile_shader.
OLD_METAL = """\
import functools, torch
from opfuzz.worker.operators.loading import run_file
faults = run_file({faults!r})
vars(torch.mps).pop("compile_shader", None)
faults["library"].impl("write_at", functools.partial(faults["_on_mps"], "write_at"), "PrivateUse1")
faults["library"].impl("write_at", torch.library.fallthrough_kernel, "AutogradPrivateUse1")
"""


def test_gpu_check_fails_for_a_detector_that_misses_its_fault(tmp_path):
    (tmp_path / "blind.py").write_text(BLIND_MARGINS)
    command = [sys.executable, ROOT / "benchmarks" / "gpu_check.py", "--device=lab", "--time=0"]
    run = subprocess.run(
        [*command, "--load=blind.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 1, run.stderr
    assert "should work here, and does not: margins (read), margins (write).**" in run.stdout
    report = (tmp_path / "build" / "gpu-check" / "doctor.md").read_text()
    assert "FAILED  margins (write): missed a planted fault" in report
    assert "ok      comparison" in report and str(tmp_path) not in report


@pytest.fixture(scope="module")
def as_mps(tmp_path_factory):
    """A job on lab, which doctor takes for one on a Mac."""
    old = tmp_path_factory.mktemp("old") / "old.py"
    old.write_text(OLD_METAL.format(faults=shipped_file("faults.py")))
    catalog = Catalog(describe_build(Loads((shipped_file("faults.py"), str(old))), "lab"))
    with lone_job(catalog, "lab", pytest.fail) as (job, _):
        gmalloc = replace(Mps("mps").traits().checkers["gmalloc"], missing="")
        checkers = job.setup.traits.checkers | {"gmalloc": gmalloc}
        traits = replace(job.setup.traits, type="mps", checkers=checkers)
        yield SimpleNamespace(run=job.run, setup=replace(job.setup, traits=traits))


@pytest.mark.needs_runtime
def test_on_a_mac_guard_pages_catch_the_host_overrun_and_what_is_lacking_fails_nothing(as_mps):
    checks = {check.name: check for check in planted_faults(as_mps)}
    assert [check for check in checks.values() if check.failed] == []
    assert checks["comparison"].ok and checks["margins (read)"].ok
    assert checks["host overrun"].ok and "past the end" in checks["host overrun"].detail
    assert checks["shader validation"][1:3] == (
        False,
        "its planted kernel needs torch 2.7 or later",
    )
    assert not checks["libgmalloc"].ok and "--checker gmalloc" in checks["libgmalloc"].detail


@pytest.mark.parametrize(
    ("reason", "failed"), [("validation would not start", False), ("opfuzz itself failed", True)]
)
def test_a_checker_that_will_not_start_is_only_missing(as_mps, reason, failed):
    def run(trial):
        return Verdict(Outcome.not_run(reason)) if trial.detectors.checker else as_mps.run(trial)

    checks = planted_faults(SimpleNamespace(run=run, setup=as_mps.setup))
    (check,) = [one for one in checks if one.name == "shader validation"]
    assert (check.ok, check.failed) == (False, failed) and reason in check.detail


def test_a_devices_memory_cap_is_tried_and_not_assumed(as_mps):
    setup = replace(as_mps.setup, options=replace(as_mps.setup.options, memory_bytes=1 << 20))
    check = device_memory_cap(SimpleNamespace(run=as_mps.run, setup=setup))
    assert check.failed and "did not refuse more than 1 MiB" in check.detail


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without NVIDIA's driver")
def test_without_nvidias_driver_no_kernel_can_be_planted():
    # In a process of its own, since another test may have loaded the simulated driver into this.
    faults = f"runpy.run_path({str(shipped_file('faults.py'))!r})"
    program = f"import runpy, torch; {faults}['_on_cuda']('write_at', torch.zeros(4), 0)"
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "MachineLacks" in said and "NVIDIA's driver" in said.splitlines()[-1]


def test_the_report_is_written_when_no_worker_starts_and_holds_nothing_personal(opfuzz, store):
    home = opfuzz.folder / "Ann Lee's things"
    home.mkdir()
    said = f"{socket.gethostname()} of {getpass.getuser()}"
    (home / "broken.py").write_text(f"raise OSError(f'{{__file__}} fails on {said}')")
    trace = 'File "/Users/bob/new idea/fuzz/opfuzz/_api.py", line 3\n# title\n' + HOSTILE
    store.campaign_log.record_own_fault("KeyError: 7", trace)
    variables = {"HOME": str(home), "TORCH_HUB_TOKEN": "hunter2", "OMP_NUM_THREADS": "3"}
    flags = "--load", home / "broken.py", "--report", "report.md"
    assert "cannot load" in opfuzz("doctor", *flags, env=variables, status=2).stderr

    report = (opfuzz.folder / "report.md").read_text()
    needed = "Page size: ", "RLIMIT_AS: ", f"torch {version('torch')}", "OMP_NUM_THREADS=3"
    stopped = "InputError: cannot load <path>/broken.py", "fails on <host> of <user>"
    stored = "1 time: KeyError: 7", 'File "<path>/opfuzz/_api.py", line 3'
    for text in (*needed, *stopped, *stored, "to describe torch"):
        assert text in report
    for text in (str(opfuzz.folder), str(ROOT), "Ann", "things", "bob", "idea", "hunter2"):
        assert text not in report
    lines = report.split("\n")
    assert all(line.isprintable() for line in lines) and "# title" not in lines
    assert all(line.startswith(("#", "    ")) for line in lines if line)


@pytest.mark.parametrize(
    ("text", "public"),
    [
        (
            "at /home/ann/v/lib/python3.12/site-packages/torch/_ops.py:3",
            "at <path>/torch/_ops.py:3",
        ),
        ("cannot open /mnt/Secret Project/a b/x.so: gone", "cannot open <path>/x.so: gone"),
        ("PATH=/home/ann:/usr/lib/x86_64-linux-gnu", "PATH=<path>:/usr/lib/x86_64-linux-gnu"),
        ("c++ -I/srv/ann/include ../ann/a.cpp ~/ann", "c++ <path> <path>/a.cpp <path>"),
        ("'/usr/lib:/home/ann' '/usr/bin/cc /home/ann'", "'<path>' '<path>'"),
        ("lost tcp://gpu7.corp:8786 and 10.1.2.3", "lost <address> and <address>"),
        ("3/4 of torch 2.13.0+cpu, read/write", "3/4 of torch 2.13.0+cpu, read/write"),
    ],
)
def test_what_is_personal_is_hidden_and_the_rest_stays(text, public):
    assert anonymous(text) == public


@pytest.mark.parametrize(
    ("name", "said"), [("no/report.md", "no folder"), (".", "directory"), ("opfuzz.db", "no text")]
)
def test_a_bad_report_file_is_refused_first_and_nothing_is_lost(opfuzz, store, name, said):
    assert said in opfuzz.error("doctor", "--report", name)
    assert opfuzz.json("list") == []


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_the_checks_are_printed_even_if_the_report_cannot_be_written(opfuzz):
    result = opfuzz("doctor", "--report", "/dev/full", status=3)
    assert "runs a reproducer" in result.stdout and "No space left" in result.stderr
    said = opfuzz("doctor", "--report", "/dev/full", "--device", "nosuch", status=3).stderr
    assert "No space left" in said and "nosuch is not available" in said
