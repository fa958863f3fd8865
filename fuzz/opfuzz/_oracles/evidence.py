"""What an oracle is given."""

from typing import NamedTuple

from optriage._case import Case
from optriage._cryptic import Rules, why_cryptic
from optriage._messages import check_behind, is_out_of_memory, is_support_gap
from optriage._outcome import Outcome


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
            check_behind(reference.error, operator) == check_behind(message, operator)
            or why_cryptic(reference.error)
        )
        return None if shared or is_support_gap(message, operator) else message

    @property
    def why_cryptic(self) -> str | None:
        error = self.answerable_error
        return None if error is None else why_cryptic(error, self.rules)
