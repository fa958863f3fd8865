"""That a try with an old Python says so, and leaves nothing behind to spoil the next."""

import shutil
import subprocess
import sys

import pytest

from helpers import ROOT

OLD_PYTHON = f"""#!{sys.executable}
import sys
sys.version_info, sys.argv = (3, 9, 6), sys.argv[2:]
exec(sys.argv[0])
"""


@pytest.fixture
def make(tmp_path):
    for name in ("Makefile", "pyproject.toml", "constraints.txt", "CMakeLists.txt"):
        shutil.copy(ROOT / name, tmp_path)
    for name in ("native", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "old").write_text(OLD_PYTHON)
    (tmp_path / "old").chmod(0o755)
    return lambda *words: subprocess.run(["make", *words], cwd=tmp_path, capture_output=True)


@pytest.mark.parametrize("goal", ["gpu-check", "fuzz", "install-cuda", "install-kernels"])
def test_an_old_python_is_refused_before_anything_is_made(make, tmp_path, goal):
    before = set(tmp_path.iterdir())
    run = make(goal, "PYTHON=./old")
    assert run.returncode and b"needs Python 3.11 or later" in run.stderr and b"3.9." in run.stderr
    assert set(tmp_path.iterdir()) == before


def test_an_empty_list_of_requirements_is_not_kept(make, tmp_path):
    listed = tmp_path / "build" / "without-torch.txt"
    listed.parent.mkdir()
    listed.touch()
    assert make("build/without-torch.txt", f"PYTHON={sys.executable}").returncode == 0
    assert "msgspec" in listed.read_text()


def test_an_environment_of_an_old_python_is_named(make, tmp_path):
    (tmp_path / ".venv" / "bin").mkdir(parents=True)
    shutil.copy(tmp_path / "old", tmp_path / ".venv" / "bin" / "python")
    assert b"Remove .venv" in make("install", f"PYTHON={sys.executable}").stderr
