"""Whether a bug is fixed or has come back, from when and on which torch it failed and passed."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple


class Sighting(NamedTuple):
    """Ordered by version first: a failure on an older torch says nothing against a fix."""

    version: tuple[int, ...]
    time: float
    fails: bool
    finding: str


def version_key(torch: str) -> tuple[int, ...]:
    """Local and pre-release parts are left out, so that a rebuilt checkout counts by its time."""
    release = re.match(r"\d+(?:\.\d+)*", torch)
    return tuple(map(int, release[0].split("."))) if release else ()


def fate(sightings: Iterable[Sighting]) -> Literal["fixed", "regressed"] | None:
    ordered = sorted(sightings)
    if ordered and not any({s.finding: s.fails for s in ordered}.values()):
        return "fixed"
    history = "".join("F" if sighting.fails else "P" for sighting in ordered)
    return "regressed" if re.search("FP+F", history) else None
