"""Says in words what a finding shows."""

from optriage._assertion import read_assertion
from optriage._case import Tensor
from optriage._finding import Finding
from optriage._outcome import Overrun
from optriage._signature import faulting_function
from optriage._text import count, shorten
from optriage._tree import value_at

_VERBS = {"read": "Reads", "write": "Writes", "free": "Frees", "call": "Calls", None: "Accesses"}
_MESSAGE_WIDTH = 160


def detail(finding: Finding) -> str | None:
    """The refinement of the kind `memory`."""
    outcome = finding.outcome
    if finding.kind != "memory":
        return None
    if outcome.flaw:
        return outcome.flaw.what
    if outcome.overrun and outcome.overrun.place == "freed":
        return "freed"
    return outcome.access if outcome.access in ("read", "write") else None


def title(finding: Finding) -> str:
    """A few words that hold for the whole bucket."""
    outcome = finding.outcome
    if finding.kind == "internal-assert" and (assertion := read_assertion(outcome.message)):
        return shorten(f"{assertion.file}: {assertion.check}".rstrip(": "), 90)
    place = faulting_function(finding) or finding.case.operator
    return f"{_fault_name(finding)} in {place.removeprefix('at::native').removeprefix('::')}"


def _fault_name(finding: Finding) -> str:
    outcome = finding.outcome
    if finding.kind in ("hang", "internal-assert"):
        return finding.kind
    if outcome.flaw:
        return f"{outcome.flaw.what} result"
    if outcome.access == "free":
        return "bad free"
    if outcome.overrun:
        names = {"after": "overrun", "before": "underrun", "freed": "use after free"}
        return names[outcome.overrun.place]
    if outcome.stack_overflow:
        return "stack overflow"
    if outcome.null_access:
        return "null pointer"
    names = {"SIGSEGV": "bad address", "SIGFPE": "division fault", "SIGABRT": "abort"}
    return names.get(outcome.signal, outcome.signal) if outcome.signal else "exit"


def sentence(finding: Finding) -> str:
    outcome = finding.outcome
    verb = _VERBS[outcome.access]
    if finding.kind == "hang":
        return "Does not return, though no size or finite value is large."
    if finding.kind == "internal-assert":
        return _assertion_sentence(outcome.message)
    if flaw := outcome.flaw:
        result = f"Result {flaw.result}" if flaw.results > 1 else "The result"
        if flaw.what == "uninitialized":
            return f"{result} depends on uninitialized memory."
        return f"{result} has sizes and strides that reach outside its storage."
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
    last_words = shorten(outcome.message.strip().rpartition("\n")[2].strip(), _MESSAGE_WIDTH)
    ending = "Aborts" if outcome.signal == "SIGABRT" else f"Dies with {outcome.signal}"
    return f"{ending}: {last_words}" if last_words else f"{ending}."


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
    what = "heap block" if overrun.owner == "heap" else "tensor"
    return f"an internal {overrun.block_bytes}-byte {what}"
