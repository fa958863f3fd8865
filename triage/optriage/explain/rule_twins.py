"""Finds the same wrong result under another check's signature.

A kernel with a wrong tail also differs from its decomposition, and from itself without SIMD.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from optriage.finding.model import Finding
from optriage.finding.runner import QUICK_SECONDS, Runner, Trial

# They all hold the operator's own result against another.
_OF_RESULTS = (
    "contiguous",
    "forms",
    "position",
    "execution",
    "width",
    "decompositions",
    "contract",
)


def _wrong_thing(finding: Finding) -> object:
    difference = finding.outcome.difference
    return finding.kind == "wrong-result" or (difference and difference.rule)


def rule_twins(minimized: Finding, runner: Runner) -> Iterator[Finding]:
    """Yields what other checks make of a minimized finding. A larger case may hold two bugs."""
    is_compared = minimized.outcome.difference and minimized.check in _OF_RESULTS
    if not is_compared or len(minimized.cases) > 1:
        return
    for check in (name for name in _OF_RESULTS if name != minimized.check):
        # `contiguous` looks only at calls that are inspected.
        detectors = replace(minimized.detectors, inspect=True, audit=True, check=check, rule="")
        trial = Trial(minimized.cases, detectors, False, QUICK_SECONDS, minimized.device == "cpu")
        for twin in runner.run(trial).findings:
            if twin.check == check and _wrong_thing(twin) == _wrong_thing(minimized):
                yield twin
