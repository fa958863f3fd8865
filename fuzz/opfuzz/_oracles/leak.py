"""A call that keeps more memory on every repeat."""

from opfuzz._oracles.evidence import Evidence
from optriage.finding.model import Kind


def judge(evidence: Evidence) -> Kind | None:
    outcome = evidence.outcome
    # The kernels that a borrowed operator calls answer for their leaks when called themselves.
    return "leak" if outcome.leaked and not outcome.borrowed else None
