"""Runs a user's script, watched or plain, and says how it ended."""

import math
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import msgspec

from opfuzz._files.scratch import scratch_folder, tail
from opfuzz._launch.script_runner import capped
from opfuzz._launch.worker_process import child_environment, kill_group
from opfuzz._native.crash_report import death_by, read_death, signal_name
from opfuzz._protocol.device_traits import DeviceTraits
from opfuzz._protocol.trace import Trace
from optriage.base.errors import CannotFuzz
from optriage.base.log import suppressed
from optriage.base.text import last_line
from optriage.environment.devices import profile_of
from optriage.environment.loads import Loads
from optriage.evidence.device_reports import read_device_report
from optriage.evidence.outcome import Death, DeviceState, Outcome
from optriage.evidence.simulator_reports import INCOMPLETE
from optriage.logs.failures import Failure
from optriage.logs.stacks import python_frames

_OUTPUT_TAIL_BYTES, _LAST_LINES = 1 << 16, 30
_STARTING_SECONDS = 60
_FAULT_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT", "SIGTRAP")


class WatchedRun(NamedTuple):
    trace: Trace
    outcome: Outcome
    output: str
    libraries: tuple[str, ...]


def _text(path: Path) -> str:
    with suppressed(FileNotFoundError), path.open("rb") as file:
        return tail(file.fileno(), _OUTPUT_TAIL_BYTES).decode(errors="replace")
    return ""


def _outcome(trace: Trace, folder: Path, simulated: bool) -> Outcome:
    ending = _ending(trace, folder)
    if not simulated:
        return ending
    output = _text(folder / "output")
    report, trouble = read_device_report(output), INCOMPLETE.findall(output)
    return ending.having(report, DeviceState(voided="" if report else "; ".join(trouble)))


def _ending(trace: Trace, folder: Path) -> Outcome:
    if trace.timed_out:
        return Outcome("timed-out")
    if error := _text(folder / "error"):
        return Outcome("raised", message=error)
    if (folder / "ended").exists():
        return Outcome("returned", (death_by(trace.status),))
    return read_death(
        _text(folder / "crash"), None, death_by(trace.status), _text(folder / "output")
    )


def _run_capped(
    command: list[str], environment: dict[str, str], folder: Path, seconds: float
) -> int:
    seconds = math.ceil(seconds) + _STARTING_SECONDS
    with (folder / "output").open("wb") as output:
        process = subprocess.Popen(
            [*capped(roomy=True), *command],
            env=environment | {"OPFUZZ_MOST_SECONDS": str(seconds)},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        with suppressed(subprocess.TimeoutExpired):
            process.wait(seconds)
    finally:
        kill_group(process)
    return process.wait()


def plain_death(script: Path, seconds: float, loads: Loads, device: str) -> Failure | None:
    """Runs a script unwatched and says how it dies, since watching can hide a fault."""
    command = [sys.executable, "-X", "faulthandler", str(script.absolute())]
    if loads:
        run = f"import runpy; runpy.run_path({command.pop()!r}, run_name='__main__')"
        command += ["-c", "\n".join(["import torch", *loads.statements, run])]
    with scratch_folder() as folder:
        status = _run_capped(
            command, child_environment(False, DeviceTraits(device)), folder, seconds
        )
        lines = _text(folder / "output").splitlines()[-_LAST_LINES:]
    if status >= 0 or signal_name(-status) not in _FAULT_SIGNALS:
        return None
    signal = signal_name(-status)
    died = Outcome("died", (Death(signal, frames=python_frames(lines)),))
    return Failure(died, (*lines, f"Died with {signal}"))


def watch(script: Path, seconds: float, loads: Loads, device: str) -> WatchedRun:
    """Runs a script in the present folder, as `python SCRIPT` would, and traces its calls."""
    with scratch_folder() as folder:
        name = str(folder)
        settings = {"OPFUZZ_WATCH_SECONDS": str(math.ceil(seconds)), "CUDA_LAUNCH_BLOCKING": "1"}
        watcher = [
            sys.executable,
            "-P",
            "-m",
            "opfuzz.worker.scripts.watch_parent",
            name,
            str(script),
            *loads.stored,
        ]
        environment = child_environment(True, DeviceTraits(device)) | settings
        _run_capped(watcher, environment, folder, seconds)
        printed = _text(folder / "output")
        if not (folder / "trace").exists():
            raise CannotFuzz(f"cannot watch it run: {last_line(printed)}")
        trace = msgspec.msgpack.decode((folder / "trace").read_bytes(), type=Trace)
        libraries = tuple(_text(folder / "libraries").splitlines())
        return WatchedRun(
            trace, _outcome(trace, folder, profile_of(device).simulated), printed, libraries
        )
