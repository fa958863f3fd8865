"""Reads what native/runtime/crash.c wrote about a dying process."""

import functools
import os
import re
import signal
import sys
from typing import Any

from opfuzz._native import arm64, x86_64
from opfuzz._native.demangling import function_of
from opfuzz._native.libraries import library_at
from opfuzz._native.runtime import OWNER_HEAP, OWNER_TENSOR
from optriage.case.model import Case
from optriage.case.tree import tensors
from optriage.evidence.frames import APPLES_LIBRARY
from optriage.evidence.outcome import Access, Death, Frame, Outcome, Overrun

# The frames below the call from Python are the same for every fault.
_PYTHON_ENTRY = ("libtorch_python", "libpython", "python", "Python")
# memcpy's step is not the caller's size.
_MEMCPY_LIBRARIES = ("libc.", "libsystem_platform.")

# A process prints nothing before one of these, so any output is from earlier calls.
_SILENT_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGFPE")
_MOST_MESSAGE_CHARACTERS = 2000


def _ending(output: str) -> str:
    """Gives the end of what a process printed, or the start of its uncaught exception's text."""
    _, uncaught, said = output.rpartition("terminate called after")
    if uncaught:  # torch's go on with a long stack
        return (uncaught + said)[:_MOST_MESSAGE_CHARACTERS].strip()
    return said[-_MOST_MESSAGE_CHARACTERS:].strip()


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


@functools.lru_cache(maxsize=1 << 14)
def _frame(path: str, offset: int) -> Frame:
    path = path or os.path.realpath(sys.executable)
    library = library_at(path)
    symbol = library.name_at(offset) if library else None
    function, owners = function_of(symbol) if symbol else ("", ())
    name = os.path.basename(path)
    if path.startswith("/System/Library/") or re.fullmatch(r"/usr/lib/.*\.dylib", path):
        name += APPLES_LIBRARY
    return Frame(function, name, offset, owners)


def _frames(lines: list[tuple[str, str]]) -> list[Frame]:
    frames: list[Frame] = []
    for key, value in lines:
        if key in ("frame", "link"):
            offset, _, path = value.partition(" ")
            frame = _frame(path, int(offset))
            # Once a function has called another, Arm's link register points back into it.
            if key == "frame" or not (frames and frame.function == frames[-1].function != ""):
                frames.append(frame)
    return frames


def _overrun(text: str, case: Case | None) -> Overrun:
    place, distance, size, number = text.split()
    fields: dict[str, Any] = {"place": place, "distance": int(distance), "block_bytes": int(size)}
    owner, arguments = int(number), tensors(case) if case else []
    if OWNER_TENSOR < owner < len(arguments):
        return Overrun(**fields, owner="argument", argument=arguments[owner][0])
    return Overrun(**fields, owner="heap" if owner == OWNER_HEAP else "tensor")


def _access(said: dict[str, Any], case: Case | None, frames: list[Frame]) -> Access:
    kind, size, is_misaligned = None, None, "misaligned" in said
    if "instruction" in said:
        size, is_strict = x86_64.access_of(bytes.fromhex(said["instruction"]))
        is_misaligned = is_strict and "address" not in said  # such a fault comes without one
    elif "arm_instruction" in said:
        kind, size = arm64.access_of(int(said["arm_instruction"], 16))
    return Access(
        said.get("access", kind),
        None if frames and frames[0].library.startswith(_MEMCPY_LIBRARIES) else size,
        int(said["address"]) if "address" in said else None,
        _overrun(said["block"], case) if "block" in said else None,
        in_guard_pool="in_pool" in said,
        needs_alignment=is_misaligned,
    )


def death_by(status: int) -> Death:
    """Reads an exit status as Python gives it: negative for a signal."""
    return Death(signal_name(-status)) if status < 0 else Death(exit_status=status)


def read_death(report: str, case: Case | None, death: Death, last_words: str = "") -> Outcome:
    """Adds a report to what is known of a `death`. The running `case` names an overrun argument."""
    lines = [line.partition(" ")[::2] for line in report.splitlines()]
    said: dict[str, Any] = dict(reversed(lines))  # a library's handler may add a second signal
    frames = _frames(lines)
    entry = next((i for i, f in enumerate(frames) if f.library.startswith(_PYTHON_ENTRY)), None)
    if "signal" in said:  # on macOS the runtime then exits, to keep the crash reporter out
        death = Death(signal_name(int(said["signal"])))
    death = Death(
        death.signal,
        int(said["exit"]) if "exit" in said else death.exit_status,
        "stack_overflow" in said,
        tuple(frames[: entry or None]),
    )
    access = _access(said, case, frames)
    message = "" if death.signal in _SILENT_SIGNALS else _ending(last_words)
    failed = "allocation_failed" in said
    return Outcome("died", (death, access), message=message, allocation_failed=failed)
