"""Says in words what the simulated GPU has found in a kernel, and where."""

import re

from optriage.case.tree import path_text, tensors
from optriage.evidence.outcome import DeviceReport, KernelSite, Product
from optriage.finding.model import Finding

_RACE = re.compile(r"race: (\w+) (\w+) of (\d+ bytes) at \d+ bytes into .*?(?:tensor (\d+)\))?$")
_OTHERS = {
    "used": "It is used",
    "skipped": "They go on",
    "another is reached": "Another is reached",
}


def _product_text(product: Product) -> str:
    if product.of == "result":
        return f"result {product.path[0]}" if product.path else "the result"
    name = f"`{path_text(product.path)}`"
    return f"the gradient of {name}" if product.of == "gradient" else name


def _race_sentence(finding: Finding, report: DeviceReport, race: re.Match[str]) -> str:
    space, access, size, label = race.groups()
    arguments, site = tensors(finding.case), report.at or KernelSite()
    is_named = label and int(label) < len(arguments)
    memory = f"`{path_text(arguments[int(label)][0])}`" if is_named else f"{space} memory"
    if finding.detectors.setting == "reserved" and max(t.numel for _, t in arguments) >> 30:
        return f"Two threads write the same {size} of {memory}: an index wraps around."
    first, other = (
        "An atomic" if access == "atomic" else f"A {access}",
        site.relation.removeprefix("against "),
    )
    return f"{first} of {size} of {memory} races with {other} by another thread."


def hazard_sentence(finding: Finding, report: DeviceReport) -> str:
    """Words a report of the simulator's that is about no bad access."""
    if race := _RACE.match(report.text):
        return _race_sentence(finding, report, race)
    if report.fault == "launch":
        return "A launch fails, and the call returns with no error."
    target = _product_text(report.product) if report.product else "what the host reads"
    if report.fault == "unwritten":
        return f"No thread writes some of {target}."
    said = report.text.partition(": ")[2].replace("reaches a result", f"reaches {target}")
    return f"{said[:1].upper()}{said[1:]}."


def site_lines(report: DeviceReport, site: KernelSite) -> list[str]:
    """Names the kernel, the thread, the launch, and the other party to the fault."""
    lines = [f"In {report.kernel}{site.thread and f', by {site.thread}'}."]
    if site.relation:
        start = _OTHERS.get(site.relation) or f"The other {site.relation.split()[-1]} is"
        parts = (
            site.other_source and f"at {site.other_source}",
            site.other_thread and f"by {site.other_thread}",
        )
        lines += [f"{start} {', '.join(filter(None, parts))}."] * any(parts)
    return lines + [f"Launched with {site.launch}."] * bool(site.launch)
