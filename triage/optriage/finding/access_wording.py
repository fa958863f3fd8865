"""Says in words where a bad memory access went."""

from optriage.base.text import count, shorten
from optriage.case.model import Tensor
from optriage.case.tree import value_at
from optriage.evidence.outcome import Access, DeviceReport, Outcome, Overrun
from optriage.finding.model import Finding

_VERBS = {"read": "Reads", "write": "Writes", "free": "Frees", "call": "Calls", None: "Accesses"}
REPORTED_FAULTS = {
    "bad-access": "bad access",
    "freed": "use after free",
    "uninitialized": "uninitialized read",
    "race": "race",
    "assert": "device assert",
    "failure": "device failure",
    "unwritten": "unwritten result",
    "barrier": "divergent barrier",
    "mask": "wrong mask",
    "stream": "wrong stream",
    "device": "wrong device",
    "launch": "unchecked failed launch",
}
_USES = {
    None: "",
    True: " The value is used.",
    False: " The value is not used, so a GPU may drop the load.",
}


def access_detail(outcome: Outcome) -> str | None:
    """Refines the kind `memory`: read, write, freed, or what a report calls the fault."""
    access, report = outcome.access, outcome.report
    if access.overrun and access.overrun.place == "freed":
        return "freed"
    if report:
        return report.access if report.fault == "bad-access" else report.fault
    return access.kind if access.kind in ("read", "write") else None


def report_sentence(report: DeviceReport) -> str:
    fault, text = REPORTED_FAULTS[report.fault].capitalize(), shorten(report.text, 160)
    return f'{fault}. {report.tool[0].upper()}{report.tool[1:]} reports "{text}".'


def access_sentence(finding: Finding) -> str:
    access = finding.outcome.access
    fault = _plain_sentence(finding, access)
    if access.kernel is None:
        return fault
    return f"A kernel {fault[0].lower()}{fault[1:]}{_USES[access.kernel.used]}"


def _plain_sentence(finding: Finding, access: Access) -> str:
    overrun, verb = access.overrun, _VERBS[access.kind]
    action = f"{verb} {count(access.size, 'byte')}" if access.size else verb
    if overrun is None:
        if access.kind == "free":
            return "Frees memory that is not allocated."
        if access.is_null:
            return f"{action if access.kernel else verb} through a null pointer."
        return f"{action if access.kernel else f'{verb} memory'} at an invalid address."
    block, distance = _block_name(finding, overrun), count(overrun.distance, "byte")
    if access.kind == "free":
        again = overrun.place == "freed"
        return f"Frees {block} twice." if again else f"Frees a pointer near {block}."
    if access.kernel and access.kernel.misaligned:
        return f"{action} at a misaligned address, {distance} into {block}."
    if overrun.place == "host":
        return f"{action} of {block if overrun.argument else 'a block'}, which is in host memory."
    if overrun.place == "device":
        part = f"{action.lower()} of" if access.size else verb.lower()
        return f"Host code {part} {block}, which is in device memory."
    if overrun.place == "freed":
        return f"{action} from {block} after it was freed."
    side = "past the end" if overrun.place == "after" else "before the start"
    adjacent = 0 if overrun.place == "after" else access.size or 1
    if overrun.distance <= adjacent:
        return f"{action} just {side} of {block}."
    return f"{action} at {distance} {side} of {block}."


def _block_name(finding: Finding, overrun: Overrun) -> str:
    if overrun.argument:
        tensor = value_at(finding.case, overrun.argument)
        if isinstance(tensor, Tensor):
            owner = value_at(finding.case, overrun.argument[:-1] or overrun.argument)
            dtype = getattr(owner, "dtype", tensor.dtype)
            return f"`{finding.argument}` ({dtype}{list(tensor.shape)})"
    if (access := finding.outcome.access.kernel) and access.space not in ("global", "constant"):
        return f"its {count(overrun.block_bytes, 'byte')} of {access.space} memory"
    what = "heap block" if overrun.owner == "heap" else "tensor"
    return f"an internal {overrun.block_bytes}-byte {what}"
