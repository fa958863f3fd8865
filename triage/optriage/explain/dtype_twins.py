"""Finds the same bug under another signature, by changing nothing but a floating dtype.

A compiler inlines a kernel for one dtype and not for the next, and float32 often has a kernel of
its own. One missing check then faults in different functions.
"""

from collections.abc import Iterator

from optriage.case.tree import swap_dtype, tensors
from optriage.finding.model import CRASH_KINDS, Finding
from optriage.finding.runner import QUICK_SECONDS, Runner, Trial
from optriage.oracle.signature import signature

_FLOATING = ("float32", "float64", "bfloat16", "float16")


def _symptom(finding: Finding) -> tuple[object, ...]:
    outcome = finding.outcome
    return finding.kind, outcome.death.signal, outcome.access.kind, outcome.phase, finding.argument


def dtype_twins(minimized: Finding, runner: Runner) -> Iterator[Finding]:
    """Yields a minimized finding in other dtypes. A larger case may hold a second bug."""
    if (
        minimized.kind not in CRASH_KINDS
        or len(minimized.cases) > 1
        or minimized.outcome.ending != "died"
    ):
        return
    present = {tensor.dtype for _, tensor in tensors(minimized.case)} & set(_FLOATING)
    if len(present) != 1:  # with several, the mix may be the bug
        return
    (old,) = present
    fresh, on_cpu = not runner.capabilities.restarts_slowly, minimized.device == "cpu"
    for new in (dtype for dtype in _FLOATING if dtype != old):
        case = swap_dtype(minimized.case, old, new)
        trial = Trial((case,), minimized.detectors, fresh, QUICK_SECONDS, on_cpu)
        twin = runner.run(trial).finding
        if (
            twin
            and twin.device == minimized.device
            and _symptom(twin) == _symptom(minimized)
            and signature(twin) != signature(minimized)
        ):
            yield twin
