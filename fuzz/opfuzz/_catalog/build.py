"""Learns what the installed torch offers, without importing it."""

import contextlib
import importlib.resources
import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

import optriage
from opfuzz._files.cache import cached
from opfuzz._files.scratch import scratch_folder
from opfuzz._launch.interpreter import THIS_PYTHON, Interpreter
from opfuzz._launch.worker_process import WorkerProcess
from opfuzz._native import cudasim
from opfuzz._protocol.messages import Build, Describe
from optriage.base.errors import CannotFuzz, InputError
from optriage.case.codec import digest, pack
from optriage.environment.devices import profile_of
from optriage.environment.loads import NO_LOADS, Loads

_SLOW_LOAD_SECONDS = 10


def shipped_file(name: str) -> str:
    """Locates a file of native/ops that is installed with the package."""
    return str(importlib.resources.files("opfuzz") / "worker" / "_ops" / name)


def with_device(loads: Loads, device: str) -> Loads:
    """Adds the load that registers the device, where opfuzz ships that."""
    shipped = profile_of(device).shipped_load
    if not shipped or any(Path(source).name == shipped for source in loads.sources):
        return loads
    return replace(loads, device=shipped_file(shipped))


def check_simulator(device: str) -> None:
    if reason := profile_of(device).simulated and cudasim.why_unavailable():
        raise CannotFuzz(reason)


def _fingerprint() -> str:
    """Changes when torch is replaced or rebuilt, or the code that describes it changes."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise CannotFuzz("torch is not installed in this environment")
    # An editable build may keep its Python in the checkout and its libraries in site-packages.
    folders = {Path(spec.origin).parent, *map(Path, spec.submodule_search_locations or ())}
    folders |= {Path(entry, "torch") for entry in sys.path if entry}
    packages = Path(__file__).parents[1], Path(optriage.__file__).parent
    files = [file for package in packages for file in package.rglob("*.py")]
    for torch in folders:
        files += [torch / "version.py", *torch.glob("lib/libtorch*")]
    stamps = sorted((str(file), file.stat().st_mtime_ns) for file in files if file.exists())
    return digest(f"{stamps} {sys.version} {os.uname()} {os.environ.get('ATEN_CPU_CAPABILITY')}")


def describe_build(
    loads: Loads = NO_LOADS,
    device: str = "cpu",
    harness: Path | None = None,
    say: Callable[[str], None] = lambda step: None,
    python: Interpreter = THIS_PYTHON,
) -> Build:
    if harness and not harness.is_file():
        raise InputError(f"no harness at {harness}; to pick operators, use --ops")
    check_simulator(device)
    loads = with_device(loads, device)
    request = Describe(loads, device, str(harness.resolve()) if harness else None)

    def ask() -> Build:
        hint = "Still loading"
        if profile_of(device).shipped_load:
            hint += f" ({device} is compiled on first use)"
        timer = threading.Timer(_SLOW_LOAD_SECONDS, say, [hint])
        with scratch_folder() as scratch:
            worker = WorkerProcess(scratch, request, preload=False, python=python)
            with contextlib.closing(worker), contextlib.ExitStack() as cleanup:
                timer.start()
                cleanup.callback(timer.cancel)
                build: Build = worker.started()
        return build

    name = f"build-{_fingerprint()}"
    if loads or harness or device != "cpu" or python.lent:  # each can change with this torch
        return ask()
    return msgspec.msgpack.decode(cached(name, lambda: pack(ask())), type=Build)
