"""Runs a script, and finds the operator call that its failure comes from."""

import math
import subprocess
import sys
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from opfuzz._device import DeviceTraits
from opfuzz._ingest.calls import first_failing
from opfuzz._ingest.logs import finding_in, ingest_log, why_no_bug
from opfuzz._ingest.reading import Reading
from opfuzz._native.report import read_report, signal_name
from opfuzz._processes import child_environment, kill_group
from opfuzz._protocol import Trace
from opfuzz._scratch import scratch_folder, tail
from opfuzz._scripts import capped
from opfuzz._workshop import Workshop
from optriage._case import Case
from optriage._device_reports import read_device_report
from optriage._devices import DeviceProfile, profile_of
from optriage._errors import CannotFuzz
from optriage._finding import Finding
from optriage._frames import is_outside_operators
from optriage._log import suppressed
from optriage._logs.failures import Failure
from optriage._messages import gist
from optriage._outcome import Outcome
from optriage._simulator_reports import INCOMPLETE
from optriage._text import last_line, mask, shorten

_MOST_CANDIDATES = 24
_OUTPUT_TAIL_BYTES = 1 << 16
_STARTING_SECONDS = 60


class _Run(NamedTuple):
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
    return replace(ending, report=report, voided="" if report else "; ".join(trouble))


def _ending(trace: Trace, folder: Path) -> Outcome:
    if trace.timed_out:
        return Outcome("timed-out")
    if error := _text(folder / "error"):
        return Outcome("raised", message=error)
    if (folder / "ended").exists():
        return Outcome("returned", exit_status=trace.status)
    signal = signal_name(-trace.status) if trace.status < 0 else None
    words = _text(folder / "output")[-2000:].strip() if signal in (None, "SIGABRT") else ""
    died = Outcome(
        "died", message=words, signal=signal, exit_status=None if signal else trace.status
    )
    return replace(died, **read_report(_text(folder / "crash"), None))


def _watch(script: Path, seconds: float, loads: tuple[str, ...], device: str) -> _Run:
    """In the present folder, as `python SCRIPT` would run it."""
    with scratch_folder() as folder:
        name = str(folder)
        settings = {"OPFUZZ_WATCH_SECONDS": str(math.ceil(seconds)), "CUDA_LAUNCH_BLOCKING": "1"}
        settings["OPFUZZ_MOST_SECONDS"] = str(math.ceil(seconds) + _STARTING_SECONDS)
        watcher = [
            sys.executable,
            "-P",
            "-m",
            "opfuzz.worker._watch_parent",
            name,
            str(script),
            *loads,
        ]
        with (folder / "output").open("wb") as output:
            process = subprocess.Popen(
                [*capped(roomy=True), *watcher],
                env=child_environment(True, DeviceTraits(device)) | settings,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            with suppressed(subprocess.TimeoutExpired):
                process.wait(seconds + _STARTING_SECONDS)
        finally:
            kill_group(process)
            process.wait()
        printed = _text(folder / "output")
        if not (folder / "trace").exists():
            raise CannotFuzz(f"cannot watch it run: {last_line(printed)}")
        trace = msgspec.msgpack.decode((folder / "trace").read_bytes(), type=Trace)
        libraries = tuple(_text(folder / "libraries").splitlines())
        return _Run(
            trace, _outcome(trace, folder, profile_of(device).simulated), printed, libraries
        )


def _candidates(trace: Trace, device: str) -> list[list[Case]]:
    """The latest first, then with a backward pass, then all in a row."""
    latest = chain.from_iterable(zip_longest(trace.dispatched, trace.written))
    calls = {repr(call.case): call.case for call in latest if call and call.device == device}
    alone = list(calls.values())[:_MOST_CANDIDATES]
    written = [call.case for call in trace.written if call.device == device]
    in_order = [call.case for call in reversed(trace.dispatched) if call.device == device]
    differentiated = [replace(case, backward=True) for case in written[:_MOST_CANDIDATES]]
    return [[case] for case in alone + differentiated] + [in_order] * bool(in_order)


def _explains(ending: Outcome, finding: Finding) -> bool:
    """Whether it is the script's own failure, and not another fault that the script gets past."""
    outcome = finding.outcome
    if ending.report:
        return outcome.report is not None and outcome.report.site == ending.report.site
    if ending.ending == "timed-out":
        return finding.kind == "hang"
    if ending.ending == "died":
        return outcome.ends_the_process or bool(
            outcome.flaw and outcome.flaw.what == "outside-storage"
        )
    if ending.ending == "returned" or ending.message.startswith("AssertionError"):
        return outcome.ending == "returned" or finding.mismatch == "facts"  # its own check failed
    return outcome.poisoned or mask(gist(outcome.message)) == mask(gist(ending.message))


def ingest_script(script: Path, workshop: Workshop, device: str, seconds: float) -> Reading:
    """A script chooses its own devices. A simulated `device` takes the real one's place."""
    profile = profile_of(device)
    if profile.simulated:
        workshop.bench(device)  # or says why there is none
    run = _watch(script, seconds, workshop.loads, device)
    outcome, calls = run.outcome, [*run.trace.dispatched[:1], *run.trace.written[:1]]
    if outcome.ending == "returned" and not (
        outcome.exit_status or outcome.report or outcome.voided
    ):
        return Reading(note="the script passes")
    earlier = [call.device for call in (*calls, *run.trace.dispatched) if call.device != "cpu"]
    for used in dict.fromkeys([*earlier[:1], "cpu"]):
        loads = () if profile_of(used).shipped_load else run.libraries
        tested = device if profile.simulated and used == profile.torch_device else used
        candidates = _candidates(run.trace, used)
        if found := first_failing(
            workshop, tested, loads, candidates, lambda f: _explains(outcome, f)
        ):
            return found
    if outcome.voided:
        raise CannotFuzz(f"{device} could not check it: {outcome.voided}")
    return _without_a_call(run, workshop, seconds, profile)


def _without_a_call(
    run: _Run, workshop: Workshop, seconds: float, profile: DeviceProfile
) -> Reading:
    outcome, store = run.outcome, workshop.store
    if outcome.ending == "timed-out":
        stopped = f"the script was stopped after {seconds:g} s, in no call that hangs"
        return Reading(note=f"{stopped}; --time gives it more")
    note = "No single call repeats the failure (is a --load missing?), so it is kept as a log."
    if outcome.ending == "died":
        lines = (*run.output.splitlines()[-20:], f"Died with {outcome.signal or 'an exit'}")
        finding = finding_in(Failure(outcome, lines), workshop.rules, profile)
        elsewhere = run.trace.in_our_code or is_outside_operators(outcome.frames)
        if finding is None or elsewhere or outcome.signal is None:
            return Reading(
                note=f"the script died ({outcome.signal or 'it exited'}), but in no operator"
            )
        last_used = [call.device for call in (*run.trace.dispatched, *run.trace.written)][:1]
        if profile.simulated and last_used == [profile.torch_device]:
            finding = replace(finding, device=profile.name)
        environment = workshop.bench("cpu").job.environment
        return Reading((store.record(finding, environment, store.operator),), note)
    if (logged := ingest_log(run.output, store, workshop.rules, profile)).recorded:
        return logged._replace(note=note)
    if outcome.ending == "returned":
        return Reading(note=f"the script ends with status {outcome.exit_status}, but no call fails")
    if outcome.message.startswith(("RuntimeError", "IndexError", "ValueError", "NotImplemented")):
        return Reading(note=f"the script ends in {why_no_bug(outcome.message)}")
    first_line = outcome.message.partition("\n")[0]
    return Reading(note=f"the script fails by itself, with {shorten(first_line, 160)}")
