"""Walks and rebuilds the values inside a case."""

from collections.abc import Callable, Container, Iterator, Mapping
from itertools import islice, product
from operator import mul
from typing import Any, TypeAlias

from msgspec.structs import replace

from optriage.case.dtypes import MKLDNN_DTYPES
from optriage.case.model import (
    Alias,
    Case,
    Constant,
    Mkldnn,
    Nested,
    Quantized,
    Result,
    Sparse,
    Storage,
    Tensor,
    Value,
    contiguous_strides,
    is_plainly_laid_out,
    with_dtype,
    with_shape,
)

Path: TypeAlias = tuple[str | int, ...]

SMALL_SIZE = 5
_SCALARS = frozenset({int, bool, float, str, type(None)})
_PLAIN, _LEAVES = _SCALARS | {tuple}, _SCALARS | {Tensor}
_MOST_COPIED = 64
_FIELDS_WITH_TENSORS: dict[type, tuple[str, ...]] = {
    Sparse: ("indices", "values"),
    Quantized: ("data",),
    Nested: ("parts",),
    Mkldnn: ("data",),
    Storage: ("data",),
}
_LAYOUTS = {kind: kind.__name__.lower() for kind in (*_FIELDS_WITH_TENSORS, Result)}


def walk(case: Case) -> Iterator[tuple[Path, Value]]:
    """Yields every value in the case, parents first, in the order that a worker builds them."""
    for name, value in case.args.items():
        if type(value) in _LEAVES:  # which saves a generator for most arguments
            yield (name,), value
        else:
            yield from _walk((name,), value)


def _walk(path: Path, value: Value) -> Iterator[tuple[Path, Value]]:
    yield path, value
    if isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from _walk((*path, index), item)
    else:
        for field in _FIELDS_WITH_TENSORS.get(type(value), ()):
            yield from _walk((*path, field), getattr(value, field))


def _has_parts(value: Value) -> bool:
    """Whether it is a wrapper, or a list of more than numbers."""
    if type(value) is tuple:
        return not _SCALARS.issuperset(map(type, value))
    return type(value) in _LAYOUTS


def tensors(case: Case) -> list[tuple[Path, Tensor]]:
    """Lists the dense tensors in the order of `walk`, which takes several times as long."""
    found: list[tuple[Path, Tensor]] = []
    for name, value in case.args.items():
        if type(value) is Tensor:
            found.append(((name,), value))
        elif _has_parts(value):
            found += [(p, v) for p, v in _walk((name,), value) if type(v) is Tensor]
    return found


def is_whole_argument(path: Path) -> bool:
    """Whether it leads to an argument or a list's item, and not inside a wrapper."""
    return all(type(step) is int for step in path[1:])


def has_alias(case: Case) -> bool:
    return Alias in map(type, case.args.values())


def value_at(case: Case, path: Path) -> Value:
    value: Any = case.args[str(path[0])]
    for key in path[1:]:
        value = value[key] if isinstance(key, int) else getattr(value, key)
    return value  # type: ignore[no-any-return]


def with_value(case: Case, path: Path, new: Value) -> Case:
    name = str(path[0])
    return replace(case, args={**case.args, name: _put(case.args.get(name), path[1:], new)})


def _put(value: Any, path: Path, new: Value) -> Any:
    if not path:
        return new
    key = path[0]
    if isinstance(key, int):
        return (*value[:key], _put(value[key], path[1:], new), *value[key + 1 :])
    return replace(value, **{key: _put(getattr(value, key), path[1:], new)})


def map_leaves(case: Case, change: Callable[[Any], Value]) -> Case:
    """Applies `change` to each dense tensor and plain value. Sparse tensors are left whole."""

    def visit(value: Any) -> Any:
        kind = type(value)
        if kind is tuple:
            return tuple(map(visit, value))
        if kind in _FIELDS_WITH_TENSORS and kind is not Sparse:
            (field,) = _FIELDS_WITH_TENSORS[kind]
            return _refitted(replace(value, **{field: visit(getattr(value, field))}))
        return change(value)

    args = {name: visit(value) for name, value in case.args.items()}
    return Case(case.operator, args, case.backward, case.via)


def _refitted(wrapper: Value) -> Value:
    """Adapts a wrapper to its tensor, which has changed and may no longer suit it."""
    match wrapper:
        case Quantized(data=data, axis=int(axis)) if axis >= len(data.shape) or not data.numel:
            return replace(wrapper, axis=None)
        case Mkldnn(data) if not data.shape:
            return data
    return wrapper


def map_dense(case: Case, change: Callable[[Tensor], Tensor]) -> Case:
    """Applies `change` to each dense tensor that is an argument or a list's item."""
    for path, tensor in tensors(case):
        if is_whole_argument(path):
            case = with_value(case, path, change(tensor))
    return case


def as_contiguous(case: Case) -> Case:
    """Gives it contiguous tensors with the same first elements, which then repeat."""

    def copied(tensor: Tensor) -> Tensor:
        if is_plainly_laid_out(tensor):
            return tensor
        values, strides = tensor.values, tensor.strides or contiguous_strides(tensor.shape)
        indices = product(*(range(min(size, _MOST_COPIED)) for size in tensor.shape))
        places = (tensor.offset + sum(map(mul, at, strides)) for at in indices)
        first = tuple(values[place % len(values)] for place in islice(places, _MOST_COPIED))
        return Tensor(tensor.dtype, tensor.shape, first or values, device=tensor.device)

    return map_dense(case, copied)


def swap_dtype(case: Case, old: str, new: str) -> Case:
    """Changes every use of one dtype, so that arguments that agreed still do."""

    def swap(value: Any) -> Any:
        kind = type(value)
        if kind is Tensor:
            return with_dtype(value, new) if value.dtype == old else value
        if kind is tuple:
            return tuple(map(swap, value))
        if kind is Sparse and value.values.dtype == old:
            return replace(value, values=with_dtype(value.values, new))
        if kind is Nested:
            return Nested(swap(value.parts))
        if kind is Mkldnn and new in MKLDNN_DTYPES:
            return Mkldnn(swap(value.data))
        return Constant(new) if kind is Constant and value.name == old else value

    args = {name: swap(value) for name, value in case.args.items()}
    return Case(case.operator, args, case.backward, case.via)


def with_sizes(case: Case, sizes: Mapping[int, int], in_numbers: bool = True) -> Case:
    """Changes every use of some sizes, so that arguments that agreed still do."""

    def swap(value: Any) -> Any:
        if type(value) is Tensor:
            return with_shape(value, tuple([sizes.get(size, size) for size in value.shape]))
        return sizes.get(value, value) if in_numbers and type(value) is int else value

    return map_leaves(case, swap)


def sizes_in(case: Case) -> set[int]:
    return {size for _, tensor in tensors(case) for size in tensor.shape}


def scaled_down(case: Case) -> Case:
    """Maps large sizes to small ones, keeping their order, and which are equal."""
    large = sorted(size for size in sizes_in(case) if size > SMALL_SIZE)
    return with_sizes(case, {size: min(size, SMALL_SIZE + 1 + n) for n, size in enumerate(large)})


def dense_form(value: object) -> Tensor | None:
    """Returns a dense tensor of about the same shape and contents."""
    if type(value) is Tensor:
        return value
    if type(value) in _PLAIN:  # most arguments, and matching them below is slow
        return None
    match value:
        case Sparse():
            return Tensor(value.values.dtype, value.shape, value.values.values)
        case Quantized() | Mkldnn():
            return value.data
        case Nested(parts):
            return Tensor(parts[0].dtype, (len(parts), *parts[0].shape), parts[0].values)
    return None


def keeps_to(layouts: Container[str], case: Case) -> bool:
    """Whether it has only dense tensors and those of `layouts`, named as in the case format."""
    for value in filter(_has_parts, case.args.values()):
        kinds = (type(part) for _, part in _walk((), value))
        if any(kind in _LAYOUTS and _LAYOUTS[kind] not in layouts for kind in kinds):
            return False
    return True


def total_elements(case: Case) -> int:
    return sum(tensor.storage_elements for _, tensor in tensors(case))


def path_text(path: Path) -> str:
    """Writes `("tensors", 1)` as `tensors[1]`. A wrapper and its one tensor share a name."""
    steps = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in path[1:] if key != "data")
    return f"{path[0]}{''.join(steps)}"
