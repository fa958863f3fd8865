"""Which operators are related, and how a case of one becomes a case of another."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from opfuzz._generation.generator import draw, scene_of
from opfuzz._generation.layouts import as_layout, layouts_for
from opfuzz._generation.rng import Rng
from optriage.case.model import Alias, Case, Constant, Device, Generator, Result, Tensor, Value
from optriage.case.schema import Operator, Parameter, Type, family
from optriage.case.tree import dense_form

_SYNONYMS = (
    {"self", "input", "x", "X", "A", "qx", "qa", "a", "tensors"},
    {"other", "mat2", "B", "qb", "b", "exponent", "scalar", "scalars"},
    {"grad_output", "grad_out", "grad", "grad_y", "dY"},
    {"weight", "W", "w"},
    {"dim", "dims", "axis"},
    {"training", "train"},
    {"index", "indices"},
)
_PLAIN_TYPES: dict[str, tuple[type, ...]] = {
    "int": (int,),
    "float": (float, int),
    "scalar": (int, float, bool),
    "bool": (bool,),
    "str": (str,),
    "dtype": (Constant,),
    "layout": (Constant,),
    "memory_format": (Constant,),
    "device": (Device,),
    "generator": (Generator,),
    "object": (Result,),
}
UNFIT = object()


def relatives(operators: Iterable[Operator]) -> dict[str, list[str]]:
    """Maps each operator to its overloads, and its in-place, foreach and other variants."""
    families = defaultdict(list)
    for operator in operators:
        families[family(operator.name)].append(operator.name)
    return {
        name: [other for other in names if other != name]
        for names in families.values()
        for name in names
    }


def object_types(operator: Operator) -> set[str]:
    """Lists the classes, such as packed weights, that the operator takes."""
    held = (parameter.type.innermost for parameter in operator.parameters)
    return {type_.name for type_ in held if type_.kind == "object"}


def made_type(operator: Operator) -> str | None:
    only = operator.returns[0] if len(operator.returns) == 1 else None
    return only.name if only and only.kind == "object" else None


def fitted(value: Any, type_: Type, length: int) -> Any:
    """Converts a value to this type, going between a list and its items where that helps."""
    if type_.item is not None and type_.kind == "optional":
        return None if value is None else fitted(value, type_.item, length)
    if type_.item is not None:
        items = value if type(value) is tuple else (value,) * length
        each = tuple(fitted(item, type_.item, length) for item in items)
        return UNFIT if any(item is UNFIT for item in each) else each
    if type(value) is tuple:
        return fitted(value[0], type_, length) if value else UNFIT
    if type_.kind == "tensor":
        return value if dense_form(value) else UNFIT
    return value if type(value) in _PLAIN_TYPES.get(type_.kind, ()) else UNFIT


def with_synonyms(names: Iterable[str]) -> set[str]:
    """Adds what related operators may call these arguments."""
    wanted = {name.partition("[")[0].partition(".")[0] for name in names}
    return wanted.union(*(alike for alike in _SYNONYMS if alike & wanted))


def _source_name(parameter: Parameter, available: dict[str, Value]) -> str | None:
    if parameter.name in available:
        return parameter.name
    alike = next((names for names in _SYNONYMS if parameter.name in names), set())
    return next((name for name in available if name in alike), None)


def carry(rng: Rng, case: Case, operator: Operator) -> Case:
    """Takes arguments by name, then by order and type, and draws those that are left."""
    scene, length = scene_of(case), rng.pick((1, 1, 2))
    available = {k: case.args[v.of] if type(v) is Alias else v for k, v in case.args.items()}
    carried: dict[str, Value] = {}
    for parameter in operator.parameters:
        if name := _source_name(parameter, available):
            value = fitted(available[name], parameter.type, parameter.length or length)
            if value is not UNFIT:
                carried[parameter.name] = value
                del available[name]
    # Each output of a foreach operator goes with one input.
    lists = (v for v in carried.values() if type(v) is tuple and v and dense_form(v[0]))
    scene.length = len(next(lists, ())) or length
    layout = rng.pick(layouts_for(operator) or ("dense",))
    args: dict[str, Value] = {}
    for parameter in operator.parameters:
        value = carried.get(parameter.name, UNFIT)
        if value is UNFIT and parameter.has_default:
            continue
        if value is UNFIT and not parameter.is_out and rng.random() < 0.7:
            for name, spare in available.items():
                if (value := fitted(spare, parameter.type, length)) is not UNFIT:
                    del available[name]
                    break
        if value is UNFIT:
            value = draw(rng, parameter, scene)
        if (
            type(value) is Tensor
            and value.dtype == scene.dtype
            and (not args or rng.random() < 0.5)
        ):
            value = as_layout(rng, value, layout)
        args[parameter.name] = value
    return Case(operator.name, args)
