"""A call that ran out of time, though nothing in it asks for much work."""

from opfuzz._oracles.evidence import Evidence
from optriage.case.workload import may_be_slow
from optriage.finding.model import Kind


def judge(evidence: Evidence) -> Kind | None:
    case, outcome, _ = evidence
    return "hang" if outcome.ending == "timed-out" and not may_be_slow(case) else None
