"""Which cases the audits look at: those whose result is owed, and that can be made again."""

from optriage.case import guarantees
from optriage.case.model import Alias, Case, Device, Generator, Result, Sparse, Storage, Tensor
from optriage.case.sparse import is_well_formed
from optriage.case.tree import walk

MOST_AUDITED_ELEMENTS = 1 << 19


def is_auditable(case: Case, on_cpu: bool) -> bool:
    if case.backward:
        return False
    for _, value in walk(case):
        match value:
            case Tensor() if value.device or value.numel > MOST_AUDITED_ELEMENTS:
                return False
            case Alias(view=view) if view != "same":  # torch leaves a partial overlap open
                return False
            case Sparse() if not is_well_formed(value):
                return False
            case Generator() | Storage():  # each call would change it for the next
                return False
            case Device() | Result() if not on_cpu:
                return False
    return guarantees.owes_a_result(case.operator)
