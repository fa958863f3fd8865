"""Reads where in a kernel a report of native/cudasim places its fault."""

import re

from optriage.evidence.outcome import KernelSite

_MOST_LINES = 6
_MORE = re.compile(r"cudasim: {3}(.*)")
_THREAD = re.compile(r"thread \([\d,]+\) of block \([\d,]+\)")
_RELATION = re.compile(r"(against an? \w+|used|skipped|another is reached) (?:by|in) ")


def read_kernel_site(report: str) -> KernelSite:
    """Reads the lines that follow the first of `report`."""
    fields: dict[str, str] = {}
    side = ""
    for line in report.split("\n", _MOST_LINES)[1:_MOST_LINES]:
        if not (more := _MORE.search(line)):
            break
        said = more[1].rstrip()
        if relation := _RELATION.match(said):
            fields["relation"], side = relation[1], "other_"
        if said.startswith("at "):
            fields[f"{side}source"] = said.removeprefix("at ")
        elif said.startswith("launched with "):
            fields["launch"] = said.removeprefix("launched with ")
        elif thread := _THREAD.search(said):
            fields[f"{side}thread"] = thread[0]
    return KernelSite(**fields)
