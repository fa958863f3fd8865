"""Reads the details of what native/cudasim prints: where an access went, and a refused launch."""

import re
from typing import Any

from optriage.case.model import Case
from optriage.case.tree import tensors
from optriage.evidence.device_reports import SIMULATED_ACCESS, SIMULATED_KERNEL, kernel_name
from optriage.evidence.kernel_sites import read_kernel_site
from optriage.evidence.outcome import Access, KernelAccess, Overrun, RefusedLaunch

# What it says when it could not run all that it was given.
INCOMPLETE = re.compile(r"^cudasim: (?:cannot go on: |(?=skipping))(.*)", re.MULTILINE)

_PLACE = re.compile(
    r"at (?P<distance>\d+) bytes (?P<side>past the end of|before the start of|into) "
    r"(?:a )?(?P<bytes>\d+)"
)
_ADDRESS = re.compile(r"at address (0x[0-9a-f]+)")
_LABEL = re.compile(r"\(tensor (\d+)\)")
_THREAD = re.compile(r"thread \([\d,]+\) of block \([\d,]+\)")
_REFUSAL = re.compile(rf"cudasim: refused a launch with (?P<launch>[^\n]*){SIMULATED_KERNEL}")
_SIDES = {"past the end of": "after", "before the start of": "before", "into": "device"}


def _overrun(place: str, case: Case | None) -> Overrun | None:
    label, arguments = _LABEL.search(place), tensors(case) if case else []
    path = arguments[int(label[1])][0] if label and int(label[1]) < len(arguments) else ()
    owner: Any = "argument" if path else "tensor"
    if found := _PLACE.match(place):
        side: Any = "freed" if "was freed" in place else _SIDES[found["side"]]
        return Overrun(side, int(found["distance"]), int(found["bytes"]), owner, path)
    return Overrun("host", 0, 0, owner, path) if "in host memory" in place else None


def read_access(text: str, case: Case | None) -> Access | None:
    """Reads where a kernel's bad access went. The running `case` names the argument."""
    found = next(filter(None, (re.search(pattern, text) for pattern in SIMULATED_ACCESS)), None)
    if found is None:
        return None
    place, thread = found["place"], _THREAD.search(found[0])
    address = _ADDRESS.match(place)
    kernel = KernelAccess(
        space=found["space"],
        misaligned=found["trouble"] == "misaligned",
        used=not place.endswith("not used") if "its value is" in place else None,
        thread=thread[0] if thread else "",
    )
    return Access(
        "read" if found["access"] == "read" else "write",
        int(found["bytes"]),
        int(address[1], 16) if address else None,
        _overrun(place, case),
        kernel=kernel,
    )


def read_refused_launch(text: str) -> RefusedLaunch | None:
    found = _REFUSAL.search(text)
    if found is None:
        return None
    source = read_kernel_site(text[found.start() :]).source
    return RefusedLaunch(kernel_name(found["kernel"]), found["launch"], source)
