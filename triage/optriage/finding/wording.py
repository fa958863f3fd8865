"""Says in words what a finding shows."""

from optriage.base.text import count, last_line, shorten
from optriage.case.model import Tensor
from optriage.case.tree import path_text, value_at
from optriage.evidence.error_messages import gist
from optriage.evidence.internal_asserts import read_assertion
from optriage.evidence.outcome import DeviceReport, Difference, Flaw, KernelAccess, Overrun, Product
from optriage.finding.conflicting_errors import conflict_in
from optriage.finding.model import NO_OPERATOR, Finding
from optriage.finding.signature import faulting_function, telling_functions

_VERBS = {"read": "Reads", "write": "Writes", "free": "Frees", "call": "Calls", None: "Accesses"}
_MESSAGE_WIDTH = 160
_LISTED_FRAMES = 5
_FLAWS = {
    "uninitialized": "uninitialized result",
    "outside-storage": "outside-storage result",
    "stray-read": "stray read",
    "stray-write": "stray write",
    "changed-input": "changed input",
}
_DEVICE_FAULTS = {
    "bad-access": "bad access",
    "freed": "use after free",
    "uninitialized": "uninitialized read",
    "race": "race",
    "assert": "device assert",
    "failure": "device failure",
}


def detail(finding: Finding) -> str | None:
    """The refinement of the kind `memory`."""
    outcome = finding.outcome
    if finding.kind != "memory":
        return None
    if outcome.overrun and outcome.overrun.place == "freed":
        return "freed"
    if report := outcome.report:
        return report.access if report.fault == "bad-access" else report.fault
    if outcome.flaw:
        return outcome.flaw.what.removeprefix("stray-")
    return outcome.access if outcome.access in ("read", "write") else None


def title(finding: Finding) -> str:
    """A few words that hold for the whole bucket."""
    outcome = finding.outcome
    if finding.kind == "internal-assert" and (assertion := read_assertion(outcome.message)):
        return shorten(f"{assertion.file}: {assertion.check}".rstrip(": "), 90)
    if finding.kind == "cryptic-error" and outcome.refused_launch:
        return f"failed launch of {_short(outcome.refused_launch.kernel)}"
    if finding.kind == "cryptic-error":
        said = gist(outcome.message)
        return shorten(f'"{said}"', 90) if said else "an error that gives no reason"
    if finding.mismatch == "rejects":
        return shorten(f'only {finding.torch_device} says "{gist(outcome.message)}"', 90)
    if outcome.phase == "use":
        return f"unusable result of {finding.case.operator}"
    site = (outcome.report and outcome.report.site) or faulting_function(finding)
    place = site or finding.case.operator
    if place == NO_OPERATOR:
        said = outcome.report.text if outcome.report else outcome.message.rpartition("\n")[2]
        return shorten(f"{_fault_name(finding)}: {said}".removesuffix(": "), 90)
    return f"{_fault_name(finding)} in {_short(place)}"


def _short(function: str) -> str:
    return function.removeprefix("at::native").removeprefix("::")


def listed_frames(finding: Finding) -> list[str]:
    """Innermost first, after the device's kernel or check where a report names one."""
    report = finding.outcome.report
    launch = finding.outcome.refused_launch
    on_device = [report.kernel, report.location] if report else [launch.kernel] if launch else []
    return list(dict.fromkeys(filter(None, on_device + telling_functions(finding))))[
        :_LISTED_FRAMES
    ]


def _fault_name(finding: Finding) -> str:
    outcome = finding.outcome
    if finding.kind in ("hang", "leak", "internal-assert"):
        return finding.kind
    if outcome.loads_in_vain:
        return "unused bad read"
    if outcome.report:
        return _DEVICE_FAULTS[outcome.report.fault]
    if outcome.flaw:
        return _FLAWS[outcome.flaw.what]
    if outcome.poisoned:
        return "lost device"
    if difference := outcome.difference:
        return f"wrong {'gradient' if difference.product.of == 'gradient' else difference.what}"
    if finding.mismatch:
        return "missing check" if finding.mismatch == "accepts" else "misleading error"
    if outcome.access == "free":
        return "bad free"
    if outcome.overrun:
        names = {"after": "overrun", "before": "underrun", "freed": "use after free"}
        return names.get(outcome.overrun.place, "host access to device memory")
    if outcome.stack_overflow:
        return "stack overflow"
    if outcome.null_access:
        return "null pointer"
    names = {"SIGSEGV": "bad address", "SIGFPE": "division fault", "SIGABRT": "abort"}
    return names.get(outcome.signal, outcome.signal) if outcome.signal else "exit"


def sentence(finding: Finding) -> str:
    if finding.outcome.phase == "use":
        fault = _fault_sentence(finding)
        return f"Returns a broken tensor. Using it {fault[0].lower()}{fault[1:]}"
    if finding.threshold is None:
        return _fault_sentence(finding)
    limit = f"It fails from size {finding.threshold:,}, and passes at {finding.threshold - 1:,}."
    return f"{_fault_sentence(finding)} {limit}"


def _quoted(message: str | None) -> str:
    said = gist(message or "") or (message or "").strip()
    return f'"{shorten(said, _MESSAGE_WIDTH)}"'


def _fault_sentence(finding: Finding) -> str:
    outcome = finding.outcome
    verb = _VERBS[outcome.access]
    if finding.kind == "hang":
        return "Does not return, though no size or finite value is large."
    if finding.kind == "leak":
        when = f" that is rejected with {_quoted(outcome.message)}" * (outcome.ending == "raised")
        return f"Leaks about {count(outcome.leaked, 'byte')} on every call{when}."
    if finding.kind == "internal-assert":
        return _assertion_sentence(outcome.message)
    if finding.kind == "cryptic-error":
        return f"Raises {_quoted(outcome.message)}: {finding.why}."
    if outcome.kernel_access:
        return _kernel_sentence(finding, outcome.kernel_access)
    if outcome.report:
        return _report_sentence(outcome.report)
    if outcome.poisoned:
        return f"Leaves the device unusable, with {_quoted(outcome.message)}."
    if outcome.flaw:
        return _flaw_sentence(outcome.flaw)
    if outcome.difference:
        return _difference_sentence(finding, outcome.difference)
    if finding.mismatch:
        return _mismatch_sentence(finding)
    if outcome.overrun:
        return _overrun_sentence(finding, outcome.overrun)
    if outcome.access == "free":
        return "Frees memory that is not allocated."
    if outcome.stack_overflow:
        return "Overflows the stack."
    if outcome.null_access:
        return f"{verb} through a null pointer."
    if outcome.signal in ("SIGSEGV", "SIGBUS"):
        return f"{verb} memory at an invalid address."
    if outcome.signal == "SIGFPE":
        return "Divides an integer by zero, or the lowest integer by -1."
    if outcome.signal is None:
        return f"Ends the process with exit status {outcome.exit_status}."
    last_words = shorten(last_line(outcome.message).strip(), _MESSAGE_WIDTH)
    ending = "Aborts" if outcome.signal == "SIGABRT" else f"Dies with {outcome.signal}"
    return f"{ending}: {last_words}" if last_words else f"{ending}."


def _kernel_sentence(finding: Finding, access: KernelAccess) -> str:
    outcome, overrun = finding.outcome, finding.outcome.overrun
    action = f"{_VERBS[outcome.access]} {count(outcome.access_bytes or 0, 'byte')}"
    if overrun and access.misaligned:
        where = f"{count(overrun.distance, 'byte')} into {_block_name(finding, overrun)}"
        fault = f"{action} at a misaligned address, {where}."
    elif overrun and overrun.place == "host":
        block = _block_name(finding, overrun) if overrun.argument else "a block"
        fault = f"{action} of {block}, which is in host memory."
    elif overrun:
        fault = _overrun_sentence(finding, overrun)
    else:
        where = "through a null pointer" if outcome.null_access else "at an invalid address"
        fault = f"{action} {where}."
    uses = {
        True: " The value is used.",
        False: " The value is not used, so a GPU may drop the load.",
    }
    return (
        f"A kernel {fault[0].lower()}{fault[1:]}{'' if access.used is None else uses[access.used]}"
    )


def _report_sentence(report: DeviceReport) -> str:
    fault, text = _DEVICE_FAULTS[report.fault].capitalize(), shorten(report.text, _MESSAGE_WIDTH)
    return f'{fault}. {report.tool[0].upper()}{report.tool[1:]} reports "{text}".'


def _flaw_sentence(flaw: Flaw) -> str:
    if flaw.what == "changed-input":
        return (
            f"Changes `{path_text(flaw.argument)}`, which its schema does not say that it writes."
        )
    if flaw.what == "stray-write":
        return f"Writes outside the storage of `{path_text(flaw.argument)}`."
    result = f"Result {flaw.result}" if flaw.results > 1 else "The result"
    if flaw.what == "outside-storage":
        return f"{result} has sizes and strides that reach outside its storage."
    source = (
        "the memory around the arguments" if flaw.what == "stray-read" else "uninitialized memory"
    )
    return f"{result} depends on {source}."


def _product_name(product: Product) -> str:
    if product.of == "result":
        return f"Result {product.path[0]}" if product.path else "The result"
    name = f"`{path_text(product.path)}`"
    return f"The gradient of {name}" if product.of == "gradient" else f"Afterwards {name}"


def _difference_sentence(finding: Finding, difference: Difference) -> str:
    reference = finding.outcome.reference
    strided = reference is not None and reference.against == "contiguous"
    other = "contiguous copies of the arguments give" if strided else "the CPU gives"
    other = f"`{reference.function}` gives" if reference and reference.function else other
    actual, expected = difference.actual, difference.expected
    if difference.what == "count":
        return f"Gives {actual} results where {other} {expected}."
    actual += f" at {list(difference.index)}" * bool(difference.index)
    noun = f"{difference.what} " * (difference.what in ("shape", "dtype"))
    return f"{_product_name(difference.product)} has {noun}{actual} where {other} {expected}."


def _mismatch_sentence(finding: Finding) -> str:
    outcome = finding.outcome
    if finding.mismatch == "rejects":
        return f"Rejects a call that the CPU accepts, with {_quoted(outcome.message)}."
    if found := conflict_in(finding):
        stated, true = (f'"{found.words} {number}"' for number in (found.stated, found.true))
        return f"Its error says {stated} where the CPU rightly says {true}."
    cpu_error = outcome.reference.error if outcome.reference else None
    return f"Accepts a call that the CPU rejects with {_quoted(cpu_error)}."


def _assertion_sentence(message: str) -> str:
    assertion = read_assertion(message)
    if not assertion:
        return f"Fails an internal assert: {shorten(message, _MESSAGE_WIDTH)}"
    start = f"Fails the internal assert `{assertion.condition}` ({assertion.file}:{assertion.line})"
    explanation = shorten(assertion.explanation, _MESSAGE_WIDTH)
    return f"{start}: {explanation}" if explanation else f"{start}."


def _overrun_sentence(finding: Finding, overrun: Overrun) -> str:
    outcome, block = finding.outcome, _block_name(finding, overrun)
    if outcome.access == "free":
        again = overrun.place == "freed"
        return f"Frees {block} twice." if again else f"Frees a pointer near {block}."
    action = _VERBS[outcome.access]
    if outcome.access_bytes:
        action += f" {count(outcome.access_bytes, 'byte')}"
    if overrun.place == "device":
        return f"Host code {action.lower()} of {block}, which is in device memory."
    if overrun.place == "freed":
        return f"{action} from {block} after it was freed."
    side = "past the end" if overrun.place == "after" else "before the start"
    adjacent = 0 if overrun.place == "after" else outcome.access_bytes or 1
    if overrun.distance <= adjacent:
        return f"{action} just {side} of {block}."
    return f"{action} at {count(overrun.distance, 'byte')} {side} of {block}."


def _block_name(finding: Finding, overrun: Overrun) -> str:
    if overrun.argument:
        tensor = value_at(finding.case, overrun.argument)
        if isinstance(tensor, Tensor):
            owner = value_at(finding.case, overrun.argument[:-1] or overrun.argument)
            dtype = getattr(owner, "dtype", tensor.dtype)
            return f"`{finding.argument}` ({dtype}{list(tensor.shape)})"
    if (access := finding.outcome.kernel_access) and access.space not in ("global", "constant"):
        return f"its {count(overrun.block_bytes, 'byte')} of {access.space} memory"
    what = "heap block" if overrun.owner == "heap" else "tensor"
    return f"an internal {overrun.block_bytes}-byte {what}"
