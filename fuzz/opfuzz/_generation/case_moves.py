"""Ways to change several arguments together, so that a valid call tends to stay valid."""

from collections.abc import Callable
from typing import Any, TypeAlias

from opfuzz._generation import pools
from opfuzz._generation.dice import Dice
from opfuzz._generation.generator import scene_of
from opfuzz._generation.layouts import OTHER_LAYOUTS, as_layout, layouts_for
from opfuzz._generation.tensor_moves import nearby_size, other_tensor
from optriage._case import Case, Tensor, with_shape
from optriage._schema import Operator
from optriage._tree import map_leaves, swap_dtype

CaseMove: TypeAlias = Callable[[Dice, Case, Operator], Case | None]


def _reshaped(
    case: Case, change: Callable[[tuple[int, ...]], tuple[int, ...]], ints: dict[int, int]
) -> Case | None:
    too_large = False

    def visit(value: Any) -> Any:
        nonlocal too_large
        if type(value) is Tensor:
            value = with_shape(value, change(value.shape))
            too_large |= pools.is_too_large(value)
        return ints.get(value, value) if type(value) is int else value

    changed = map_leaves(case, visit)
    return None if too_large else changed


def _coupled_resize(sizes: tuple[int, ...]) -> CaseMove:
    def move(dice: Dice, case: Case, operator: Operator) -> Case | None:
        new, model = dice.pick(sizes), other_tensor(dice, case)
        if model and model.shape and dice.random() < 0.5:
            # One dimension, wherever it has this size: a batch, a channel or a spatial one.
            dim = dice.below(len(model.shape)) - dice.pick((0, len(model.shape)))
            old = model.shape[dim]

            def at_dim(shape: tuple[int, ...]) -> tuple[int, ...]:
                if not -len(shape) <= dim < len(shape) or shape[dim] != old:
                    return shape
                return (*shape[:dim], new, *shape[dim:][1:])

            return _reshaped(case, at_dim, {})
        old = nearby_size(dice, case)
        ints = {old: new} if old > 1 and dice.random() < 0.7 else {}
        return _reshaped(case, lambda shape: tuple([new if s == old else s for s in shape]), ints)

    return move


def scale_down(dice: Dice, case: Case, operator: Operator) -> Case | None:
    """Lowers a size along with its multiples, in which gates, groups and heads come."""
    old, new = nearby_size(dice, case), dice.pick((1, 1, 2))
    if old <= new:
        return None

    def lower(shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple([size if size % old else size // old * new for size in shape])

    return _reshaped(case, lower, {old: new} if dice.random() < 0.7 else {})


def change_ranks(dice: Dice, case: Case, operator: Operator) -> Case | None:
    model = other_tensor(dice, case)
    if model is None:
        return None
    rank, size, grow = len(model.shape), dice.pick((1, 2)), dice.random() < 0.5

    def change(shape: tuple[int, ...]) -> tuple[int, ...]:
        if len(shape) != rank:
            return shape
        return (size, *shape) if grow and rank < 6 else shape[1:]

    return _reshaped(case, change, {})


def change_dtypes(dice: Dice, case: Case, operator: Operator) -> Case:
    model = other_tensor(dice, case)
    old = model.dtype if model else scene_of(case).dtype
    new = dice.pick(pools.COMMON_DTYPES[8:] if dice.random() < 0.7 else dice.dtypes)
    return swap_dtype(case, old, new)


def change_layouts(dice: Dice, case: Case, operator: Operator) -> Case | None:
    own = [layout for layout in layouts_for(operator) if layout != "dense"]
    if not own and ("CompositeImplicitAutograd" not in operator.kernels or dice.random() < 0.5):
        return None
    layout, dtype = dice.pick(own or OTHER_LAYOUTS), scene_of(case).dtype
    share = dice.pick((0.5, 1.0))

    def visit(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(visit, value))
        chosen = type(value) is Tensor and value.dtype == dtype and dice.random() < share
        return as_layout(dice, value, layout) if chosen else value

    return Case(case.operator, {k: visit(v) for k, v in case.args.items()})


CASE_MOVES: tuple[tuple[CaseMove, int], ...] = (
    (_coupled_resize((0,)), 10),
    (_coupled_resize(pools.SMALL_SIZES), 8),
    (_coupled_resize(pools.VECTOR_SIZES), 6),
    (_coupled_resize(pools.STRETCHED_SIZES), 1),
    (scale_down, 4),
    (change_ranks, 4),
    (change_dtypes, 12),
    (change_layouts, 6),
)
