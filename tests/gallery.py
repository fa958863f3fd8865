"""The scripts of examples/gallery, each of which says how it fails and on which torch."""

import re
import signal
import subprocess
import sys

import pytest
import torch

from helpers import ROOT

GALLERY = ROOT / "examples" / "gallery"
_HEADER = re.compile(r"# On torch (\S+), `(python|opfuzz [^`]+)` shows: (.+)")


def each_script(folder):
    scripts = sorted((GALLERY / folder).glob("*.py"))
    return pytest.mark.parametrize("script", scripts, ids=lambda script: script.stem)


def assert_fails_as_stated(script, folder):
    version, command, promised = _HEADER.search(script.read_text()).groups()
    if torch.__version__.partition("+")[0] != version:
        pytest.skip(f"needs torch {version}")
    module = [] if command == "python" else ["-m", *command.split()]
    run = subprocess.run(
        [sys.executable, *module, script], cwd=folder, capture_output=True, text=True, timeout=120
    )
    death = signal.Signals(-run.returncode).name if run.returncode < 0 else ""
    assert run.returncode and promised in run.stderr + death, run.stderr
