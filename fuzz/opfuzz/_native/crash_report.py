"""Reads what native/runtime/crash.c wrote about a dying process."""

import functools
import os
import signal
import sys
from typing import Any

from opfuzz._native.elf import demangle, library_at
from opfuzz._native.runtime import OWNER_HEAP, OWNER_TENSOR
from optriage.case.model import Case
from optriage.case.tree import tensors
from optriage.evidence.cpp_names import simplify
from optriage.evidence.outcome import Access, Death, Frame, Outcome, Overrun

# The frames below the call from Python are the same for every fault.
_PYTHON_ENTRY = ("libtorch_python", "libpython", "python")

# A process prints nothing before one of these, so any output is from earlier calls.
_SILENT_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGFPE")


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


@functools.lru_cache(maxsize=1 << 14)
def _frame(path: str, offset: int) -> Frame:
    path = path or os.path.realpath(sys.executable)
    library = library_at(path)
    mangled = library.name_at(offset) if library else None
    function, owners = simplify(demangle(mangled)) if mangled else ("", ())
    if function and "::" not in function and mangled and mangled.startswith(b"_Z"):
        function = f"::{function}"  # tells C++ outside any namespace from a vendored C library
    return Frame(function, os.path.basename(path), offset, owners)


def _overrun(text: str, case: Case | None) -> Overrun:
    place, distance, size, number = text.split()
    fields: dict[str, Any] = {"place": place, "distance": int(distance), "block_bytes": int(size)}
    owner, arguments = int(number), tensors(case) if case else []
    if OWNER_TENSOR < owner < len(arguments):
        return Overrun(**fields, owner="argument", argument=arguments[owner][0])
    return Overrun(**fields, owner="heap" if owner == OWNER_HEAP else "tensor")


def _instruction(code: str) -> tuple[int | None, bool]:
    """Returns how many bytes it accesses, and whether they have to be aligned."""
    try:
        from iced_x86 import Decoder, EncodingKind, MemorySizeExt
    except ImportError:
        return None, False
    instruction = Decoder(64, bytes.fromhex(code)).decode()
    width, text = MemorySizeExt.size(instruction.memory_size), str(instruction)
    if instruction.encoding == EncodingKind.LEGACY:
        strict = not text.startswith(("movup", "movdqu", "lddqu"))
    else:
        strict = text.startswith(("vmovap", "vmovdqa", "vmovnt"))
    return width or None, width >= 16 and strict


def death_by(status: int) -> Death:
    """Reads an exit status as Python gives it: negative for a signal."""
    return Death(signal_name(-status)) if status < 0 else Death(exit_status=status)


def read_death(report: str, case: Case | None, death: Death, last_words: str = "") -> Outcome:
    """Adds a report to what is known of a `death`. The running `case` names an overrun argument."""
    lines = [line.partition(" ")[::2] for line in report.splitlines()]
    said: dict[str, Any] = dict(reversed(lines))  # a library's handler may add a second signal
    places = (value.partition(" ") for key, value in lines if key == "frame")
    frames = [_frame(path, int(offset)) for offset, _, path in places]
    entry = next((i for i, f in enumerate(frames) if f.library.startswith(_PYTHON_ENTRY)), None)
    death = Death(
        signal_name(int(said["signal"])) if "signal" in said else death.signal,
        int(said["exit"]) if "exit" in said else death.exit_status,
        "stack_overflow" in said,
        tuple(frames[: entry or None]),
    )
    size, is_strict = _instruction(said["instruction"]) if "instruction" in said else (None, False)
    in_libc = frames and frames[0].library.startswith("libc.")
    access = Access(
        said.get("access"),
        None if in_libc else size,  # memcpy's step is not the caller's size
        int(said["address"]) if "address" in said else None,
        _overrun(said["block"], case) if "block" in said else None,
        in_guard_pool="in_pool" in said,
        needs_alignment=is_strict and "address" not in said,  # such a fault comes without one
    )
    message = "" if death.signal in _SILENT_SIGNALS else last_words[-2000:].strip()
    failed = "allocation_failed" in said
    return Outcome("died", (death, access), message=message, allocation_failed=failed)
