"""A fault that a driver, kernel or checker reported, or that left the device unusable."""

from opfuzz._oracles.evidence import Evidence
from optriage.evidence.error_messages import is_out_of_memory
from optriage.finding.model import Kind


def judge(evidence: Evidence) -> Kind | None:
    outcome = evidence.outcome
    if outcome.ending == "timed-out" or is_out_of_memory(outcome.message):
        return None
    if outcome.report:
        return "crash" if outcome.report.fault in ("assert", "failure") else "memory"
    return "crash" if outcome.poisoned else None
