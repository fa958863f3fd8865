"""A program that nvcc has built runs on the stand-in as it is."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from opfuzz._native import cudasim
from optriage.environment.devices import profile_of

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


@pytest.fixture(scope="module")
def program(gpu, tmp_path_factory):
    built = tmp_path_factory.mktemp("nvcc") / "program"
    source = Path(__file__).with_name("program.cu")
    # pip's nvcc has no shared runtime to link with, and the stand-in has all that is called.
    flags = ["-cudart=none", cudasim.library_path()]
    subprocess.run(["nvcc", *flags, source, "-o", built], check=True)
    return built


@pytest.mark.parametrize(
    ("count", "threads", "printed", "reported"),
    [
        (40, 64, "80 cudaSuccess cudaSuccess", ""),
        (41, 64, "-1 cudaErrorIllegalAddress cudaErrorIllegalAddress", "thread (40,0,0)"),
        (0, 64, "-1 cudaErrorAssert cudaErrorAssert", "Assertion `count > 0` failed"),
        (40, 0, "0 cudaSuccess cudaErrorInvalid", "refused a launch"),
    ],
)
def test_errors_show_where_a_gpu_shows_them(program, count, threads, printed, reported):
    command = [program, str(count), str(threads)]
    environment = cudasim.preloading(os.environ, profile_of("cudasim"))
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.stdout.startswith(printed)
    assert reported in run.stderr and bool(reported) == bool(run.stderr)
