"""Ways to change one dense tensor. Each returns None where it does not apply."""

import math
from collections.abc import Callable
from typing import TypeAlias

from msgspec.structs import replace

from opfuzz._generation import pools
from opfuzz._generation.generator import random_shape, related_shape
from opfuzz._generation.rng import Rng
from optriage.case.dtypes import DTYPES
from optriage.case.model import (
    Case,
    Tensor,
    contiguous_strides,
    elements_as,
    with_dtype,
    with_shape,
)
from optriage.case.tree import dense_form

TensorMove: TypeAlias = Callable[[Rng, Tensor, Case], Tensor | None]

_MOST_DIMENSIONS = 7


def other_tensor(rng: Rng, case: Case) -> Tensor | None:
    found = [t for value in case.args.values() if (t := dense_form(value))]
    return rng.pick(found) if found else None


def nearby_size(rng: Rng, case: Case) -> int:
    """Draws a size that some argument has: where bounds are."""
    tensor = other_tensor(rng, case)
    if tensor is None or not tensor.shape:
        return rng.pick(pools.SMALL_SIZES)
    return rng.pick(tensor.shape) if rng.random() < 0.8 else tensor.numel


def _resize(new_size: Callable[[Rng, int, Case], int]) -> TensorMove:
    def move(rng: Rng, tensor: Tensor, case: Case) -> Tensor:
        shape = tensor.shape or (1,)
        dim = rng.below(len(shape))
        size = max(0, new_size(rng, shape[dim], case))
        return with_shape(tensor, (*shape[:dim], size, *shape[dim + 1 :]))

    return move


zero_size = _resize(lambda rng, size, case: 0)
shrink_size = _resize(lambda rng, size, case: rng.pick((1, size - 1 or 2, size // 2 or 2)))
grow_size = _resize(lambda rng, size, case: rng.pick((size + 1, size + 1, size * 2, size * 4)))
borrow_size = _resize(lambda rng, size, case: nearby_size(rng, case))
vector_size = _resize(lambda rng, size, case: rng.pick(pools.VECTOR_SIZES))


def stretch(rng: Rng, tensor: Tensor, case: Case) -> Tensor:
    shape = list(tensor.shape or (1,))
    dim, size = rng.below(len(shape)), rng.pick(pools.STRETCHED_SIZES)
    shape[dim] = 1
    if math.prod(shape) * size > pools.MOST_ELEMENTS:
        shape = [1] * len(shape)
    shape[dim] = size
    return with_shape(tensor, tuple(shape))


def add_dimension(rng: Rng, tensor: Tensor, case: Case) -> Tensor | None:
    shape = tensor.shape
    dim = rng.pick((0, len(shape), rng.below(len(shape) + 1)))
    grown = (*shape[:dim], rng.pick((1, 1, 2, 3)), *shape[dim:])
    return with_shape(tensor, grown) if len(grown) <= _MOST_DIMENSIONS else None


def drop_dimension(rng: Rng, tensor: Tensor, case: Case) -> Tensor | None:
    shape = tensor.shape
    dim = rng.below(len(shape))
    return with_shape(tensor, shape[:dim] + shape[dim + 1 :]) if shape else None


def collapse(rng: Rng, tensor: Tensor, case: Case) -> Tensor:
    ones = (1,) * len(tensor.shape)
    return with_shape(tensor, rng.pick(((), (), (0,), (0,), (1,), ones, (tensor.numel,))))


def reshape(rng: Rng, tensor: Tensor, case: Case) -> Tensor:
    luck, model = rng.random(), other_tensor(rng, case) or tensor
    if luck < 0.7:
        return with_shape(tensor, model.shape if luck < 0.35 else related_shape(rng, model.shape))
    return with_shape(tensor, random_shape(rng) if luck < 0.9 else tensor.shape[::-1])


def change_dtype(rng: Rng, tensor: Tensor, case: Case) -> Tensor:
    luck = rng.random()
    if luck < 0.2:
        return with_dtype(tensor, (other_tensor(rng, case) or tensor).dtype)
    return with_dtype(tensor, rng.pick_dtype(pools.COMMON_DTYPES[7:] if luck < 0.8 else rng.dtypes))


def plain_contents(rng: Rng, tensor: Tensor, case: Case) -> Tensor:
    flavour = "index" if DTYPES[tensor.dtype].category == "int" else "plain"
    return replace(tensor, values=rng.pick(pools.patterns(flavour, tensor.dtype)))


def extreme_contents(rng: Rng, tensor: Tensor, case: Case) -> Tensor:
    as_index = rng.random() < (0.85 if DTYPES[tensor.dtype].category == "int" else 0.15)
    flavour = "bad index" if as_index else "extreme"
    return replace(tensor, values=rng.pick(pools.patterns(flavour, tensor.dtype)))


def change_element(rng: Rng, tensor: Tensor, case: Case) -> Tensor:
    """Sets one element to a bound and leaves the rest, as checks often look at the ends only."""
    count = max(1, min(tensor.storage_elements, 16))
    values = list((tensor.values * count)[: max(count, len(tensor.values))])
    if DTYPES[tensor.dtype].category == "int":
        size = nearby_size(rng, case)
        bounds = (size, size, size - 1, size + 1, -1, -size, -size - 1)
        new: float = rng.pick(bounds if rng.random() < 0.7 else pools.BOUNDARY_INTS)
    else:
        new = rng.pick(pools.EXTREME_FLOATS)
    (values[rng.below(count)],) = elements_as((new,), tensor.dtype)
    return replace(tensor, values=tuple(values))


def _laid_out(tensor: Tensor, outermost_first: list[int], step: int = 1) -> Tensor:
    strides = [0] * len(tensor.shape)
    for dim in reversed(outermost_first):
        strides[dim] = step
        step *= tensor.shape[dim] or 1
    return replace(tensor, strides=tuple(strides))


def transpose(rng: Rng, tensor: Tensor, case: Case) -> Tensor | None:
    rank = len(tensor.shape)
    if rank < 2:
        return None
    channels_last = [0, *range(2, rank), 1]
    last_two = [*range(rank - 2), rank - 1, rank - 2]
    return _laid_out(tensor, rng.pick((channels_last, last_two, rng.sample(rank, rank))))


def slice_with_step(rng: Rng, tensor: Tensor, case: Case) -> Tensor:
    stepped = _laid_out(tensor, list(range(len(tensor.shape))), rng.pick((1, 2, 2, 3)))
    return replace(stepped, offset=rng.pick((0, 1, 3)))


def expand(rng: Rng, tensor: Tensor, case: Case) -> Tensor | None:
    shape = tensor.shape
    if not shape:
        return None
    kept = rng.pick(((), range(len(shape) - 1), range(1, len(shape)), (rng.below(len(shape)),)))
    strides = contiguous_strides(tuple(s if dim in kept else 1 for dim, s in enumerate(shape)))
    return replace(tensor, strides=tuple(s if d in kept else 0 for d, s in enumerate(strides)))


def lazy_view(rng: Rng, tensor: Tensor, case: Case) -> Tensor | None:
    category = DTYPES[tensor.dtype].category
    if category == "complex" and rng.random() < 0.8:
        return replace(tensor, conj=not tensor.conj)
    return replace(tensor, neg=not tensor.neg) if category in ("float", "complex") else None


# With their weights. Empty tensors and shapes that disagree set off most public bugs.
TENSOR_MOVES: tuple[tuple[TensorMove, int], ...] = (
    (zero_size, 5),
    (shrink_size, 5),
    (grow_size, 4),
    (borrow_size, 2),
    (vector_size, 2),
    (stretch, 1),
    (add_dimension, 3),
    (drop_dimension, 3),
    (collapse, 4),
    (reshape, 4),
    (change_dtype, 4),
    (plain_contents, 2),
    (extreme_contents, 4),
    (change_element, 3),
    (transpose, 2),
    (slice_with_step, 1),
    (expand, 3),
    (lazy_view, 1),
)
