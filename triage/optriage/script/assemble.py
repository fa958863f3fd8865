"""Writes a reproducer: a script that needs only torch and the standard library."""

import re
import shlex
import textwrap
from collections.abc import Callable
from typing import NamedTuple

from optriage.base.text import indented, printable
from optriage.case.schema import Operator
from optriage.case.source import FUNCTIONAL, LINE_WIDTH, CallWriter, callee_source
from optriage.environment.loads import as_flags, load_statements
from optriage.finding.model import Finding, Form
from optriage.finding.runner import HANG_SECONDS
from optriage.finding.wording import sentence
from optriage.script.assertions import checking_statements, waiting_statements

RETURNED = "the call returned"
_SANITIZER_COMMAND = "PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer python repro.py"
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


def replay_flags(finding: Finding, loads: tuple[str, ...]) -> list[str]:
    detectors, device = finding.detectors, finding.profile.name
    if detectors.checker:
        # A device of the user's own is known only once it is loaded.
        needed = () if finding.profile.built_in else loads
        return ["--device", device, *as_flags(needed), "--checker", detectors.checker]
    flags = ["--device", device] * finding.profile.simulated
    if flags and finding.outcome.ending not in ("died", "timed-out"):  # no guard page was met
        return flags
    flags += ["--guard", detectors.guard] * (detectors.guard != "end")
    return flags + ["--aligned"] * detectors.aligned


def replay_command(finding: Finding, loads: tuple[str, ...]) -> str:
    return shlex.join(["opfuzz", "replay", *replay_flags(finding, loads), "repro.py"])


def is_asserted(finding: Finding) -> bool:
    """Whether the script has to check for the fault, as the call itself shows nothing amiss."""
    outcome = finding.outcome
    quiet = outcome.ending == "returned" and not outcome.report
    return quiet or finding.kind == "leak" or finding.mismatch == "facts"


def _stated_failure(finding: Finding) -> str:
    if finding.kind == "hang":
        return f"stopped after {HANG_SECONDS:g} s"
    if is_asserted(finding):
        return "AssertionError"
    if finding.outcome.kernel_access:
        return "a report of that access"
    if finding.outcome.ending == "raised":
        return "that error"
    if finding.outcome.ending == "returned":
        return "that report"
    return finding.outcome.signal or "no output"


def readiness_statements(finding: Finding, operator: Operator) -> list[str]:
    """They raise where the device or the function is missing, which must not pass for a fix."""
    via = finding.case.via
    function = via.function if via else callee_source(operator)
    return [f"torch.empty(1, device={finding.torch_device!r}), {function}  # both have to be there"]


def device_statements(finding: Finding) -> list[str]:
    """They make a real GPU take the path that the simulated one took."""
    may_differ = any(_MAY_USE_CUDNN.search(case.operator) for case in finding.cases)
    return ["torch.backends.cudnn.enabled = False"] * (finding.profile.simulated and may_differ)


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

    @property
    def text(self) -> str:
        return (
            "\n".join([*self.comments, *self.imports, *self.loads, *self.setup, *self.failing])
            + "\n"
        )


def _advice(finding: Finding, form: Form, loads: tuple[str, ...]) -> list[str]:
    """How to run the script, where plain Python will not do."""
    command = replay_command(finding, loads)
    if not finding.profile.simulated:
        return [f"Plain Python may not notice. Run: {command}"] * (form == "opfuzz")
    on_gpu = [f"A GPU may not notice without: {_SANITIZER_COMMAND}"]
    return [f"Found on a simulated GPU. With no GPU, run: {command}"] + on_gpu * bool(
        finding.outcome.kernel_access
    )


def script_parts(
    finding: Finding, form: Form, operator: Callable[[str], Operator], loads: tuple[str, ...]
) -> Script:
    comments = comment(
        f"{sentence(finding).removesuffix('.')}. Expected: {_stated_failure(finding)}."
    )
    comments += [line for advice in _advice(finding, form, loads) for line in comment(advice)]
    case, flaw = finding.case, finding.outcome.flaw
    needs = ["faulthandler"] * (finding.kind == "hang")
    needs += ["ctypes"] * bool(flaw and flaw.what == "uninitialized")
    if finding.kind == "leak":
        needs += [*["contextlib"] * (finding.outcome.ending == "raised"), "ctypes", "gc"]
    needs += ["re"] * (finding.mismatch == "facts")
    imports = [f"import {', '.join([*needs, 'torch'])}"]
    if any(one.via and one.via.function.startswith(FUNCTIONAL) for one in finding.cases):
        imports.append(f"import {FUNCTIONAL} as F")
    overrun, guarded, setup = finding.outcome.overrun, [], []
    if form == "guarded" and overrun:
        setup += guard_helper(at_start=overrun.place == "before").split("\n")
        guarded = [overrun.argument]
    setup += device_statements(finding) + earlier_statements(finding, operator)
    if finding.kind == "hang":
        setup.append(f"faulthandler.dump_traceback_later({HANG_SECONDS:g}, exit=True)")
    writer = CallWriter(case, operator(case.operator), finding.torch_device, guarded)
    checking = checking_statements(finding, operator(case.operator))
    failing = checking or writer.statements() + waiting_statements(finding)
    return Script(comments, imports, load_statements(loads), setup, failing)


def write_script(
    finding: Finding, form: Form, operator: Callable[[str], Operator], loads: tuple[str, ...]
) -> str:
    text = script_parts(finding, form, operator, loads).text
    return text + f"print({RETURNED!r})\n" * (finding.outcome.exit_status is not None)


def comment(text: str, width: int = LINE_WIDTH) -> list[str]:
    # A first line that mentions "coding:" would choose the script's encoding.
    safe = printable(text).replace("coding:", "coding :").replace("coding=", "coding =")
    return [f"# {line}" for line in textwrap.wrap(safe, width - 2, break_on_hyphens=False)]
