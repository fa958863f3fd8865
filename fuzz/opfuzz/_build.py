"""Learns what the installed torch offers, without importing it."""

import contextlib
import importlib.util
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from opfuzz._cache import cached
from opfuzz._processes import WorkerProcess
from opfuzz._protocol import Build, Describe
from optriage._codec import digest, pack
from optriage._errors import CannotFuzz, InputError
from optriage._script import is_library


def resolve_loads(loads: Sequence[str]) -> tuple[str, ...]:
    """Files get absolute paths, so that workers and reproducers find them from any folder."""
    resolved = []
    for load in loads:
        is_file = is_library(load) or load.endswith(".py")
        if not is_file and Path(f"{load}.py").is_file():
            load, is_file = f"{load}.py", True
        if (is_file or os.sep in load) and not Path(load).is_file():
            raise InputError(f"cannot load {load}: no such file")
        if not is_file and not re.fullmatch(r"\w+(\.\w+)*", load):
            raise InputError(f"cannot load {load!r}: give a module name, a .py file or a .so file")
        resolved.append(str(Path(load).resolve()) if is_file else load)
    return tuple(dict.fromkeys(resolved))


def _fingerprint() -> str:
    """Changes when torch is replaced or rebuilt, or the code that describes it changes."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise CannotFuzz("torch is not installed in this environment")
    torch, ours = Path(spec.origin).parent, Path(__file__).parent
    files = [torch / "version.py", *torch.glob("lib/libtorch_cpu.*"), *ours.glob("worker/*.py")]
    stamps = sorted((str(file), file.stat().st_mtime_ns) for file in files if file.exists())
    return digest(f"{stamps} {sys.version} {os.uname()} {os.environ.get('ATEN_CPU_CAPABILITY')}")


def describe_build(
    loads: tuple[str, ...] = (), device: str = "cpu", harness: Path | None = None
) -> Build:
    if harness and not harness.is_file():
        raise InputError(f"no harness at {harness}; to pick operators, use --ops")
    request = Describe(loads, device, str(harness.resolve()) if harness else None)

    def ask() -> Build:
        with tempfile.TemporaryDirectory(prefix="opfuzz-") as scratch:
            worker = WorkerProcess(Path(scratch), request, preload=False)
            with contextlib.closing(worker):
                build: Build = worker.started()
        return build

    name = f"build-{_fingerprint()}"
    if loads or harness or device != "cpu":  # each can change while torch stays the same
        return ask()
    try:
        return msgspec.msgpack.decode(cached(name, lambda: pack(ask())), type=Build)
    except msgspec.DecodeError:
        return ask()
