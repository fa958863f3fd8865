"""A check that torch's authors believed no input could fail."""

from opfuzz._oracles.evidence import Evidence
from optriage._assertion import MARKER
from optriage._finding import Kind


def judge(evidence: Evidence) -> Kind | None:
    failed = MARKER in evidence.outcome.message and evidence.answerable_error is not None
    return "internal-assert" if failed else None
