"""Writes a reproducer: a script that needs only torch and the standard library."""

import re
import shlex
import textwrap
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from optriage.base.text import indented, printable
from optriage.case.call_text import LINE_WIDTH
from optriage.case.public_source import FUNCTIONAL
from optriage.case.schema import Operator
from optriage.case.source import CallWriter, callee_source
from optriage.checks import check_of
from optriage.checks.base.check import RETURNED
from optriage.environment.loads import Loads, stored_loads
from optriage.finding.model import Finding, Form
from optriage.finding.visibility import sanitizer_tool
from optriage.oracle.judging import sentence

_SANITIZER_COMMAND = "PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer"
_MAY_USE_CUDNN = re.compile(
    r"::(?:_?conv(?!ert)|_?batch_norm(?:_impl|_with|_no|_backward$|$)|instance_norm|ctc_loss|cudnn"
    r"|(?:rnn_\w{4}|lstm|gru)\.|grid_sampler$|_use_cudnn|(?:_fused_sdp|scaled_dot_product))"
)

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


def replay_flags(finding: Finding, loads: Loads) -> list[str]:
    detectors, device = finding.detectors, finding.profile.name
    if detectors.checker:
        # A device of the user's own is known only once it is loaded.
        needed = [] if finding.profile.built_in else loads.flags
        return ["--device", device, *chain(*needed), "--checker", detectors.checker]
    flags = ["--device", device] if finding.profile.simulated else []
    if flags and finding.outcome.ending not in ("died", "timed-out"):  # no guard page was met
        return flags
    if detectors.guard != "end":
        flags += ["--guard", detectors.guard]
    return flags + (["--aligned"] if detectors.aligned else [])


def replay_command(finding: Finding, loads: Loads) -> str:
    return shlex.join(["opfuzz", "replay", *replay_flags(finding, loads), "repro.py"])


def readiness_statements(finding: Finding, operator: Operator) -> list[str]:
    """Writes statements that raise if the device or function is missing, which is no fix."""
    via = finding.case.via
    function = via.function if via else callee_source(operator)
    return [f"torch.empty(1, device={finding.torch_device!r}), {function}  # both have to be there"]


def device_statements(finding: Finding) -> list[str]:
    """Writes statements that make a real GPU take the path that the simulated one took."""
    may_differ = any(_MAY_USE_CUDNN.search(case.operator) for case in finding.cases)
    needed = finding.profile.simulated and may_differ
    return ["torch.backends.cudnn.enabled = False"] if needed else []


def earlier_statements(finding: Finding, operator: Callable[[str], Operator]) -> list[str]:
    lines = []
    for before in finding.cases[:-1]:
        call = CallWriter(before, operator(before.operator), finding.torch_device).statements()
        lines += ["try:", *indented(call), "except Exception:", "    pass"]
    return lines


class Script(NamedTuple):
    """Its lines, in the parts that a regression test arranges in its own way."""

    comments: list[str]
    imports: list[str]
    loads: list[str]
    setup: list[str]  # helpers and earlier calls
    failing: list[str]
    cleanup: str  # a function that a test has to call afterwards

    @property
    def text(self) -> str:
        return (
            "\n".join([*self.comments, *self.imports, *self.loads, *self.setup, *self.failing])
            + "\n"
        )


def _advice(finding: Finding, form: Form, loads: Loads) -> list[str]:
    """Says how to run the script, where plain Python will not do."""
    command = replay_command(finding, loads)
    if not finding.profile.simulated:
        return [f"Plain Python may not notice. Run: {command}"] if form == "opfuzz" else []
    advice = [f"Found on a simulated GPU. With no GPU, run: {command}"]
    if tool := sanitizer_tool(finding):
        flag = "" if tool == "memcheck" else f" --tool {tool}"
        advice.append(f"A GPU may not notice without: {_SANITIZER_COMMAND}{flag} python repro.py")
    return advice


def script_parts(
    finding: Finding, form: Form, operator: Callable[[str], Operator], loads: Loads
) -> Script:
    check, case, overrun = check_of(finding), finding.case, finding.outcome.access.overrun
    if (contrast := finding.outcome.contrast) and contrast.is_fix:
        loads = stored_loads(contrast.other_loads)
    said = f"{sentence(finding).removesuffix('.')}. Expected: {check.expected_failure(finding)}."
    comments = [line for text in (said, *_advice(finding, form, loads)) for line in comment(text)]
    guarded, setup = [], []
    if form == "guarded" and overrun:
        setup += guard_helper(at_start=overrun.place == "before").split("\n")
        guarded = [overrun.argument]
    setup += device_statements(finding) + earlier_statements(finding, operator)
    call = CallWriter(case, operator(case.operator), finding.torch_device, guarded).statements()
    call += finding.profile.waiting_statements(finding.outcome.device.late)
    failing = check.script(finding, operator(case.operator), call)
    imports = [f"import {', '.join([*failing.imports, 'torch'])}"]
    if any(one.via and one.via.function.startswith(FUNCTIONAL) for one in finding.cases):
        imports.append(f"import {FUNCTIONAL} as F")
    if failing.has_subprocess:
        setup.append(f"preamble = {[*imports, *loads.statements]!r}")
    code = imports, loads.statements, setup, failing.statements
    return Script(comments, *code, failing.cleanup)


def write_script(
    finding: Finding, form: Form, operator: Callable[[str], Operator], loads: Loads
) -> str:
    text = script_parts(finding, form, operator, loads).text
    exits = finding.outcome.death.exit_status is not None
    return f"{text}print({RETURNED!r})\n" if exits else text


def comment(text: str, width: int = LINE_WIDTH) -> list[str]:
    # A first line that mentions "coding:" would choose the script's encoding.
    safe = printable(text).replace("coding:", "coding :").replace("coding=", "coding =")
    return [f"# {line}" for line in textwrap.wrap(safe, width - 2, break_on_hyphens=False)]
