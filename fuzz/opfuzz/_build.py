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

from opfuzz._cache import cached
from opfuzz._processes import WorkerProcess
from opfuzz._protocol import Build, Describe
from opfuzz._scratch import scratch_folder
from optriage._codec import digest, pack
from optriage._errors import CannotFuzz, InputError
from optriage._text import type_of_device

_SLOW_LOAD_SECONDS = 10


def shipped_file(name: str) -> str:
    """A file of native/ops that is installed with the package."""
    return str(importlib.resources.files("opfuzz") / "worker" / "_ops" / name)


def with_device(loads: tuple[str, ...], device: str) -> tuple[str, ...]:
    """lab is a PrivateUse1 device like any other, but for being loaded unasked."""
    if type_of_device(device) != "lab" or any(Path(load).name == "lab.py" for load in loads):
        return loads
    return (shipped_file("lab.py"), *loads)


def _fingerprint() -> str:
    """Changes when torch is replaced or rebuilt, or the code that describes it changes."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise CannotFuzz("torch is not installed in this environment")
    # An editable build may keep its Python in the checkout and its libraries in site-packages.
    folders = {Path(spec.origin).parent, *map(Path, spec.submodule_search_locations or ())}
    folders |= {Path(entry, "torch") for entry in sys.path if entry}
    files = [*Path(__file__).parent.glob("worker/**/*.py")]
    for torch in folders:
        files += [torch / "version.py", *torch.glob("lib/libtorch*")]
    stamps = sorted((str(file), file.stat().st_mtime_ns) for file in files if file.exists())
    return digest(f"{stamps} {sys.version} {os.uname()} {os.environ.get('ATEN_CPU_CAPABILITY')}")


def describe_build(
    loads: tuple[str, ...] = (),
    device: str = "cpu",
    harness: Path | None = None,
    say: Callable[[str], None] = lambda step: None,
) -> Build:
    if harness and not harness.is_file():
        raise InputError(f"no harness at {harness}; to pick operators, use --ops")
    loads = with_device(loads, device)
    request = Describe(loads, device, str(harness.resolve()) if harness else None)

    def ask() -> Build:
        hint = "Still loading" + " (lab is compiled on first use)" * device.startswith("lab")
        timer = threading.Timer(_SLOW_LOAD_SECONDS, say, [hint])
        with scratch_folder() as scratch:
            worker = WorkerProcess(scratch, request, preload=False)
            with contextlib.closing(worker), contextlib.ExitStack() as cleanup:
                timer.start()
                cleanup.callback(timer.cancel)
                build: Build = worker.started()
        return build

    name = f"build-{_fingerprint()}"
    if loads or harness or device != "cpu":  # each can change while torch stays the same
        return ask()
    try:
        return msgspec.msgpack.decode(cached(name, lambda: pack(ask())), type=Build)
    except msgspec.DecodeError:
        return ask()
