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
    """Orders versions without local and pre-release parts, so a rebuild counts by its time."""
    release = re.match(r"\d+(?:\.\d+)*", torch)
    return tuple(map(int, release[0].split("."))) if release else ()


def fate(sightings: Iterable[Sighting]) -> Literal["fixed", "regressed"] | None:
    failing: set[str] = set()
    state: Literal["fixed", "regressed"] | None = None
    for sighting in sorted(sightings):
        if sighting.fails:
            failing.add(sighting.finding)
            state = state and "regressed"
        elif sighting.finding in failing:
            failing.remove(sighting.finding)
            state = state if failing else "fixed"
    return state


def passing(sightings: Iterable[Sighting]) -> set[str]:
    """Returns the findings whose last word is a pass."""
    last = {sighting.finding: sighting.fails for sighting in sorted(sightings)}
    return {finding for finding, fails in last.items() if not fails}
