"""A call that returns a result made of uninitialized memory, or reaching outside its storage."""

import re

from optriage._case import Case
from optriage._finding import Kind
from optriage._outcome import Outcome

# These promise memory, not contents. Packed weights are opaque, with padding that nobody reads.
_LEAVES_MEMORY_UNSET = re.compile(r"empty|resize|::set(_|\.|$)|pack|_with_dims|data_ptr")
# The later results of these are workspace for their backward pass, filled as far as that needs.
_RETURNS_WORKSPACE = re.compile(r"::(_|native_|mkldnn_|miopen_)|_forward|embedding_bag|_backward")


def may_leave_unset(operator: str, result_number: int) -> bool:
    workspace = result_number > 0 and _RETURNS_WORKSPACE.search(operator)
    return bool(workspace or _LEAVES_MEMORY_UNSET.search(operator))


def judge(case: Case, outcome: Outcome) -> Kind | None:
    flaw = outcome.flaw
    if flaw is None or (
        flaw.what == "uninitialized" and may_leave_unset(case.operator, flaw.result)
    ):
        return None
    return "memory"
