"""A call that gives other values than its reference, or changes an input that it only reads.

worker/_numerics.py decides how far values may differ, since that takes torch.
"""

from opfuzz._oracles.evidence import Evidence
from optriage.finding.model import Kind


def judge(evidence: Evidence) -> Kind | None:
    flaw, difference = evidence.outcome.flaw, evidence.outcome.difference
    changed = flaw is not None and flaw.what == "changed-input"
    differs = difference is not None and difference.what in ("value", "nan")
    return "wrong-result" if changed or differs else None
