"""Makes the call again in a wide dtype, and compares wherever its result fits the narrow one."""

import re
from typing import Any

import torch

from opfuzz.worker.audit.agreement import Standard, is_promised, value_difference
from opfuzz.worker.audit.answers import Doubt
from opfuzz.worker.audit.auditor import Auditor, Rule, never
from opfuzz.worker.audit.call import Call, dtype_name, is_inexact
from opfuzz.worker.audit.subjects import require_values
from opfuzz.worker.call.results import first_outside_storage, is_dense, leaves
from opfuzz.worker.execute.observer import Skip
from opfuzz.worker.operators.targets import targets
from optriage.case import guarantees
from optriage.case.dtypes import DTYPES
from optriage.case.parameter_roles import role_of
from optriage.case.tree import Path
from optriage.case.widths import WIDENINGS
from optriage.evidence.outcome import Difference, Relation

# Left out, these default to something of the dtype's own.
_BY_DTYPE = re.compile(r"eps|[ar]?tol|rcond|(pos|neg)inf")
# A 16-bit kernel may round after every step, so only a gross error counts.
_STANDARD = Standard(extremes="no-overflow", least_tolerance=0.25, has_third=False)


def _fits(numbers: Any, dtype: str) -> Any:
    return (DTYPES[dtype].lowest <= numbers) & (numbers <= DTYPES[dtype].highest)


def _widening(call: Call) -> tuple[list[str], list[Path]]:
    """Returns the dtypes to try, and the arguments whose own dtype says what they mean."""
    roles = {one.name: role_of(one) for one in call.schema.parameters}
    pairs = list(zip(call.paths, call.tensors, strict=True))
    kept = [at for at, t in pairs if roles[str(at[0])] in ("index", "mask") and not is_inexact(t)]
    named = [value for value in call.arguments.values() if isinstance(value, torch.dtype)]
    names = {*map(dtype_name, (*named, *(t.dtype for at, t in pairs if at not in kept)))}
    numbers = [n for n in leaves(list(call.arguments.values())) if type(n) is int]
    if "float16" in names and not all(_fits(number, "float16") for number in numbers):
        return [], kept
    if names & WIDENINGS["float64"].keys():
        return ["float64", *(["float32"] if names & WIDENINGS["float32"].keys() else [])], kept
    # Nothing tells whether a plain function's integers wrapped around in torch's operators.
    if call.operator in targets and any(
        is_dense(t) and is_inexact(t) for t in call.results.values()
    ):
        return [], kept
    narrow = names & WIDENINGS["int64"].keys()
    tensors = [t.long() for at, t in pairs if at not in kept and not is_inexact(t)]
    # Converting a number that does not fit is the caller's doing.
    fit = all(_fits(n, name) for name in narrow for n in numbers) and all(
        _fits(t, name).all() for name in narrow for t in tensors
    )
    return ["int64"] if narrow and fit and not guarantees.is_internal(call.operator) else [], kept


def wider(call: Call) -> Difference | None:
    require_values(call)
    takes_default = any(
        _BY_DTYPE.fullmatch(one.name) and call.arguments.get(one.name, one.default) is None
        for one in call.schema.parameters
    )
    if takes_default or guarantees.depends_on_dtype(call.operator):
        raise Skip
    dtypes, kept = _widening(call)
    for dtype in dtypes:
        wide = call.converted(WIDENINGS[dtype], kept)
        if wide.is_accepted:
            return _compared(call, wide, Relation("wider", dtype=dtype, arguments=tuple(kept)))
    raise Skip


def _compared(call: Call, wide: Call, relation: Relation) -> Difference | None:
    if first_outside_storage([*call.results.values(), *wide.results.values()]) is not None:
        raise Doubt("a result reaches outside its storage")
    for product, ours in call.results.items():
        theirs = wide.results.get(product)
        if theirs is None or not (is_dense(ours) and is_promised(call, product)):
            continue
        if ours.shape != theirs.shape or not is_dense(theirs):
            raise Doubt("rounding decides the shape of the result")
        name = dtype_name(ours.dtype)
        if name in WIDENINGS["int64"] and not is_inexact(theirs):
            theirs = torch.where(_fits(theirs.long(), name), theirs.long(), ours.long())
        if found := value_difference(call, relation, product, ours, theirs, _STANDARD):
            return found
    return None


class Width(Auditor):
    rules = (
        Rule("wider", wider, binds_composite=never, has_two_formulas=True, most_elements=1 << 17),
    )
