"""Which calls the rules about values apply to."""

from opfuzz.worker.audit.call import Call, dtype_name
from opfuzz.worker.audit.siblings import functional_form
from opfuzz.worker.execute.observer import Skip
from optriage.case import guarantees
from optriage.case.dtypes import DTYPES
from optriage.case.exotic import ORDINARY_DTYPES


def has_numbers(call: Call) -> bool:
    """Whether its tensors hold numbers that torch can compute with."""
    kinds = (DTYPES.get(dtype_name(tensor.dtype), ("bits",))[0] for tensor in call.tensors)
    return "bits" not in kinds


def is_everyday(call: Call) -> bool:
    """Whether its tensors are as a traced program's are: dense, whole and of usual dtypes."""
    return call.is_dense and all(
        dtype_name(t.dtype) in ORDINARY_DTYPES
        and not (t.is_conj() or t.is_neg() or t.storage_offset())
        for t in call.tensors
    )


def require_values(call: Call) -> None:
    """Raises Skip unless the call's result follows from the values of its dense tensors.

    An out= or in-place form is held against the functional one, which answers for the rest.
    """
    if (
        call.schema.random
        or guarantees.depends_on_storage(call.operator)
        or guarantees.leaves_memory_unset(call.operator)
        or (call.written and functional_form(call.operator))
        or not (call.is_dense and has_numbers(call))
        or (call.schema.written and call.has_alias)
    ):
        raise Skip
