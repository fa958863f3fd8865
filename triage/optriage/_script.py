"""Writes a reproducer: a script that needs only torch and the standard library."""

import os
import shlex
import textwrap
from collections.abc import Callable

from optriage._checking_scripts import checking_statements, waiting_statements
from optriage._describe import sentence
from optriage._finding import Finding, Form
from optriage._runner import HANG_SECONDS
from optriage._schema import Operator
from optriage._source import LINE_WIDTH, CallWriter
from optriage._text import printable

RETURNED = "the call returned"

_GUARD_HELPER = '''\
import ctypes, mmap

def guarded(t):
    """Moves t's data {where} protected memory, so that a stray access faults."""
    size, gap = t.untyped_storage().nbytes(), 1 << 24
    span = size + -size % mmap.PAGESIZE
    block = mmap.mmap(-1, gap + span + gap)
    address = ctypes.addressof(ctypes.c_char.from_buffer(block))
    for edge in (address, address + gap + span):
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(edge), gap, 0)
    data = torch.frombuffer(block, dtype=torch.uint8, count=size, offset={start})
    return t.set_(data.untyped_storage().copy_(t.untyped_storage()), 0, t.shape, t.stride())
'''


def guard_helper(at_start: bool) -> str:
    if at_start:
        return _GUARD_HELPER.format(where="right behind", start="gap")
    return _GUARD_HELPER.format(where="right up to", start="gap + span - size")


def replay_command(finding: Finding, loads: tuple[str, ...]) -> str:
    detectors, device = finding.detectors, finding.device_type
    if detectors.checker:
        # A device of the user's own is known only once it is loaded.
        needed = () if device in ("cuda", "mps", "lab") else loads
        flags = "".join(f" --load {shlex.quote(load)}" for load in needed)
        return f"opfuzz replay --device {device}{flags} --checker {detectors.checker} repro.py"
    flags = f" --guard {detectors.guard}" if detectors.guard != "end" else ""
    return f"opfuzz replay{flags}{' --aligned' * detectors.aligned} repro.py"


def is_asserted(finding: Finding) -> bool:
    """Whether the script has to check for the fault, as the call itself shows nothing amiss."""
    outcome = finding.outcome
    quiet = outcome.ending == "returned" and not outcome.report
    return quiet or finding.mismatch == "facts"


def stated_failure(finding: Finding) -> str:
    if finding.kind == "hang":
        return f"stopped after {HANG_SECONDS:g} s"
    if is_asserted(finding):
        return "AssertionError"
    if finding.outcome.ending == "raised":
        return "that error"
    if finding.outcome.ending == "returned":
        return "that report"
    return finding.outcome.signal or "no output"


def load_statements(loads: tuple[str, ...]) -> list[str]:
    def statement(number: int, load: str) -> str:
        if is_library(load):
            return f"torch.ops.load_library({load!r})"
        if load.endswith(".py"):  # its operators last only as long as its globals
            beside = f"sys.path.append({os.path.dirname(load)!r})"
            return f"import runpy, sys; {beside}; loaded_{number} = runpy.run_path({load!r})"
        return f"__import__({load!r})"

    return [statement(number, load) for number, load in enumerate(loads)]


def is_library(load: str) -> bool:
    return load.endswith((".so", ".dylib")) or ".so." in load


def write_script(
    finding: Finding, form: Form, operator: Callable[[str], Operator], loads: tuple[str, ...]
) -> str:
    comment = f"{sentence(finding).removesuffix('.')}. Expected: {stated_failure(finding)}."
    lines = _comment(comment)
    if form == "opfuzz":
        lines += _comment(f"Plain Python may not notice. Run: {replay_command(finding, loads)}")
    flaw = finding.outcome.flaw
    needs = ["faulthandler"] * (finding.kind == "hang")
    needs += ["ctypes"] * bool(flaw and flaw.what == "uninitialized")
    needs += ["re"] * (finding.mismatch == "facts")
    lines.append(f"import {', '.join([*needs, 'torch'])}")
    overrun, guarded = finding.outcome.overrun, []
    if form == "guarded" and overrun:
        lines += guard_helper(at_start=overrun.place == "before").split("\n")
        guarded = [overrun.argument]
    lines += load_statements(loads)
    for case in finding.cases[:-1]:
        earlier = CallWriter(case, operator(case.operator), finding.device_type).statements()
        lines += ["try:", *(f"    {line}" for line in earlier), "except Exception:", "    pass"]
    if finding.kind == "hang":
        lines.append(f"faulthandler.dump_traceback_later({HANG_SECONDS:g}, exit=True)")
    case = finding.case
    writer = CallWriter(case, operator(case.operator), finding.device_type, guarded)
    checking = checking_statements(finding, operator(case.operator))
    lines += checking or writer.statements() + waiting_statements(finding)
    if finding.outcome.exit_status is not None:
        lines.append(f"print({RETURNED!r})")
    return "\n".join(lines) + "\n"


def _comment(text: str) -> list[str]:
    # A first line that mentions "coding:" would choose the script's encoding.
    safe = printable(text).replace("coding:", "coding :").replace("coding=", "coding =")
    return [f"# {line}" for line in textwrap.wrap(safe, LINE_WIDTH - 2, break_on_hyphens=False)]
