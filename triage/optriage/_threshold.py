"""For a fault that needs a large size, finds the lowest size at which it shows."""

import time
from collections.abc import Iterator

from msgspec.structs import replace

from optriage._confirm import Replayer
from optriage._finding import Finding
from optriage._tree import tensors, with_size

_SMALLEST_LIMIT = 256


def largest_size(finding: Finding) -> int:
    return max((size for _, t in tensors(finding.case) for size in t.shape), default=0)


def _likely_limits(size: int) -> Iterator[int]:
    """A limit is nearly always where an integer type or a grid ends."""
    power = 1 << (size.bit_length() - 1)
    yield from (power + 1, power, power - 1)


def with_threshold(finding: Finding, replayer: Replayer, deadline: float) -> Finding:
    """The finding at a size where it fails, and passes with one less, if there is time to tell."""
    size = failing = largest_size(finding)
    if size < _SMALLEST_LIMIT or len(finding.cases) > 1 or finding.kind == "hang":
        return finding
    best, passing, guesses = finding, 0, _likely_limits(size)
    while failing - passing > 1:
        if time.monotonic() > deadline:
            return best
        tried = next((n for n in guesses if passing < n < failing), (passing + failing) // 2)
        case = with_size(finding.case, size, tried)
        found = replayer.fails((case,), finding.detectors, fresh=False, seconds=1)
        if found and found.kind == finding.kind and found.argument == finding.argument:
            best, failing = found, tried
        elif found:  # it still fails, though in a way that tells less
            return best
        else:
            passing = tried
    return replace(best, threshold=failing)
