"""Writes a reproducer: a script that needs only torch and the standard library."""

import os
import textwrap
from collections.abc import Callable

from optriage._describe import sentence
from optriage._finding import Finding, Form
from optriage._outcome import Detectors, Flaw
from optriage._runner import HANG_SECONDS
from optriage._schema import Operator
from optriage._source import LINE_WIDTH, CallWriter
from optriage._text import printable

RETURNED = "the call returned"
COMPLAINTS = {
    "uninitialized": "the result depends on what was in memory before",
    "outside-storage": "the result reaches outside its storage",
}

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


def replay_command(detectors: Detectors) -> str:
    flags = f" --guard {detectors.guard}" if detectors.guard != "end" else ""
    return f"opfuzz replay{flags}{' --aligned' * detectors.aligned} repro.py"


def stated_failure(finding: Finding) -> str:
    if finding.kind == "hang":
        return f"stopped after {HANG_SECONDS:g} s"
    if finding.outcome.flaw:
        return "AssertionError"
    if finding.kind == "internal-assert":
        return "that error"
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
        lines += _comment(f"Plain Python may not notice. Run: {replay_command(finding.detectors)}")
    flaw = finding.outcome.flaw
    needs = ["faulthandler"] * (finding.kind == "hang")
    needs += ["ctypes"] * bool(flaw and flaw.what == "uninitialized")
    lines.append(f"import {', '.join([*needs, 'torch'])}")
    overrun, guarded = finding.outcome.overrun, []
    if form == "guarded" and overrun:
        lines += guard_helper(at_start=overrun.place == "before").split("\n")
        guarded = [overrun.argument]
    lines += load_statements(loads)
    for case in finding.cases[:-1]:
        earlier = CallWriter(case, operator(case.operator), finding.device).statements()
        lines += ["try:", *(f"    {line}" for line in earlier), "except Exception:", "    pass"]
    if finding.kind == "hang":
        lines.append(f"faulthandler.dump_traceback_later({HANG_SECONDS:g}, exit=True)")
    case = finding.case
    writer = CallWriter(case, operator(case.operator), finding.device, guarded)
    lines += _checking_the_result(writer, flaw) if flaw else writer.statements()
    if finding.outcome.exit_status is not None:
        lines.append(f"print({RETURNED!r})")
    return "\n".join(lines) + "\n"


def _checking_the_result(writer: CallWriter, flaw: Flaw) -> list[str]:
    statements, complaint = writer.statements("result = "), COMPLAINTS[flaw.what]
    leaves = "torch.utils._pytree.tree_leaves(result)"
    picked = f"[t for t in {leaves} if torch.is_tensor(t)][{flaw.result}]"
    if flaw.what == "outside-storage":
        return [
            *statements,
            f"t = {picked}",
            "ends = [t.storage_offset() + sum(pick(0, (n - 1) * step) for n, step in"
            " zip(t.shape, t.stride())) for pick in (min, max)]",
            "assert 0 <= ends[0] and ends[1] < t.untyped_storage().nbytes() // t.element_size(), "
            f"{complaint!r}",
        ]
    as_bytes = f"{picked}.flatten().clone().view(torch.uint8).tolist()"
    return [
        "def run(fill):",
        "    ctypes.CDLL(None).mallopt(-6, fill)  # M_PERTURB: glibc fills new memory from this",
        *(f"    {line}" for line in statements),
        f"    return {as_bytes if flaw.results else 'repr(result)'}",
        f"assert run(255) == run(65), {complaint!r}",
    ]


def _comment(text: str) -> list[str]:
    # A first line that mentions "coding:" would choose the script's encoding.
    safe = printable(text).replace("coding:", "coding :").replace("coding=", "coding =")
    return [f"# {line}" for line in textwrap.wrap(safe, LINE_WIDTH - 2, break_on_hyphens=False)]
