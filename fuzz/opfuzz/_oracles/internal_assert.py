"""A check that torch's authors believed no input could fail."""

from optriage._assertion import MARKER
from optriage._case import Case
from optriage._finding import Kind
from optriage._outcome import Outcome


def judge(case: Case, outcome: Outcome) -> Kind | None:
    failed = outcome.ending == "raised" and MARKER in outcome.message
    return "internal-assert" if failed and not outcome.allocation_failed else None
