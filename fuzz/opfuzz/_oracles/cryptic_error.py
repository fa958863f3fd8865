"""An error that leaks internals, or does not let a user tell what is wrong."""

from opfuzz._oracles.evidence import Evidence
from optriage.finding.model import Kind


def judge(evidence: Evidence) -> Kind | None:
    return "cryptic-error" if evidence.why_cryptic else None
