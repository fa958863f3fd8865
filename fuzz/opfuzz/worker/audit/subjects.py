"""Which calls the rules about values apply to."""

import json

import torch

from opfuzz.worker.audit.call import Call, copies_of, dtype_name, is_inexact, once_per_call
from opfuzz.worker.audit.siblings import functional_form
from opfuzz.worker.call.results import digest_of
from opfuzz.worker.execute.observer import Skip
from optriage.case import guarantees
from optriage.case.dtypes import DTYPES
from optriage.case.exotic import ORDINARY_DTYPES
from optriage.case.schema import is_torchs
from optriage.case.tree import Path
from optriage.evidence.outcome import Difference

_ACCIDENTS = ("TypeError", "AttributeError", "KeyError", "UnboundLocalError", "ZeroDivisionError")


def is_composite(call: Call) -> bool:
    """Whether the dispatcher takes it apart before autograd, or a tracer, sees it."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return bool(has_kernel(call.operator, "CompositeImplicitAutograd"))


def has_numbers(call: Call) -> bool:
    """Whether its tensors hold numbers that torch can compute with."""
    kinds = (DTYPES.get(dtype_name(tensor.dtype), ("bits",))[0] for tensor in call.tensors)
    return "bits" not in kinds


@once_per_call
def is_everyday(call: Call) -> bool:
    """Whether its tensors are as a traced program's are: dense, whole and of usual dtypes."""
    return call.is_dense and all(
        dtype_name(t.dtype) in ORDINARY_DTYPES
        and not (t.is_conj() or t.is_neg() or t.storage_offset())
        for t in call.tensors
    )


@once_per_call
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


def trusts_a_saved_result(call: Call) -> bool:
    """Whether it is a backward that takes a result of its forward, which no case has to match."""
    names = {str(path[0]) for path in call.paths} - call.written
    return any(guarantees.is_saved(call.operator, name) for name in names)


def may_be_malformed(call: Call, difference: Difference) -> bool:
    """Whether two sides may differ in form only because one has let a senseless call through."""
    aspect, dtypes = difference.rule, {t.dtype for t in call.tensors if is_inexact(t)}
    if aspect == "dtype":  # with nothing to compute, a kernel often skips the check of its dtype
        named = {dtype_name(v) for v in call.arguments.values() if isinstance(v, torch.dtype)}
        if not (all(t.numel() for t in call.tensors[:1]) and named <= ORDINARY_DTYPES):
            return True
    if aspect == "shape" and not all(tensor.numel() for tensor in call.tensors[:1]):
        sizes = map(json.loads, (difference.actual, difference.expected))
        if is_torchs(call.operator) and len({0 in shape for shape in sizes}) > 1:
            return True
    if guarantees.is_internal(call.operator):
        dtypes |= {value for value in call.arguments.values() if isinstance(value, torch.dtype)}
        is_uniform = len(dtypes) == 1 and is_inexact(call.tensors[0])
        return not is_uniform or aspect in ("shape", "count", "rejects", "accepts")
    if aspect == "rejects" and "::_" in call.operator and "::_foreach" not in call.operator:
        return True  # a library's private operator trusts its caller too
    # Where torch has written a check for it, the call is invalid, whoever else takes it.
    error = {"rejects": difference.actual, "accepts": difference.expected}.get(aspect, "")
    return is_torchs(call.operator) and bool(error) and not error.startswith(_ACCIDENTS)


def changed_input(call: Call) -> Path | None:
    """Finds an argument that the call writes, although its schema does not say so."""
    if call.has_alias or not call.is_dense:
        return None
    tensors = copies_of(call.tensors, call.bench.device)
    call.invoke(tensors)
    for path, before, after in zip(call.paths, call.tensors, tensors, strict=True):
        if path[0] in call.schema.written or guarantees.is_state(call.operator, str(path[0])):
            continue
        if (before.shape, digest_of(before)) != (after.shape, digest_of(after)):
            return path
    return None
