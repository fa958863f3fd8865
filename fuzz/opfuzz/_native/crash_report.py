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
from optriage.evidence.outcome import Frame, Overrun

# The frames below the call from Python are the same for every fault.
_PYTHON_ENTRY = ("libtorch_python", "libpython", "python")

# A process prints nothing before one of these, so any output is from earlier calls.
SILENT_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGFPE")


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


def _instruction(code: str) -> dict[str, Any]:
    try:
        from iced_x86 import Decoder, EncodingKind, MemorySizeExt
    except ImportError:
        return {}
    instruction = Decoder(64, bytes.fromhex(code)).decode()
    width, text = MemorySizeExt.size(instruction.memory_size), str(instruction)
    if instruction.encoding == EncodingKind.LEGACY:
        strict = not text.startswith(("movup", "movdqu", "lddqu"))
    else:
        strict = text.startswith(("vmovap", "vmovdqa", "vmovnt"))
    return {"access_bytes": width or None, "needs_alignment": width >= 16 and strict}


def read_report(text: str, case: Case | None) -> dict[str, Any]:
    """Fields of an Outcome. `case` is the one that was running, for naming an overrun argument."""
    fields: dict[str, Any] = {}
    frames: list[Frame] = []
    for line in text.splitlines():
        key, _, value = line.partition(" ")
        if key == "frame":
            offset, _, path = value.partition(" ")
            frames.append(_frame(path, int(offset)))
        elif key == "signal":
            fields["signal"] = signal_name(int(value))
        elif key == "exit":
            fields["exit_status"] = int(value)
        elif key == "address":
            fields["address"] = int(value)
        elif key == "access":
            fields["access"] = value
        elif key == "block":
            fields["overrun"] = _overrun(value, case)
        elif key == "instruction":
            fields |= _instruction(value)
        elif key == "in_pool":
            fields["in_guard_pool"] = True
        elif key in ("stack_overflow", "allocation_failed"):
            fields[key] = True
    if "address" in fields:  # a misaligned access comes without one
        fields.pop("needs_alignment", None)
    if frames and frames[0].library.startswith("libc."):  # memcpy's step is not the caller's size
        fields.pop("access_bytes", None)
    entry = next((i for i, f in enumerate(frames) if f.library.startswith(_PYTHON_ENTRY)), None)
    return fields | {"frames": tuple(frames[: entry or None])}
