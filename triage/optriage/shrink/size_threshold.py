"""For a fault that needs a large size, finds the lowest size at which it shows."""

from collections.abc import Iterator

from msgspec.structs import replace

from optriage.case.tree import sizes_in, with_sizes
from optriage.confirm.rerun import Rerunner
from optriage.finding.model import SLOW_KINDS, Finding
from optriage.finding.runner import Trial
from optriage.oracle.signature import signature

_SMALLEST_LIMIT = 256


def _likely_limits(size: int) -> Iterator[int]:
    """Yields sizes at which an integer type or a grid ends, which is where most limits are."""
    power = 1 << (size.bit_length() - 1)
    yield from (power + 1, power, power - 1)


def _fault(finding: Finding) -> tuple[str, ...]:
    return signature(finding), finding.kind, finding.argument


def with_threshold(finding: Finding, rerunner: Rerunner, deadline: float) -> Finding:
    """Finds a size at which it fails, and passes with one less, if there is time to tell."""
    size = failing = max(sizes_in(finding.case), default=0)
    if size < _SMALLEST_LIMIT or len(finding.cases) > 1 or finding.kind in SLOW_KINDS:
        return finding
    best, passing, guesses = finding, 0, _likely_limits(size)
    while failing - passing > 1:
        if rerunner.runner.clock() > deadline:
            return best
        tried = next((n for n in guesses if passing < n < failing), (passing + failing) // 2)
        case = with_sizes(finding.case, {size: tried})
        trial = Trial((case,), finding.detectors, fresh=False, on_cpu=rerunner.on_cpu)
        outcome, findings = rerunner.runner.run(trial)
        if found := next((one for one in findings if _fault(one) == _fault(finding)), None):
            best, failing = found, tried
        elif outcome.ending == "returned" and not findings:
            passing = tried
        else:  # at this size it neither passes nor fails alike
            return best
    return replace(best, threshold=failing)
