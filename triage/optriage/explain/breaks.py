"""Breaks a valid call in the way that a class of causes names."""

from collections.abc import Callable, Collection, Iterator

from msgspec.structs import replace

from optriage.case.arguments import Arguments
from optriage.case.dtypes import DTYPES
from optriage.case.model import Alias, Case, Tensor, elements_as, with_dtype
from optriage.case.schema import Operator
from optriage.case.sparse import sparse_like
from optriage.case.tree import Path, with_value
from optriage.case.validity import problem_with
from optriage.finding.cause import CauseClass

_Breaks = Iterator[tuple[Path, Case]]
_HUGE = (2**31, 2**32, 2**62, 2**63 - 1, -(2**63))
_MOST_SPARSE_ELEMENTS = 4096


def _empty_tensor(call: Arguments) -> _Breaks:
    for tensor in call.tensors:
        for shape in (*(tensor.with_size(dim, 0) for dim in range(len(tensor.shape))), (0,)):
            yield tensor.path, tensor.reshaped(call.case, shape)
        for dim, size in enumerate(tensor.shape):  # a batch is empty in every argument
            case = call.case
            for other in call.tensors:
                if other.shape[dim : dim + 1] == (size,):
                    case = other.reshaped(case, other.with_size(dim, 0))
            yield tensor.path, case


def _shapes(call: Arguments) -> _Breaks:
    for tensor in call.tensors:
        for dim, old in enumerate(tensor.shape):
            for size in (old - 1 or 1, 1, old + 1, old * 8):
                yield tensor.path, tensor.reshaped(call.case, tensor.with_size(dim, size))
    for path, value in call.integers:
        if call.role(path) in ("shape", "count", "window"):
            yield from ((path, with_value(call.case, path, value + more)) for more in (1, 16))


def _rank(call: Arguments) -> _Breaks:
    for tensor in call.tensors:
        old = tensor.shape
        for shape in (old[1:], old[:-1], (), (1, *old), (*old, 1), (*old, 2), (1, 1, *old)):
            yield tensor.path, tensor.reshaped(call.case, shape)


def _numbers(call: Arguments, wanted: Callable[[str], bool], values: Collection[int]) -> _Breaks:
    for path, _ in call.integers:
        if wanted(call.role(path)):
            for value in values:
                yield path, with_value(call.case, path, value)


def _contents(call: Arguments, values: Collection[int]) -> _Breaks:
    for path, tensor in call.values:
        if isinstance(tensor, Tensor) and DTYPES[tensor.dtype].category == "int":
            for value in values:
                filled = replace(tensor, values=elements_as((value,), tensor.dtype))
                yield path, with_value(call.case, path, filled)


def _dim_range(call: Arguments) -> _Breaks:
    rank = max((len(tensor.shape) for tensor in call.tensors), default=1)
    return _numbers(call, "dim".__eq__, (-1, rank, -rank - 1, rank + 8, 2**40, -(2**40)))


def _index_value(call: Arguments) -> _Breaks:
    sizes = sorted({size for tensor in call.tensors for size in tensor.shape})
    values = (-1, *sizes, max(sizes, default=1) * 64, -64, 2**40)
    yield from _contents(call, values)
    yield from _numbers(call, "index".__eq__, values)


def _zero_or_negative(call: Arguments) -> _Breaks:
    yield from _numbers(call, "dim".__ne__, (0, -1, -9))
    for path, value in call.values:
        if type(value) is float:
            yield from ((path, with_value(call.case, path, low)) for low in (0.0, -1.0))


def _overflow(call: Arguments) -> _Breaks:
    yield from _numbers(call, "dim".__ne__, _HUGE)
    yield from _contents(call, _HUGE)
    for path, value in call.values:
        if type(value) is float:
            yield path, with_value(call.case, path, 1e30)
        elif isinstance(value, tuple) and all(type(item) is int for item in value):
            yield from ((path, with_value(call.case, path, (h,) * len(value))) for h in _HUGE)


def _each_dense(call: Arguments, changes: Callable[[Tensor], Iterator[object]]) -> _Breaks:
    for path, value in call.values:
        if isinstance(value, Tensor):
            for changed in changes(value):
                yield path, with_value(call.case, path, changed)  # type: ignore[arg-type]


def _dtypes(tensor: Tensor) -> Iterator[object]:
    for dtype in ("float32", "float64", "float16", "int64", "int32", "int8", "bool", "complex64"):
        yield with_dtype(tensor, dtype)


def _layouts(tensor: Tensor) -> Iterator[object]:
    rank, step, backwards = len(tensor.shape), 1, []
    for size in tensor.shape:
        backwards.append(step)
        step *= size or 1
    for strides in ((0,) * rank, tuple(backwards), tuple(2 * stride for stride in backwards)):
        yield replace(tensor, strides=strides)
    if tensor.numel <= _MOST_SPARSE_ELEMENTS:
        yield sparse_like("sparse_coo", tensor.shape, tensor.dtype, 1)


def _list_length(call: Arguments) -> _Breaks:
    for path, items in call.values:
        if isinstance(items, tuple):
            for other in ((), items[:-1], items[:1], items + items[-1:], items * 2):
                yield path, with_value(call.case, path, other)


def _aliasing(call: Arguments) -> _Breaks:
    dense = [path for path, value in call.values if isinstance(value, Tensor) and len(path) == 1]
    for path in (path for path in dense if call.parameter(path).written):
        for other in (other for other in dense if other != path):
            yield path, with_value(call.case, path, Alias(str(other[0])))


_BREAKS: dict[CauseClass, Callable[[Arguments], _Breaks]] = {
    "empty tensor": _empty_tensor,
    "shapes disagree": _shapes,
    "rank": _rank,
    "dim range": _dim_range,
    "index value": _index_value,
    "zero or negative parameter": _zero_or_negative,
    "overflow": _overflow,
    "dtype": lambda call: _each_dense(call, _dtypes),
    "device": lambda call: _each_dense(call, lambda t: iter([replace(t, device="cpu")])),
    "list length": _list_length,
    "layout": lambda call: _each_dense(call, _layouts),
    "aliasing": _aliasing,
}
BREAKABLE = tuple(_BREAKS)


def breaks(
    case: Case, operator: Operator, cause: CauseClass, arguments: Collection[str] = ()
) -> list[Case]:
    """Lists ways to spoil a valid call, in the `arguments` that the case has or else in any."""
    broken = list(_BREAKS[cause](Arguments(case, operator))) if cause in _BREAKS else []
    chosen = [new for path, new in broken if path[0] in arguments] or [new for _, new in broken]
    distinct = {repr(new): new for new in chosen if new != case}
    return [new for new in distinct.values() if not problem_with(new)]
