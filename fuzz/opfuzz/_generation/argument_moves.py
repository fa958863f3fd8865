"""Ways to change one argument, by its type."""

from collections.abc import Callable
from typing import Any, TypeAlias

from opfuzz._generation import pools
from opfuzz._generation.generator import draw, scene_of
from opfuzz._generation.layouts import OTHER_LAYOUTS, as_layout, break_invariants, in_layout_of
from opfuzz._generation.rng import Rng
from opfuzz._generation.tensor_moves import TENSOR_MOVES, TensorMove, nearby_size, other_tensor
from optriage.case.model import Alias, Case, Complex, Sparse, Tensor
from optriage.case.schema import Parameter, Type
from optriage.case.tree import dense_form

# Takes the present value, which is not None, and returns a new one or NO_CHANGE.
Move: TypeAlias = Callable[[Rng, Any, Parameter, Case], Any]
Weighted: TypeAlias = list[tuple[Move, int]]

NO_CHANGE = object()
_LONGEST_LIST = 12


def _on_tensor(change: TensorMove) -> Move:
    def move(rng: Rng, value: Any, parameter: Parameter, case: Case) -> Any:
        tensor = dense_form(case.args[value.of] if type(value) is Alias else value)
        changed = tensor and change(rng, tensor, case)
        if changed is None or pools.is_too_large(changed):
            return NO_CHANGE
        return changed if tensor is value else in_layout_of(rng, changed, value)

    return move


def change_layout(rng: Rng, value: Any, parameter: Parameter, case: Case) -> Any:
    tensor = dense_form(value)
    if tensor is None:
        return NO_CHANGE
    if isinstance(value, Sparse) and rng.random() < 0.4:
        return break_invariants(rng, value)
    if tensor is not value and rng.random() < 0.6:
        return rng.pick((tensor, in_layout_of(rng, tensor, value)))
    return as_layout(rng, tensor, rng.pick(OTHER_LAYOUTS))


def alias(rng: Rng, value: Any, parameter: Parameter, case: Case) -> Any:
    others = [n for n, v in case.args.items() if type(v) is Tensor and n != parameter.name]
    if not others:
        return NO_CHANGE
    return Alias(rng.pick(others), rng.pick(("same", "same", "transposed", "tail")))


def _int_move(choose: Callable[[Rng, int, Case], int]) -> Move:
    def move(rng: Rng, value: Any, parameter: Parameter, case: Case) -> int:
        chosen = choose(rng, value if type(value) is int else 1, case)
        return min(max(chosen, -(2**63)), 2**63 - 1)

    return move


def _around_rank(rng: Rng, value: int, case: Case) -> int:
    tensor = other_tensor(rng, case)
    rank = len(tensor.shape) if tensor else 1
    return rng.pick((rank, rank + 1, rank - 1, -rank, -rank - 1, value - rank, rank + 8))


_INT_MOVES: Weighted = [
    (_int_move(lambda rng, value, case: 0), 3),
    (_int_move(lambda rng, value, case: rng.pick((-1, -1, -2, -value, -9))), 3),
    (_int_move(lambda rng, value, case: rng.pick(pools.SMALL_SIZES)), 3),
    (_int_move(lambda rng, value, case: rng.pick((value + 1, value - 1, value * 2))), 3),
    (_int_move(lambda rng, value, case: nearby_size(rng, case) + rng.pick((0, 0, 1, -1))), 2),
    (_int_move(_around_rank), 2),
    (_int_move(lambda rng, value, case: rng.pick(pools.VECTOR_SIZES)), 1),
    (_int_move(lambda rng, value, case: rng.pick(pools.BOUNDARY_INTS[:6])), 2),
    (_int_move(lambda rng, value, case: rng.pick(pools.BOUNDARY_INTS[6:])), 2),
]


def _from(options: tuple[Any, ...]) -> Move:
    return lambda rng, value, parameter, case: rng.pick(options)


_FLOAT_MOVES: Weighted = [(_from(pools.PLAIN_FLOATS), 3), (_from(pools.EXTREME_FLOATS), 4)]
_SCALAR_MOVES: Weighted = [
    (_from(pools.SMALL_INTS), 2),
    (_from(pools.BOUNDARY_INTS), 2),
    (_from((*pools.PLAIN_FLOATS, True, False, Complex(1.0, -1.0))), 2),
    (_from(pools.EXTREME_FLOATS), 2),
]
_TENSOR_MOVES: Weighted = [
    *((_on_tensor(change), weight) for change, weight in TENSOR_MOVES),
    (change_layout, 3),
]


def _redraw(type_: Type) -> Move:
    return lambda rng, value, parameter, case: draw(rng, parameter, scene_of(case), type_)


def _on_one_item(change: Move, item_type: Type) -> Move:
    def move(rng: Rng, items: Any, parameter: Parameter, case: Case) -> Any:
        index = rng.below(len(items))
        if not items or items[index] is None:
            new = draw(rng, parameter, scene_of(case), item_type)
        else:
            new = change(rng, items[index], parameter, case)
        if new is NO_CHANGE:
            return new
        if rng.random() < 0.3:
            return (new,) * len(items)
        return (*items[:index], new, *items[index + 1 :])

    return move


def _list_moves(item_type: Type) -> Weighted:
    def shorten(rng: Rng, items: Any, parameter: Parameter, case: Case) -> Any:
        index = rng.below(len(items))
        return items[:index] + items[index + 1 :] if items else NO_CHANGE

    def lengthen(rng: Rng, items: Any, parameter: Parameter, case: Case) -> Any:
        if len(items) >= _LONGEST_LIST:
            return NO_CHANGE
        if items and rng.random() < 0.6:  # a repeated dim is a classic
            return (*items, *(rng.pick(items),) * rng.pick((1, 1, 1, 2, 5)))
        return (*items, draw(rng, parameter, scene_of(case), item_type))

    on_items = [(_on_one_item(move, item_type), w) for move, w in moves_for(item_type, False)]
    share = max(1, sum(weight for _, weight in on_items) // 8)
    return [*on_items, (_from(((),)), share), (shorten, share), (lengthen, share)]


def moves_for(type_: Type, whole_argument: bool = True) -> Weighted:
    if type_.innermost.kind == "other":
        return []
    if type_.item is not None and type_.kind == "optional":
        inner = moves_for(type_.item, whole_argument)
        return [*inner, (_from((None,)), 1 + sum(weight for _, weight in inner) // 10)]
    if type_.item is not None:
        return [*_list_moves(type_.item), (_redraw(type_), 3)]
    if type_.kind == "tensor":
        return [*_TENSOR_MOVES, (_redraw(type_), 2), *([(alias, 1)] if whole_argument else [])]
    if type_.kind == "bool":
        return [(lambda rng, value, parameter, case: not value, 7)]
    by_kind = {"int": _INT_MOVES, "float": _FLOAT_MOVES, "scalar": _SCALAR_MOVES}
    return by_kind.get(type_.kind) or [(_redraw(type_), 7 if type_.kind in ("str", "dtype") else 2)]
