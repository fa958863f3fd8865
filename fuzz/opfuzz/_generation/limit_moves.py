"""Grows a valid call past a limit of a GPU's: of a block, a grid, shared memory or a 32-bit index.

Its tensors are only reserved, so each that grows holds one value throughout.
"""

import math

from msgspec.structs import replace

from opfuzz._generation.rng import Rng
from optriage.case.dtypes import DTYPES, is_floating
from optriage.case.model import Case, Tensor, elements_as, is_plainly_laid_out, with_shape
from optriage.case.tree import is_whole_argument, sizes_in, tensors, with_sizes, with_value

_THREADS, _GRID_HEIGHT, _SHARED_BYTES = 1024, 65535, (48 << 10, 99 << 10)
# Each is just past a limit, for a kernel that takes one element or several for each unit.
_SIZES = (
    [_THREADS * each + 1 for each in (1, 1, 2, 4)],
    [most // each + 1 for most in _SHARED_BYTES for each in (2, 4, 4, 8)],
    [_GRID_HEIGHT * each + 1 for each in (1, 1, 1, 8, 32, 256, 1024)],
)
_ELEMENTS = (2**31, 2**31, 2**32)
_MOST_BYTES = 72 << 30  # what a large GPU holds


def past_a_limit(rng: Rng, case: Case) -> Case | None:
    dense, sizes = tensors(case), sizes_in(case)
    is_plain = all(is_whole_argument(at) and is_plainly_laid_out(t) for at, t in dense)
    if not (sizes and is_plain) or 0 in sizes or any(tensor.device for _, tensor in dense):
        return None
    grown = _with_one_dimension_grown(rng, case) if rng.random() < 0.25 else None
    grown = grown or _with_size_grown(rng, case, rng.pick(sorted(sizes)))
    for (path, before), (_, after) in zip(dense, tensors(grown), strict=True):
        if after.shape != before.shape:
            values = elements_as((1,), after.dtype) if is_floating(after.dtype) else after.values
            grown = with_value(grown, path, replace(after, values=values[:1]))
    held = sum(tensor.numel * DTYPES[tensor.dtype].item_bytes for _, tensor in tensors(grown))
    return grown if held <= _MOST_BYTES else None


def _new_size(rng: Rng, rest: int, uses: int) -> int:
    """Picks a size for a tensor that has it `uses` times, and `rest` elements besides."""
    if rng.random() < 0.55:
        return rng.pick(rng.pick(_SIZES))
    return math.ceil(math.pow(rng.pick(_ELEMENTS) / rest, 1 / uses)) + rng.pick((1, 1, 2, 1025))


def _with_size_grown(rng: Rng, case: Case, size: int) -> Case:
    users = (tensor for _, tensor in tensors(case) if size in tensor.shape)
    largest = max(users, key=lambda tensor: (tensor.shape.count(size), tensor.numel))
    uses = largest.shape.count(size)
    new = _new_size(rng, largest.numel // size**uses, uses)
    return with_sizes(case, {size: new}, in_numbers=size > 1 and rng.random() < 0.3)


def _with_one_dimension_grown(rng: Rng, case: Case) -> Case | None:
    """Grows it in all tensors of one shape, though another dimension may have the same size."""
    model: Tensor = rng.pick(tensors(case))[1]
    if not model.shape:
        return None
    dim = rng.below(len(model.shape))
    size = _new_size(rng, model.numel // model.shape[dim], 1)
    shape = (*model.shape[:dim], size, *model.shape[dim + 1 :])
    for path, tensor in tensors(case):
        if tensor.shape == model.shape:
            case = with_value(case, path, with_shape(tensor, shape))
    return case
