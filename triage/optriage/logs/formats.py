"""How each tool's report of a failure starts, and what it says."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from optriage.evidence.device_reports import (
    FAILED_ALLOCATION,
    UP_TO_NEXT_PLACE,
    has_dropped_work,
    read_device_report,
    read_sanitizer_report,
)
from optriage.evidence.error_messages import HEAP_DAMAGE
from optriage.evidence.outcome import Access, Death, DeviceFault, DeviceReport, Frame, Outcome
from optriage.evidence.simulator_reports import read_access
from optriage.logs.stacks import native_frames, python_frames, report_frames

_MOST_MESSAGE_CHARACTERS = 1000
_SIGNALS = (
    (r"(?i:segmentation (?:fault|violation))|SIGSEGV|access violation|EXC_BAD_ACCESS", "SIGSEGV"),
    (r"(?i:bus error)|SIGBUS", "SIGBUS"),
    (r"(?i:floating[- ]point exception)|SIGFPE|EXC_ARITHMETIC|divide by zero", "SIGFPE"),
    (r"(?i:illegal (?:hardware )?instruction)|SIGILL|EXC_BAD_INSTRUCTION", "SIGILL"),
    (r"(?i:\babort(?:ed)?\b)|SIGABRT|hit program assert", "SIGABRT"),
    (r"(?i:trace/b\w+ trap)|SIGTRAP|EXC_BREAKPOINT", "SIGTRAP"),
)
_SANITIZER_SIGNALS = {name: f"SIG{name}" for name in ("SEGV", "FPE", "BUS", "ILL", "ABRT")}
_SANITIZER_SIGNALS["stack-overflow"] = "SIGSEGV"
CRASHED_THREAD = r"^\s*Thread \d+ Crashed"
_EXCEPTIONS = r"(?:[a-z_][\w.]*\.)?_?(?:[A-Z]\w*)?(?:Error|Exception)"


class Format(NamedTuple):
    start: str  # a pattern for its first line
    # A death is seen from outside, and may be the end of the failure before it.
    role: Literal["report", "exception", "debugger", "shell"]
    read: Callable[[Sequence[str]], Outcome | None]
    most_lines: int = 200


def _signal(text: str) -> str | None:
    return next((name for pattern, name in _SIGNALS if re.search(pattern, text)), None)


def _died(death: Death, text: str, kind: Any = None) -> Outcome | None:
    """Makes the outcome of a death that has a signal. `kind` is that of its access."""
    found = re.search(r"(?:unknown address |address=|INVALID_ADDRESS at )(0x[0-9a-f]+)", text)
    address = int(found[1], 16) % 2**64 if found and death.signal in ("SIGSEGV", "SIGBUS") else None
    return Outcome("died", (death, Access(kind, address=address))) if death.signal else None


def _aborted(message: str = "", frames: tuple[Frame, ...] = ()) -> Outcome:
    death = Death("SIGABRT", frames=frames)
    return Outcome("died", (death,), message=message[:_MOST_MESSAGE_CHARACTERS])


def _device_report(lines: Sequence[str]) -> Outcome | None:
    report = read_device_report("\n".join(lines))
    if report is None and (cut := re.search(r"(Invalid|Uninitialized) __\w+__.*", lines[0])):
        # The log ends before the line that names the kernel.
        fault: DeviceFault = "bad-access" if cut[1] == "Invalid" else "uninitialized"
        report = DeviceReport("compute-sanitizer", fault, "", cut[0])
    if report is None:
        return None
    if report.fault == "failure" or report.tool == "ROCm":
        return Outcome("died", (Death(frames=native_frames(lines)), report))
    return Outcome("returned", (report,))


def _sanitizer(lines: Sequence[str]) -> Outcome | None:
    text, frames = "\n".join(lines), native_frames(lines)
    what = lines[0].partition("Sanitizer: ")[2]
    stated = re.search(r"(READ|WRITE) (?:of size (\d+)|memory access)", text)
    access: Any = stated and stated[1].lower()
    if re.match(FAILED_ALLOCATION, what):
        return replace(_aborted(), allocation_failed=True)
    if signal := _SANITIZER_SIGNALS.get(what.partition(" ")[0]):
        return _died(Death(signal, None, "stack-" in what, frames), text, access)
    return _aborted(frames=frames).having(read_sanitizer_report(text))


def _uncaught(lines: Sequence[str]) -> Outcome:
    text = "\n".join(lines)
    said = re.search(r"(?:what\(\): +|exception of type [\w:]+: )(.*)", text)
    message = (said[1] if said else lines[0].strip())[:_MOST_MESSAGE_CHARACTERS]
    # After a device's fault any later call throws, and its frames are a bystander's.
    report = read_device_report(message)
    frames = () if report else native_frames(lines)
    return _aborted(message, frames).having(report)


def _exception(lines: Sequence[str]) -> Outcome:
    message = lines[0].strip()
    if message.endswith(":"):
        message = " ".join(line.strip() for line in lines[:2])
    message = message[:_MOST_MESSAGE_CHARACTERS]
    return Outcome("raised", message=message).having(read_device_report(message))


def _status(lines: Sequence[str]) -> Outcome | None:
    """Reads a command buffer's status, which Metal prints before it carries on."""
    if has_dropped_work("\n".join(lines)):
        return None
    return Outcome("raised", message=f"RuntimeError: {lines[0].partition('Error: ')[2]}")


def _stopped(lines: Sequence[str]) -> Outcome | None:
    frames = native_frames(lines) or python_frames(lines)
    head = "\n".join(lines[:2] if lines[0].endswith("stopped") else lines[:1])
    return _died(Death(_signal(head), frames=frames), head)


def _crash_report(lines: Sequence[str]) -> Outcome | None:
    text = "\n".join(lines).replace("\\/", "/")
    crashed = next((n for n, line in enumerate(lines) if re.match(CRASHED_THREAD, line)), None)
    frames = report_frames(text) if crashed is None else native_frames(lines[crashed:])
    named = re.search(r"\bSIG[A-Z]+", "\n".join(lines[:8]))
    signal = named[0] if named else _signal(lines[0])
    if crashed == 0 and frames:  # the header, which names the signal, was left out
        signal = "SIGABRT" if any(f.function == "abort" for f in frames) else "a signal"
    died = _died(Death(signal, frames=frames), text)
    return died and died.having(read_device_report(text))


def _simulator_report(lines: Sequence[str]) -> Outcome | None:
    outcome = _device_report(lines)
    return outcome and outcome.having(read_access("\n".join(lines), None))


FORMATS = (
    Format(r"==ERROR: (?:HW)?AddressSanitizer: ", "report", _sanitizer),
    Format(
        r"========= +(?:\w+: )?(?:Invalid __|Uninitialized __|Race reported|Barrier error)"
        r"|thread: \[[\d, ]+\]:? Assertion|Memory access fault by GPU"
        r"|Invalid \w+ (?:load|store)\b.{0,200}executing",
        "report",
        _device_report,
        8,
    ),
    Format(
        r"cudasim: (?:invalid|misaligned|trap|race|un(?:initialized|written)|wrong|divergent)\b",
        "report",
        _simulator_report,
        6,
    ),
    Format(
        rf'^\s*(?:"exception" ?: ?\{{|Exception Type: +EXC_)|{CRASHED_THREAD}',
        "debugger",
        _crash_report,
        2000,
    ),
    Format(
        r":\d+: failed assertion `|\)\): error: |^\s*-:\d+:\d+: error: |LLVM ERROR: "
        r"|uncaught exception '\w+', reason|\(mpsFileLoc\): \S+: error: ",
        "report",
        _device_report,
    ),
    Format(r"Error: command buffer exited with error status", "exception", _status, 5),
    Format(
        r"terminate called |libc\+\+abi(?:\.dylib)?: terminating (?:with|due to) uncaught",
        "report",
        _uncaught,
    ),
    Format(
        rf"{HEAP_DAMAGE}|Fatal glibc error: |:\d+: {UP_TO_NEXT_PLACE}: Assertion [`'].*' failed",
        "report",
        lambda lines: _aborted(lines[0].strip()),
        1,
    ),
    Format(
        r"Fatal Python error: |Windows fatal exception: |(?:received|terminated with) signal SIG"
        r"|^\s*Process \d+ stopped|^\s*\* thread #\d+.*stop reason = |^opfuzz: SIG",
        "debugger",
        _stopped,
        400,
    ),
    Format(rf"^\s*{_EXCEPTIONS}:(?: |$)|INTERNAL ASSERT FAILED", "exception", _exception, 2),
    Format(
        r"(?i)(?:^\s*|sh: |\]\+? +|\d )(?:segmentation fault|bus error|abort(?:ed| trap)?"
        r"|floating point exception|illegal (?:hardware )?instruction)"
        r"(?: \(core dumped\)|: \d+|$| {2})"
        r"|(?:died with <Signals\.|interrupted by signal \d+: ?)SIG",
        "shell",
        _stopped,
        1,
    ),
)
