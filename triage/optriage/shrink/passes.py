"""Ways to make a case simpler. Each pass yields candidates, boldest first.

None of them makes a size 0: an empty tensor would turn one bug's story into another's.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

from msgspec.structs import replace

from optriage.case.dtypes import DTYPES
from optriage.case.model import (
    Alias,
    Case,
    Complex,
    Constant,
    Element,
    Nested,
    Quantized,
    Sparse,
    Tensor,
    Value,
    elements_as,
    with_dtype,
    with_shape,
)
from optriage.case.schema import Operator
from optriage.case.sparse import is_well_formed, sparse_like
from optriage.case.tree import (
    Path,
    dense_form,
    map_leaves,
    swap_dtype,
    tensors,
    value_at,
    walk,
    with_sizes,
    with_value,
)

Candidates: TypeAlias = Iterator[Case]
Pass: TypeAlias = Callable[[Case, Operator], Candidates]

_PLAIN_DTYPES = ("float32", "int64", "float64", "int32", "complex64")
# A wild index crashes plain Python reliably. Halved until it barely does, it would not.
_HALVING_LIMIT = 2**20
_MOST_ELEMENTS_TRIED = 16


def _each_tensor(change: Callable[[Tensor], Value], case: Case) -> Case:
    return map_leaves(case, lambda value: change(value) if isinstance(value, Tensor) else value)


def _dense_tensors(case: Case) -> list[tuple[Path, Tensor]]:
    """Lists dense tensors, but not the insides of a sparse one, which have to change together."""
    return [(path, t) for path, t in tensors(case) if not {"indices", "values"} & set(path[1:])]


def _all_then_each(case: Case, change: Callable[[Tensor], Tensor]) -> Candidates:
    yield _each_tensor(change, case)
    for path, tensor in _dense_tensors(case):
        yield with_value(case, path, change(tensor))


def drop_arguments(case: Case, operator: Operator) -> Candidates:
    yield replace(case, backward=False)
    defaulted = [p.name for p in operator.parameters if p.has_default and p.name in case.args]
    if via := case.via:  # which of these have defaults shows only in a call
        yield replace(case, args={k: v for k, v in case.args.items() if k not in via.state})
        yield replace(case, via=replace(via, inference=False))
        defaulted += [n for _, n in via.keywords if n in case.args and n not in defaulted]
    for dropped in (defaulted, *([name] for name in defaulted)):
        yield replace(case, args={k: v for k, v in case.args.items() if k not in dropped})
    for parameter in operator.parameters:
        value, item = case.args.get(parameter.name), parameter.type.required.item
        if parameter.type.kind == "optional" and value is not None:
            yield with_value(case, (parameter.name,), None)
        if item and item.kind == "optional" and isinstance(value, tuple):
            for index in range(len(value)):
                yield with_value(case, (parameter.name, index), None)


def _viewed(shape: tuple[int, ...], view: str) -> tuple[int, ...]:
    if view == "tail":
        return (max(0, shape[0] - 1), *shape[1:])
    return (shape[-1], *shape[1:-1], shape[0]) if len(shape) > 1 else shape


def make_dense(case: Case, operator: Operator) -> Candidates:
    for path, value in walk(case):
        if (dense := dense_form(value)) and dense is not value:
            yield with_value(case, path, dense)
        match value:
            case Alias(of, view):
                yield with_value(case, path, whole := case.args[of])
                if view != "same" and isinstance(whole, Tensor) and whole.shape:
                    yield with_value(case, path, with_shape(whole, _viewed(whole.shape, view)))
            case Nested(parts):
                yield with_value(case, path, parts[0])
            case Quantized():
                yield with_value(case, path, Quantized("quint8", value.data))
                yield with_value(case, path, Quantized(value.dtype, value.data, axis=value.axis))


def shrink_sparse(case: Case, operator: Operator) -> Candidates:
    for path, value in walk(case):
        if not isinstance(value, Sparse):
            continue
        dtype = value.values.dtype
        for most in (1, 2, 3, math.inf):
            shape = tuple(int(min(size, most)) for size in value.shape)
            for stored in (1, 2):
                smaller = sparse_like(value.layout, shape, dtype, stored)
                if is_well_formed(smaller):
                    yield with_value(case, path, smaller)
        yield with_value(case, (*path, "values"), with_dtype(value.values, "float32"))


def shorten_lists(case: Case, operator: Operator) -> Candidates:
    lists = [(path, value) for path, value in walk(case) if isinstance(value, tuple) and value]
    # Parallel lists (foreach operators, per-dimension settings) only shrink together.
    for length in {len(items) for _, items in lists if len(items) > 1}:
        for index in reversed(range(length)):
            shorter = case
            for path, items in lists:
                if len(items) == length and len(path) == 1:
                    shorter = with_value(shorter, path, items[:index] + items[index + 1 :])
            yield shorter
    for path, items in lists:
        if len(items) > 1:
            yield with_value(case, path, items[:1])
            for index in reversed(range(len(items))):
                yield with_value(case, path, items[:index] + items[index + 1 :])


def plain_values(case: Case, operator: Operator) -> Candidates:
    def fill(value: int, tensor: Tensor) -> Tensor:
        return replace(tensor, values=elements_as((value,), tensor.dtype))

    for value in (0, 1):
        yield from _all_then_each(case, partial(fill, value))


def plain_strides(case: Case, operator: Operator) -> Candidates:
    yield from _all_then_each(case, lambda t: Tensor(t.dtype, t.shape, t.values, device=t.device))
    for path, tensor in tensors(case):
        yield with_value(case, path, replace(tensor, offset=0, conj=False, neg=False))
        yield with_value(case, path, replace(tensor, strides=None))


def one_device(case: Case, operator: Operator) -> Candidates:
    yield from _all_then_each(case, lambda tensor: replace(tensor, device=None))


def plain_dtypes(case: Case, operator: Operator) -> Candidates:
    for old in dict.fromkeys(tensor.dtype for _, tensor in tensors(case)):
        for new in _PLAIN_DTYPES:
            yield swap_dtype(case, old, new)
    for path, value in walk(case):
        for new in _PLAIN_DTYPES[:2]:
            if isinstance(value, Constant) and value.name in DTYPES:
                yield with_value(case, path, Constant(new))
    for path, tensor in _dense_tensors(case):
        for new in _PLAIN_DTYPES[:2]:
            yield with_value(case, path, with_dtype(tensor, new))


def drop_dimensions(case: Case, operator: Operator) -> Candidates:
    def without(dim: int, rank: int | None, tensor: Tensor) -> Tensor:
        shape = list(tensor.shape)
        if len(shape) < 2 or not -len(shape) <= dim < len(shape) or rank not in (None, len(shape)):
            return tensor
        del shape[dim]
        return with_shape(tensor, tuple(shape))

    dense = _dense_tensors(case)
    yield from _all_then_each(case, lambda t: with_shape(t, (1,)))
    for dim in (0, -1):
        yield _each_tensor(partial(without, dim, None), case)
    for rank in sorted({len(tensor.shape) for _, tensor in dense}, reverse=True):
        for dim in range(rank):
            yield _each_tensor(partial(without, dim, rank), case)
    for path, tensor in dense:
        yield with_value(case, path, with_shape(tensor, (tensor.numel,)))
        for dim in range(len(tensor.shape)):
            yield with_value(case, path, without(dim, None, tensor))


def _lower_sizes(size: int) -> list[int]:
    if size == 0:
        return [1, 2]
    steps = (1, 2, 3, size // 16, size // 2, size * 3 // 4, size - 1 if size < 20 else 0)
    return [lower for lower in dict.fromkeys(steps) if 0 < lower < size]


def lower_coupled_sizes(case: Case, operator: Operator) -> Candidates:
    """Lowers a size in all the arguments that share it, so that the call gets as far."""

    def cap(most: int, tensor: Tensor) -> Tensor:
        return with_shape(tensor, tuple(min(size, most) for size in tensor.shape))

    def set_dim(dim: int, old: int, new: int, tensor: Tensor) -> Tensor:
        shape = list(tensor.shape)
        if -len(shape) <= dim < len(shape) and shape[dim] == old:
            shape[dim] = new
        return with_shape(tensor, tuple(shape))

    for most in (1, 2):
        yield _each_tensor(partial(cap, most), case)
    shapes = [tensor.shape for _, tensor in _dense_tensors(case)]
    sizes = sorted({size for shape in shapes for size in shape}, reverse=True)
    for old in sizes:
        for new in _lower_sizes(old):
            yield with_sizes(case, {old: new})
            yield with_sizes(case, {old: new}, in_numbers=False)
            if old > 1:  # gates and channel groups come in multiples of a size
                multiples = {size: size // old * new for size in sizes if size and not size % old}
                yield with_sizes(case, multiples)
    places = {(dim, shape[dim]) for shape in shapes for dim in range(-len(shape), len(shape))}
    for dim, old in sorted(places):
        for new in _lower_sizes(old):
            yield _each_tensor(partial(set_dim, dim, old, new), case)


def lower_sizes(case: Case, operator: Operator) -> Candidates:
    for path, tensor in _dense_tensors(case):
        shape = tensor.shape
        for dim, old in enumerate(shape):
            for new in _lower_sizes(old):
                smaller = with_shape(tensor, (*shape[:dim], new, *shape[dim + 1 :]))
                yield with_value(case, path, smaller)


def _simpler_numbers(number: Element) -> list[Element]:
    if isinstance(number, bool):
        return [False]
    if isinstance(number, Complex):
        return [Complex(1.0, 0.0), Complex(0.0, 1.0)]
    if isinstance(number, float):
        return [0.0, 1.0, -1.0, 0.5, *([float(round(number))] if math.isfinite(number) else [])]
    sign = 1 if number > 0 else -1
    nearer = _lower_sizes(abs(number)) if 0 < abs(number) < _HALVING_LIMIT else [2, 3, 8]
    return [0, 1, -1, *(sign * magnitude for magnitude in nearer)]


def lower_numbers(case: Case, operator: Operator) -> Candidates:
    for path, value in walk(case):
        if isinstance(value, tuple) and all(type(item) is int for item in value):
            for simple in (0, 1):
                yield with_value(case, path, (simple,) * len(value))
        elif isinstance(value, bool | int | float | Complex):
            for simpler in _simpler_numbers(value):
                yield with_value(case, path, simpler)


def lower_elements(case: Case, operator: Operator) -> Candidates:
    def with_values(path: Path, values: tuple[Element, ...]) -> Case:
        tensor = value_at(case, path)
        assert isinstance(tensor, Tensor)
        return with_value(case, path, replace(tensor, values=elements_as(values, tensor.dtype)))

    for path, tensor in tensors(case):
        values = tensor.values[: max(1, tensor.storage_elements)]
        for single in (0, 1, *values[:_MOST_ELEMENTS_TRIED]):
            yield with_values(path, (single,))
        yield with_values(path, values[: max(1, len(values) // 2)])
        yield with_values(path, values)
        for index, value in enumerate(values[:_MOST_ELEMENTS_TRIED]):
            for simpler in _simpler_numbers(value):
                yield with_values(path, (*values[:index], simpler, *values[index + 1 :]))


PASSES: tuple[Pass, ...] = (
    drop_arguments,
    make_dense,
    one_device,
    plain_strides,
    plain_values,
    shorten_lists,
    drop_dimensions,
    lower_coupled_sizes,
    lower_sizes,
    shrink_sparse,
    plain_dtypes,
    lower_numbers,
    lower_elements,
)
