"""Cases that matter only on a device: a stray tensor, a pair of calls, a larger size."""

import math

from msgspec.structs import replace

from opfuzz._generation import pools
from opfuzz._generation.generator import draw, scene_of
from opfuzz._generation.rng import Rng
from opfuzz._generation.tensor_moves import nearby_size
from optriage.case.dtypes import DTYPES
from optriage.case.model import Case, Tensor
from optriage.case.schema import Operator
from optriage.case.tree import is_whole_argument, swap_dtype, tensors, with_sizes, with_value

_SETTINGS = ("int", "float", "bool", "scalar", "str", "dtype")
_NARROW_DTYPES = ("int8", "uint8", "bool", "float16", "bfloat16", "float32")


def misplace(rng: Rng, case: Case, operator: Operator) -> Case | None:
    """Leaves one tensor on the CPU. Often it is an optional one, which checks tend to forget."""
    absent = [
        parameter
        for parameter in operator.parameters
        if parameter.type.required.kind == "tensor" and case.args.get(parameter.name) is None
    ]
    if absent and rng.random() < 0.3:
        parameter = rng.pick(absent)
        added = draw(rng, parameter, scene_of(case), parameter.type.required)
        case = with_value(case, (parameter.name,), added)
    whole = [(path, t) for path, t in tensors(case) if is_whole_argument(path)]
    if len(whole) < 2:  # alone, it would make this a call on the CPU
        return None
    path, tensor = rng.pick(whole)
    return with_value(case, path, replace(tensor, device="cpu"))


def misalign(rng: Rng, case: Case) -> Case | None:
    """Starts one tensor an element into its storage, which a vectorized load may not expect."""
    whole = [(path, t) for path, t in tensors(case) if is_whole_argument(path) and t.numel > 1]
    if not whole:
        return None
    path, tensor = rng.pick(whole)
    return with_value(case, path, replace(tensor, offset=1))


def neighbour(rng: Rng, case: Case, operator: Operator) -> Case | None:
    """Changes one scalar, dtype or size, which is what a cache key may have left out."""
    settings = [p for p in operator.parameters if p.type.innermost.kind in _SETTINGS]
    luck, scene = rng.random(), scene_of(case)
    if settings and luck < 0.7:
        parameter = rng.pick(settings)
        value = draw(rng, parameter, scene, parameter.type.required)
        changed = with_value(case, (parameter.name,), value)
    elif luck < 0.85:
        changed = swap_dtype(case, scene.dtype, rng.pick_dtype(pools.COMMON_DTYPES[9:]))
    else:
        changed = with_sizes(case, {nearby_size(rng, case): rng.pick(pools.SMALL_SIZES)})
    return changed if changed != case else None


def regrow(rng: Rng, case: Case) -> Case | None:
    """Grows a valid call to a size where a kernel changes its path, and keeps it valid."""
    sizes = pools.VECTOR_SIZES if rng.random() < 0.9 else pools.STRETCHED_SIZES
    grown = with_sizes(case, {nearby_size(rng, case): rng.pick(sizes)})
    return None if any(pools.is_too_large(tensor) for _, tensor in tensors(grown)) else grown


def enlarge(rng: Rng, case: Case, elements: int, most_bytes: int) -> Case | None:
    """Grows one size, wherever it is used, until a tensor has more than `elements`."""
    sizes = {size for _, tensor in tensors(case) for size in tensor.shape}
    if not sizes or 0 in sizes or any(t.strides is not None for _, t in tensors(case)):
        return None
    grown = rng.pick(sorted(sizes))
    if grown > 1 and rng.random() < 0.5:
        for other in sizes - {grown}:
            case = with_sizes(case, {other: 1})  # so that one dimension is that long by itself
    if scene_of(case).dtype in ("float32", "float64"):
        case = swap_dtype(case, scene_of(case).dtype, rng.pick(_NARROW_DTYPES))
    rest = max((t.numel // grown for _, t in tensors(case) if grown in t.shape), default=1)
    large = with_sizes(case, {grown: elements // rest + rng.pick((1, 3, 1025))})
    return large if sum(_bytes(tensor) for _, tensor in tensors(large)) <= most_bytes else None


def _bytes(tensor: Tensor) -> int:
    return math.prod(tensor.shape) * DTYPES[tensor.dtype].item_bytes
