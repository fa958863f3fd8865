"""That nothing of torch's slips past the stand-in to the real libraries."""

import re
import subprocess
from pathlib import Path

import torch

from helpers import ROOT
from opfuzz._native import cudasim

# No operator needs them. The real runtime gets such a call, and that voids it.
NOT_SIMULATED = re.compile(r"Graph|Capture|Ipc|MemPool|Peer|cublasLtGetVersion")


def symbols(library, which):
    listed = subprocess.run(["nm", "-D", which, library], capture_output=True, text=True).stdout
    return {line.split()[-1].partition("@")[0] for line in listed.splitlines()}


def test_it_defines_what_torch_imports_from_the_runtime_and_from_cublas():
    libraries = [*(Path(torch.__file__).parent / "lib").glob("lib*cuda*.so")]
    imported = set().union(*(symbols(library, "--undefined-only") for library in libraries))
    wanted = {name for name in imported if re.match(r"(__)?cuda[A-Z]|cublas", name)}
    assert len(wanted) > 100
    lacking = wanted - symbols(cudasim.library_path(), "--defined-only")
    assert not [name for name in lacking if not NOT_SIMULATED.search(name)]


def test_torchs_own_samples_agree_with_the_cpu(opfuzz):
    script = ROOT / "benchmarks" / "cudasim_fidelity.py"
    command = "replay", script, "--device", "cudasim", "--guard", "off"
    counts = opfuzz(*command, env={"OPS": "nn.functional.[ac]*pool*", "SAMPLES": "3"}).stdout
    verdicts = re.findall(r"(\d+) (forward|backward) +(.*)", counts)
    assert {verdict for _, _, verdict in verdicts} <= {"agrees", "the CPU cannot run it"}
    assert sum(int(number) for number, _, verdict in verdicts if verdict == "agrees") > 50
