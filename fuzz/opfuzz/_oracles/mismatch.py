"""A device that disagrees with the CPU on whether a call is valid, why not, or what it gives."""

import re

from opfuzz._oracles.evidence import Evidence
from optriage.evidence.cryptic_rules import Rules, why_cryptic
from optriage.evidence.error_messages import is_out_of_memory, is_support_gap
from optriage.evidence.internal_asserts import MARKER
from optriage.finding.conflicting_errors import conflict
from optriage.finding.model import Kind

# Some arguments, such as lengths, belong on the CPU wherever the others are.
_ABOUT_PLACEMENT = re.compile(r"(?i)\bcpu\b|same device|device type")


def _is_verdict_on_the_call(cpu_error: str, operator: str) -> bool:
    """The CPU has gaps, limits and accidents of its own, which no device has to copy."""
    return not (
        MARKER in cpu_error
        or "ZeroDivisionError" in cpu_error  # torch documents that a GPU may return any value
        or is_out_of_memory(cpu_error)
        or is_support_gap(cpu_error, operator)
        or why_cryptic(cpu_error)
        or _ABOUT_PLACEMENT.search(cpu_error)
    )


def judge(evidence: Evidence) -> Kind | None:
    case, outcome, _ = evidence
    reference = outcome.reference
    if reference is None or not reference.binding or outcome.borrowed:
        return None
    if reference.difference:
        return "mismatch" if reference.difference.what in ("count", "shape", "dtype") else None
    if reference.error is None:
        if _ABOUT_PLACEMENT.search(outcome.message):
            return None
        # A cryptic refusal may well be right to refuse; what is sure to need mending is its text.
        unmuted = Rules(cryptic=evidence.rules.cryptic)
        rejects = evidence.answerable_error is not None and not why_cryptic(
            outcome.message, unmuted
        )
        return "mismatch" if rejects else None
    if not _is_verdict_on_the_call(reference.error, case.operator):
        return None
    if outcome.ending == "returned":
        return "mismatch"
    misleads = outcome.ending == "raised" and conflict(case, outcome.message, reference.error)
    return "mismatch" if misleads else None
