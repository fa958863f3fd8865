"""Changes of a number, or of a tensor's contents."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from optriage._arguments import Shaped
from optriage._case import Case, Complex, Element, Tensor, elements_as
from optriage._cause.classes import CauseClass
from optriage._cause.mend import Mend, Subject, joint_mend, mend
from optriage._dtypes import DTYPES
from optriage._tree import Path, with_value

# Minimizing lowers a number below this unless the fault needs it.
_HUGE = 2**15
# Beyond any size of a minimized case, and far from any overflow.
_MODERATE = 64
_CONTENTS = (("only 0", (0,)), ("only 1", (1,)), ("0, 1, 2 and so on", tuple(range(16))))


def _is_huge(value: object) -> bool:
    if isinstance(value, Complex):
        return _is_huge(value.real) or _is_huge(value.imag)
    return isinstance(value, int | float) and _HUGE <= abs(value) < math.inf


def _moderate(value: Element) -> Element:
    return -_MODERATE if isinstance(value, int | float) and value < 0 else _MODERATE


def _numbers(subject: Subject) -> list[tuple[Path, int | float]]:
    found = ((path, value) for path, value in subject.values if not isinstance(value, bool))
    return [(path, value) for path, value in found if isinstance(value, int | float)]


def _with_rank(subject: Subject, rank: int) -> Case:
    case = subject.case
    for tensor in subject.tensors:
        case = tensor.reshaped(case, tensor.shape + (1,) * (rank - len(tensor.shape)))
    return case


def dims(subject: Subject) -> Iterator[Mend]:
    ranks = [len(tensor.shape) for tensor in subject.tensors] or [0]
    for path, dim in _numbers(subject):
        if subject.role(path) != "dim" or not isinstance(dim, int):
            continue
        listed = subject.case.args[str(path[0])]
        repeated = isinstance(listed, tuple) and listed.count(dim) > 1
        if -max(ranks) <= dim < 0 and not repeated:
            others = [dim + rank for rank in ranks if dim + rank >= 0]
        else:
            others = list(range(max(ranks) or 1))
        outside = dim < 0 or repeated or dim >= max(min(ranks), 1)
        # Not everything of such a name is a dimension's number, but then more of them is no help.
        control = _with_rank(subject, dim + 1) if 0 < dim < 8 and not repeated else None
        for other in others:
            tried = subject.setting("dim range" if outside else "unknown", path, other)
            yield tried._replace(control=control)


def _range_class(subject: Subject, path: Path, value: float) -> CauseClass:
    """Of a number that is too far out, and for which a moderate one fails too."""
    role = subject.role(path)
    if role == "index":
        return "index value"
    if value < 0:
        return "zero or negative parameter"
    return "unknown" if role == "choice" or isinstance(value, float) else "shapes disagree"


def huge_numbers(subject: Subject) -> Iterator[Mend]:
    huge = [(p, v) for p, v in _numbers(subject) if _is_huge(v) and subject.role(p) != "dim"]
    for path, value in huge:
        control = with_value(subject.case, path, type(value)(_moderate(value)))  # type: ignore[arg-type]
        for small in (1, 2, 0, 3, 4):
            tried = subject.setting("overflow", path, type(value)(small))
            yield tried._replace(control=control, otherwise=_range_class(subject, path, value))
    for small in (1, 0):
        case = control = subject.case
        for path, value in huge:
            case = with_value(case, path, type(value)(small))
            control = with_value(control, path, _moderate(value))
        for tried in joint_mend("overflow", [path for path, _ in huge], f"are {small}", case):
            yield tried._replace(control=control)


def _raised(subject: Subject, low: list[tuple[Path, int | float]]) -> Iterator[Mend]:
    for path, value in low:
        role = subject.role(path)
        cause: CauseClass = "index value" if role == "index" else "zero or negative parameter"
        for higher in (1, 0, 2, 3, 4):
            # The numbers of a mode are mere labels.
            known = (role != "choice" and role != "index") or value < 0
            yield subject.setting(cause if known else "unknown", path, type(value)(higher))
    for name in dict.fromkeys(path[0] for path, _ in low if len(path) > 1):
        items = subject.case.args[str(name)]
        if isinstance(items, tuple):
            raised = tuple(1 if ((name, i), item) in low else item for i, item in enumerate(items))
            yield subject.setting("zero or negative parameter", (name,), raised)


def negative_numbers(subject: Subject) -> Iterator[Mend]:
    numbers = _numbers(subject)
    return _raised(subject, [(p, v) for p, v in numbers if v < 0 and subject.role(p) != "dim"])


def zeros(subject: Subject) -> Iterator[Mend]:
    numbers = _numbers(subject)
    return _raised(subject, [(p, v) for p, v in numbers if v == 0 and subject.role(p) != "dim"])


def zero_divisors(subject: Subject) -> Iterator[Mend]:
    """Elsewhere a zero is only what minimizing leaves, and so it comes after the shapes."""
    if subject.finding.outcome.signal == "SIGFPE" or subject.finding.kind == "hang":
        yield from zeros(subject)


def _contents(subject: Subject, tensor: Shaped, cause: CauseClass) -> Iterator[Mend]:
    dense = tensor.value
    assert isinstance(dense, Tensor)
    for words, values in _CONTENTS:
        filled = replace(dense, values=elements_as(values, dense.dtype))
        yield mend(
            cause, tensor.path, f"holds {words}", with_value(subject.case, tensor.path, filled)
        )


def _dense(subject: Subject) -> list[tuple[Shaped, Tensor]]:
    return [(t, t.value) for t in subject.tensors if isinstance(t.value, Tensor) and t.value.numel]


def indices(subject: Subject) -> Iterator[Mend]:
    stray = subject.finding.kind == "memory" or subject.finding.outcome.signal == "SIGSEGV"
    for tensor, dense in _dense(subject):
        whole, named = DTYPES[dense.dtype].category == "int", subject.role(tensor.path) == "index"
        cause: CauseClass = "index value" if whole and (named or stray) else "unknown"
        if any(map(_is_huge, dense.values)):
            values = tuple(_moderate(value) if _is_huge(value) else value for value in dense.values)
            moderate = replace(dense, values=elements_as(values, dense.dtype))
            control = with_value(subject.case, tensor.path, moderate)
            for tried in _contents(subject, tensor, "overflow"):
                yield tried._replace(control=control, otherwise=cause)
        elif whole and any(value not in ((0,) if named else (0, 1)) for value in dense.values):
            yield from _contents(subject, tensor, cause)  # a lone 1 may be a mere switch
    for path, value in _numbers(subject):
        if subject.role(path) == "index" and 0 < value < _HUGE:
            for lower in dict.fromkeys((value - 1, 0)):
                yield subject.setting("index value", path, lower)


def zero_contents(subject: Subject) -> Iterator[Mend]:
    """Pivots and offsets have to be above zero, and so do divisors."""
    divides = subject.finding.outcome.signal == "SIGFPE"
    for tensor, dense in _dense(subject):
        if DTYPES[dense.dtype].category == "int" and not any(dense.values):
            if divides:
                yield from _contents(subject, tensor, "zero or negative parameter")
            elif subject.role(tensor.path) == "index":
                yield from _contents(subject, tensor, "index value")


def other_values(subject: Subject) -> Iterator[Mend]:
    """These fit no class, but may still help whoever reads them."""
    for path, value in _numbers(subject):
        lower = (value - 1, 0) if math.isfinite(value) and value > 0 else (1,)
        for other in (*lower, value + 1) if math.isfinite(value) else lower:
            yield subject.setting("unknown", path, type(value)(other))
    for tensor, _ in _dense(subject):
        yield from _contents(subject, tensor, "unknown")
    for path, flag in subject.values:
        if isinstance(flag, bool):
            yield subject.setting("unknown", path, not flag)
