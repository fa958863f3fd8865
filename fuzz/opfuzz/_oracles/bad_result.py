"""A call that returns a result made of uninitialized memory, or reaching outside its storage."""

import re

from optriage._case import Alias, Case
from optriage._finding import Kind
from optriage._outcome import Outcome

# These promise memory, not contents. Packed weights are opaque, with padding that nobody reads.
_LEAVES_MEMORY_UNSET = re.compile(
    r"empty|resize|::set(_|\.|$)|_with_dims|_token|data_ptr|prepack|int4pack|_pack_(gemm|4bit|quant)"
)
# The later results of these are workspace for their backward pass, filled as far as that needs.
_RETURNS_WORKSPACE = re.compile(
    r"(ctc_loss|embedding_bag(_forward_only)?|_forward|rnn_layer|batch_norm(?!.*backward).*)(\.|$)"
)


def _may_be_unset(case: Case, result_number: int) -> bool:
    # An input that is also an output grows with it, by elements that nobody has set.
    if any(isinstance(value, Alias) for value in case.args.values()):
        return True
    operator = case.operator
    workspace = result_number > 0 and _RETURNS_WORKSPACE.search(operator)
    return bool(workspace or _LEAVES_MEMORY_UNSET.search(operator))


def judge(case: Case, outcome: Outcome) -> Kind | None:
    flaw = outcome.flaw
    if flaw is None or (flaw.what == "uninitialized" and _may_be_unset(case, flaw.result)):
        return None
    return "memory"
