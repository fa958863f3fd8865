"""What an oracle is given."""

from typing import NamedTuple

from optriage.case.model import Case
from optriage.evidence.cryptic_rules import Rules, why_cryptic
from optriage.evidence.error_messages import error_site, is_out_of_memory, is_support_gap
from optriage.evidence.outcome import Outcome


class Evidence(NamedTuple):
    case: Case
    outcome: Outcome
    rules: Rules

    @property
    def answerable_error(self) -> str | None:
        """The error, if the device has to answer for it.

        It does not for a lack of memory, a support gap, a check that the CPU fails as well, or a
        call that trips the CPU up too.
        """
        outcome, operator = self.outcome, self.case.operator
        message, reference = outcome.message, outcome.reference
        if outcome.ending != "raised" or outcome.allocation_failed or is_out_of_memory(message):
            return None
        if outcome.borrowed:  # its kernels answer for their own errors when they are called
            return None
        if reference is None:
            return message
        shared = reference.error is not None and (
            error_site(reference.error, operator) == error_site(message, operator)
            or why_cryptic(reference.error)
        )
        return None if shared or is_support_gap(message, operator) else message

    @property
    def why_cryptic(self) -> str | None:
        error = self.answerable_error
        return None if error is None else why_cryptic(error, self.rules)
