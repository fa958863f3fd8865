"""Changes of a number, or of a tensor's contents."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from optriage.case.arguments import Shaped
from optriage.case.dtypes import DTYPES, is_floating
from optriage.case.model import Case, Complex, Element, Sparse, Tensor, elements_as
from optriage.case.source import number_source
from optriage.case.sparse import is_well_formed, sparse_like
from optriage.case.tree import Path, with_value
from optriage.explain.fixes.candidate import FailingCall, Fix, fix, joint_fix
from optriage.finding.cause import CauseClass

# Minimizing lowers a number below this unless the fault needs it.
_HUGE = 2**15
# Beyond any size of a minimized case, and far from any overflow.
_MODERATE = 64
_LITTLE = 2.0**-10
_CONTENTS = (("only 0", (0,)), ("only 1", (1,)), ("0, 1, 2 and so on", tuple(range(16))))
_LEAST, _MOST, _FRACTIONS = 1e-3, 16, (0.31, 0.77, 0.12, 0.58, 0.93)  # what is ordinary


def _is_huge(value: object) -> bool:
    if isinstance(value, Complex):
        return _is_huge(value.real) or _is_huge(value.imag)
    return isinstance(value, int | float) and _HUGE <= abs(value) < math.inf


def _moderate(value: Element) -> Element:
    return -_MODERATE if isinstance(value, int | float) and value < 0 else _MODERATE


def _numbers(failing: FailingCall) -> list[tuple[Path, int | float]]:
    found = ((path, value) for path, value in failing.values if not isinstance(value, bool))
    return [(path, value) for path, value in found if isinstance(value, int | float)]


def _with_rank(failing: FailingCall, rank: int) -> Case:
    case = failing.case
    for tensor in failing.tensors:
        case = tensor.reshaped(case, tensor.shape + (1,) * (rank - len(tensor.shape)))
    return case


def dims(failing: FailingCall) -> Iterator[Fix]:
    ranks = [len(tensor.shape) for tensor in failing.tensors] or [0]
    for path, dim in _numbers(failing):
        if failing.role(path) != "dim" or not isinstance(dim, int):
            continue
        listed = failing.case.args[str(path[0])]
        repeated = isinstance(listed, tuple) and listed.count(dim) > 1
        if -max(ranks) <= dim < 0 and not repeated:
            others = [dim + rank for rank in ranks if dim + rank >= 0]
        else:
            others = list(range(max(ranks) or 1))
        outside = dim < 0 or repeated or dim >= max(min(ranks), 1)
        # Not everything of such a name is a dimension's number, but then more of them is no help.
        control = _with_rank(failing, dim + 1) if 0 < dim < 8 and not repeated else None
        if control and dim >= min(ranks) > 1:  # nor is a smaller number that is in range
            control = with_value(failing.case, path, min(ranks) - 1)
        for other in others:
            tried = failing.setting("dim range" if outside else "unknown", path, other)
            yield tried._replace(control=control)


def _range_class(failing: FailingCall, path: Path, value: float) -> CauseClass:
    """Classes a number that is too far out, and for which a moderate one fails too."""
    role = failing.role(path)
    if role == "index":
        return "index value"
    if value < 0:
        return "zero or negative parameter"
    return "unknown" if role == "choice" or isinstance(value, float) else "shapes disagree"


def huge_numbers(failing: FailingCall) -> Iterator[Fix]:
    huge = [(p, v) for p, v in _numbers(failing) if _is_huge(v) and failing.role(p) != "dim"]
    for path, value in huge:
        control = with_value(failing.case, path, type(value)(_moderate(value)))  # type: ignore[arg-type]
        for small in (1, 2, 0, 3, 4):
            tried = failing.setting("overflow", path, type(value)(small))
            # Where a moderate negative number gets through, its sign may be what goes unchecked.
            rival = control if value < 0 else None
            otherwise = _range_class(failing, path, value)
            yield tried._replace(control=control, otherwise=otherwise, rival=rival)
    for small in (1, 0):
        case = control = failing.case
        for path, value in huge:
            case = with_value(case, path, type(value)(small))
            control = with_value(control, path, _moderate(value))
        for tried in joint_fix("overflow", [path for path, _ in huge], f"are {small}", case):
            yield tried._replace(control=control)


def _raised(failing: FailingCall, low: list[tuple[Path, int | float]]) -> Iterator[Fix]:
    for path, value in low:
        role = failing.role(path)
        cause: CauseClass = "index value" if role == "index" else "zero or negative parameter"
        # Where a little above zero fails too, it has to exceed some other number.
        is_real = failing.parameter(path).type.innermost.kind in ("float", "scalar")
        control = with_value(failing.case, path, _LITTLE) if is_real else None
        for higher in (1, 0, 2, 3, 4):
            # The numbers of a mode are mere labels.
            known = (role != "choice" and role != "index") or value < 0
            tried = failing.setting(cause if known else "unknown", path, type(value)(higher))
            yield tried._replace(control=control)
    for name in dict.fromkeys(path[0] for path, _ in low if len(path) > 1):
        items = failing.case.args[str(name)]
        if isinstance(items, tuple):
            raised = tuple(1 if ((name, i), item) in low else item for i, item in enumerate(items))
            yield failing.setting("zero or negative parameter", (name,), raised)


def negative_numbers(failing: FailingCall) -> Iterator[Fix]:
    numbers = _numbers(failing)
    return _raised(failing, [(p, v) for p, v in numbers if v < 0 and failing.role(p) != "dim"])


def zeros(failing: FailingCall) -> Iterator[Fix]:
    numbers = _numbers(failing)
    return _raised(failing, [(p, v) for p, v in numbers if v == 0 and failing.role(p) != "dim"])


def zero_divisors(failing: FailingCall) -> Iterator[Fix]:
    """Tries divisors other than zero. Any other zero is only what minimizing leaves."""
    if failing.finding.outcome.death.signal == "SIGFPE" or failing.finding.kind == "hang":
        yield from zeros(failing)


def _contents(failing: FailingCall, tensor: Shaped, cause: CauseClass) -> Iterator[Fix]:
    dense = tensor.value
    assert isinstance(dense, Tensor)
    for words, values in _CONTENTS:
        filled = replace(dense, values=elements_as(values, dense.dtype))
        yield fix(
            cause, tensor.path, f"holds {words}", with_value(failing.case, tensor.path, filled)
        )


def _dense(failing: FailingCall) -> list[tuple[Shaped, Tensor]]:
    return [(t, t.value) for t in failing.tensors if isinstance(t.value, Tensor) and t.value.numel]


def indices(failing: FailingCall) -> Iterator[Fix]:
    stray = failing.finding.kind == "memory" or failing.finding.outcome.death.signal == "SIGSEGV"
    for tensor, dense in _dense(failing):
        whole, named = DTYPES[dense.dtype].category == "int", failing.role(tensor.path) == "index"
        cause: CauseClass = "index value" if whole and (named or stray) else "unknown"
        if any(map(_is_huge, dense.values)):
            values = tuple(_moderate(value) if _is_huge(value) else value for value in dense.values)
            moderate = replace(dense, values=elements_as(values, dense.dtype))
            control = with_value(failing.case, tensor.path, moderate)
            for tried in _contents(failing, tensor, "overflow"):
                yield tried._replace(control=control, otherwise=cause)
        elif whole and any(value not in ((0,) if named else (0, 1)) for value in dense.values):
            yield from _contents(failing, tensor, cause)  # a lone 1 may be a mere switch
    for path, value in _numbers(failing):
        if failing.role(path) == "index" and 0 < value < _HUGE:
            for lower in dict.fromkeys((value - 1, 0)):
                yield failing.setting("index value", path, lower)


def sparse_indices(failing: FailingCall) -> Iterator[Fix]:
    for path, sparse in failing.tensors:
        if not isinstance(sparse, Sparse) or math.prod(filter(None, sparse.shape)) > _HUGE:
            continue
        if not is_well_formed(sparse):
            stored = math.prod(sparse.indices[-1].shape[-1:])
            valid = sparse_like(sparse.layout, sparse.shape, sparse.values.dtype, stored)
            old, new = ([t.shape for t in (*s.indices, s.values)] for s in (sparse, valid))
            case = with_value(failing.case, path, valid)
            yield fix("index value" if old == new else "unknown", path, "has valid indices", case)


def zero_contents(failing: FailingCall) -> Iterator[Fix]:
    """Pivots and offsets have to be above zero, and so do divisors."""
    divides = failing.finding.outcome.death.signal == "SIGFPE"
    for tensor, dense in _dense(failing):
        if DTYPES[dense.dtype].category == "int" and not any(dense.values):
            if divides:
                yield from _contents(failing, tensor, "zero or negative parameter")
            elif failing.role(tensor.path) == "index":
                yield from _contents(failing, tensor, "index value")


def other_values(failing: FailingCall) -> Iterator[Fix]:
    """Tries other values. That fits no class, but may help the reader."""
    for path, value in _numbers(failing):
        lower = (value - 1, 0) if math.isfinite(value) and value > 0 else (1,)
        for other in (*lower, value + 1) if math.isfinite(value) else lower:
            yield failing.setting("unknown", path, type(value)(other))
    for tensor, _ in _dense(failing):
        yield from _contents(failing, tensor, "unknown")
    for path, flag in failing.values:
        if isinstance(flag, bool):
            yield failing.setting("unknown", path, not flag)


def special_values(failing: FailingCall) -> Iterator[Fix]:
    """Tries ordinary contents in place of zeros, negative numbers, limits and what is no number."""
    for tensor, dense in _dense(failing):
        held = dense.values[: dense.storage_elements]
        odd = [v for v in held if isinstance(v, Complex) or not _LEAST <= v <= _MOST]
        is_index = failing.role(tensor.path) == "index" and not is_floating(dense.dtype)
        if odd and not is_index and failing.role(tensor.path) != "out" and dense.dtype != "bool":
            ordinary = elements_as(
                _FRACTIONS if is_floating(dense.dtype) else (3, 2, 5), dense.dtype
            )
            case = with_value(failing.case, tensor.path, replace(dense, values=ordinary))
            clause = f"holds ordinary values, and not {number_source(odd[-1])}"
            yield fix("special value", tensor.path, clause, case)
