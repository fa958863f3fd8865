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
    difference, cases = minimized.outcome.difference, minimized.cases
    if not difference or minimized.check not in (*_OF_RESULTS, "reference") or len(cases) > 1:
        return
    others = [name for name in _OF_RESULTS if name != minimized.check]
    if minimized.check == "reference" and difference.product.of == "gradient":
        others, cases = ["derivatives"], (replace(minimized.case, backward=False),)
    for check in others:
        # `contiguous` looks only at calls that are inspected.
        detectors = replace(minimized.detectors, inspect=True, audit=True, check=check, rule="")
        trial = Trial(cases, detectors, False, QUICK_SECONDS, minimized.device == "cpu")
        for twin in runner.run(trial).findings:
            if twin.check == check and _wrong_thing(twin) == _wrong_thing(minimized):
                yield twin
