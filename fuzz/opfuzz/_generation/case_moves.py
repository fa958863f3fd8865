"""Ways to change several arguments together, so that a valid call tends to stay valid."""

from collections.abc import Callable
from typing import Any, TypeAlias

from opfuzz._generation import pools
from opfuzz._generation.generator import scene_of
from opfuzz._generation.layouts import OTHER_LAYOUTS, as_layout, layouts_for
from opfuzz._generation.rng import Rng
from opfuzz._generation.tensor_moves import nearby_size, other_tensor
from optriage.case.model import Case, Tensor, with_shape
from optriage.case.schema import Operator
from optriage.case.tree import map_leaves, sizes_in, swap_dtype, tensors, with_sizes

CaseMove: TypeAlias = Callable[[Rng, Case, Operator], Case | None]


def unless_too_large(case: Case) -> Case | None:
    return None if any(pools.is_too_large(tensor) for _, tensor in tensors(case)) else case


def _reshaped(case: Case, change: Callable[[tuple[int, ...]], tuple[int, ...]]) -> Case | None:
    def visit(value: Any) -> Any:
        return with_shape(value, change(value.shape)) if type(value) is Tensor else value

    return unless_too_large(map_leaves(case, visit))


def coupled_resize(sizes: tuple[int, ...]) -> CaseMove:
    def move(rng: Rng, case: Case, operator: Operator) -> Case | None:
        new, model = rng.pick(sizes), other_tensor(rng, case)
        if model and model.shape and rng.random() < 0.5:
            # One dimension, wherever it has this size: a batch, a channel or a spatial one.
            dim = rng.below(len(model.shape)) - rng.pick((0, len(model.shape)))
            old = model.shape[dim]

            def at_dim(shape: tuple[int, ...]) -> tuple[int, ...]:
                if not -len(shape) <= dim < len(shape) or shape[dim] != old:
                    return shape
                return (*shape[:dim], new, *shape[dim:][1:])

            return _reshaped(case, at_dim)
        old = nearby_size(rng, case)
        return unless_too_large(with_sizes(case, {old: new}, old > 1 and rng.random() < 0.7))

    return move


def scale_down(rng: Rng, case: Case, operator: Operator) -> Case | None:
    """Lowers a size along with its multiples, in which gates, groups and heads come."""
    old, new = nearby_size(rng, case), rng.pick((1, 1, 2))
    if old <= new:
        return None
    lower = {size: size // old * new for size in (old, *sizes_in(case)) if not size % old}
    return with_sizes(case, lower, rng.random() < 0.7)


def change_ranks(rng: Rng, case: Case, operator: Operator) -> Case | None:
    model = other_tensor(rng, case)
    if model is None:
        return None
    rank, size, grow = len(model.shape), rng.pick((1, 2)), rng.random() < 0.5

    def change(shape: tuple[int, ...]) -> tuple[int, ...]:
        if len(shape) != rank:
            return shape
        return (size, *shape) if grow and rank < 6 else shape[1:]

    return _reshaped(case, change)


def change_dtypes(rng: Rng, case: Case, operator: Operator) -> Case:
    model = other_tensor(rng, case)
    old = model.dtype if model else scene_of(case).dtype
    new = rng.pick_dtype(pools.COMMON_DTYPES[8:] if rng.random() < 0.7 else rng.dtypes)
    return swap_dtype(case, old, new)


def change_layouts(rng: Rng, case: Case, operator: Operator) -> Case | None:
    own = [layout for layout in layouts_for(operator) if layout != "dense"]
    if not own and ("CompositeImplicitAutograd" not in operator.kernels or rng.random() < 0.5):
        return None
    layout, dtype = rng.pick(own or OTHER_LAYOUTS), scene_of(case).dtype
    share = rng.pick((0.5, 1.0))

    def visit(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(visit, value))
        chosen = type(value) is Tensor and value.dtype == dtype and rng.random() < share
        return as_layout(rng, value, layout) if chosen else value

    return Case(case.operator, {k: visit(v) for k, v in case.args.items()})


CASE_MOVES: tuple[tuple[CaseMove, int], ...] = (
    (coupled_resize((0,)), 10),
    (coupled_resize(pools.SMALL_SIZES), 8),
    (coupled_resize(pools.VECTOR_SIZES), 6),
    (coupled_resize(pools.STRETCHED_SIZES), 1),
    (scale_down, 4),
    (change_ranks, 4),
    (change_dtypes, 12),
    (change_layouts, 6),
)
