"""Other calls of the same sort. Minimizing leaves ones and zeros, which can hide a fault."""

from collections.abc import Iterator

from msgspec.structs import replace

from optriage.case.dtypes import is_floating
from optriage.case.exotic import is_exotic
from optriage.case.model import Case, Tensor, Value, elements_as, with_shape
from optriage.case.tree import is_whole_argument, map_leaves, swap_dtype, tensors, with_value

# Between 0 and 1, where nearly every operator is defined. A prime count, so that no rows are alike.
_VALUES = (0.31, 0.77, 0.12, 0.58, 0.93, 0.44, 0.69)
_MOST_GROWN_ELEMENTS = 1 << 12


def with_varied_values(case: Case) -> Case:
    """Tensors that hold anything but zeros and ones need it, and stay as they are."""
    for number, (path, tensor) in enumerate(tensors(case)):
        is_plain = all(value in (0, 1) for value in tensor.values)
        if is_floating(tensor.dtype) and is_plain and is_whole_argument(path):
            turn = 2 * number % len(_VALUES)
            values = elements_as(_VALUES[turn:] + _VALUES[:turn], tensor.dtype)
            case = with_value(case, path, replace(tensor, values=values))
    return case


def grown(case: Case, factor: int) -> Case:
    """Multiplies every size of every tensor, so that those that agreed still do."""

    def grow(value: Value) -> Value:
        if not isinstance(value, Tensor):
            return value
        return with_shape(value, tuple(size * factor for size in value.shape))

    larger = map_leaves(case, grow)
    return case if any(t.numel > _MOST_GROWN_ELEMENTS for _, t in tensors(larger)) else larger


def _shortened(case: Case, length: int) -> Case:
    """Cuts the dimensions that are too long to grow, such as those that make a script crash."""

    def shorten(value: Value) -> Value:
        if not isinstance(value, Tensor) or value.numel <= _MOST_GROWN_ELEMENTS:
            return value
        sizes = (length if size > _MOST_GROWN_ELEMENTS else size for size in value.shape)
        return with_shape(value, tuple(sizes))

    return map_leaves(case, shorten)


def with_another_dim(case: Case) -> Case:
    def batched(value: Value) -> Value:
        return with_shape(value, (2, *value.shape)) if isinstance(value, Tensor) else value

    return map_leaves(case, batched)


def plain_variations(case: Case) -> Iterator[Case]:
    def raised(value: Value) -> Value:
        return value + 2 if type(value) in (int, float) else value  # type: ignore[operator]

    yield from (grown(case, factor) for factor in (2, 3, 16))
    yield from (_shortened(case, length) for length in (2, 3, 16))
    yield with_another_dim(grown(case, 4))
    yield map_leaves(case, raised)
    yield swap_dtype(case, "float32", "float64")


def is_everyday(case: Case) -> bool:
    """Whether no tensor is empty or exotic, since those take paths of their own."""
    return not is_exotic(case) and all(tensor.numel for _, tensor in tensors(case))
