"""A check that torch's authors believed no input could fail."""

from opfuzz._oracles.evidence import Evidence
from optriage.evidence.internal_asserts import MARKER
from optriage.finding.model import Kind


def judge(evidence: Evidence) -> Kind | None:
    failed = MARKER in evidence.outcome.message and evidence.answerable_error is not None
    return "internal-assert" if failed else None
