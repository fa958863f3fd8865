"""A call that returns, having used or left behind memory that is not its own."""

from opfuzz._oracles.evidence import Evidence
from optriage.case.guarantees import is_workspace, leaves_memory_unset
from optriage.case.model import Case
from optriage.case.tree import has_alias
from optriage.finding.model import Kind


def _may_be_unset(case: Case, result_number: int) -> bool:
    # An input that is also an output grows with it, by elements that nobody has set.
    if has_alias(case):
        return True
    return is_workspace(case.operator, result_number) or leaves_memory_unset(case.operator)


def judge(evidence: Evidence) -> Kind | None:
    flaw = evidence.outcome.flaw
    if flaw is None or flaw.what == "changed-input":
        return None
    unset = flaw.what in ("uninitialized", "stray-read")
    return None if unset and _may_be_unset(evidence.case, flaw.result) else "memory"
