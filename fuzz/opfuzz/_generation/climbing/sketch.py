"""Draws a call whose arguments agree in the way that their names suggest.

It describes a few segments of equal length: offsets ascend from 0, lengths add up to the data's
size, indices are in range, and a permutation is one.
"""

import re
from typing import Any, NamedTuple

from opfuzz._generation.climbing.names import content_of
from opfuzz._generation.generator import Scene, dense, draw
from opfuzz._generation.rng import Rng
from optriage.case.model import Case, Constant, Tensor, Value, elements_as
from optriage.case.parameter_roles import role_of
from optriage.case.schema import Operator, Parameter, Type

# A pattern is longer than its tensor, so that it still ascends when the tensor has grown.
_PATTERN_LENGTH = 17
_ROOMY = 128
_INTEGERS = (
    (r"bit", (2, 4, 8, 8)),
    (r"mode|type|policy|pad|offset|start|(^|_)(dim|axis)$", (0, 0, 0, 1)),
    (r"block_?size|align", (1, 16, 32, 64, 64)),
)


class Plan(NamedTuple):
    """What the arguments of one sketch have in common."""

    segments: int
    length: int  # of each segment
    data_shape: tuple[int, ...]
    index_dtype: str
    items: int  # in each list


def plan(rng: Rng, caution: float = 0.0) -> Plan:
    """Draws a plan. With more `caution`, up to 1, data has room to spare and segments are empty."""
    segments = rng.pick((1, 1, 2, 2, 3))
    length = 0 if rng.random() < caution / 2 else rng.pick((1, 1, 1, 2))
    rows = segments * (length or 1)
    width = rng.pick((rows, rows, rows, 8, 16, 64))
    shapes = ((rows,), (_ROOMY,), (rows, width), (rows, width), (rows, rows, width))
    shape = rng.pick(shapes[1:3] if rng.random() < caution else shapes)
    return Plan(segments, length, shape, rng.pick(("int64", "int64", "int32")), rng.pick((1, 1, 2)))


def ascending(dtype: str, shape: tuple[int, ...], step: int) -> Tensor:
    values = tuple(range(0, _PATTERN_LENGTH * step, step)) if step else (0,)
    return Tensor(dtype, shape, elements_as(values, dtype))


def _tensor(rng: Rng, name: str, plan: Plan) -> Tensor:
    count, dtype = plan.segments, plan.index_dtype
    rows = count * (plan.length or 1)
    match content_of(name):
        case "offsets":  # with the end of the last segment, or without
            return ascending(dtype, (count + (rng.random() < 0.8),), plan.length)
        case "lengths":
            return Tensor(dtype, (count,), (plan.length,))
        case "permutation":
            return ascending(dtype, (count,), 1)
        case "indices":
            return Tensor(dtype, (rows,), (0,))
        case "mask":
            return Tensor("bool", plan.data_shape, (True,))
        case "one":
            return Tensor("float32", (1,), (0.5,))
    if re.search(r"grad_?out", name) and len(plan.data_shape) == 1 and rng.random() < 0.5:
        return dense(rng, "float32", (rows, rows))
    return dense(rng, "float32", plan.data_shape)


def _integer(rng: Rng, name: str, plan: Plan) -> int:
    for pattern, choices in _INTEGERS:
        if re.search(pattern, name):
            return rng.pick(choices)
    rows = plan.segments * (plan.length or 1)
    return rng.pick((rows, rows, rows, plan.segments, 1))


def _integers(rng: Rng, parameter: Parameter, plan: Plan) -> tuple[int, ...]:
    if content_of(parameter.name) == "offsets" and rng.random() < 0.7:
        return tuple(range(plan.items + 1))
    if re.search(r"shape|sizes?$", parameter.name) and rng.random() < 0.6:
        return plan.data_shape
    return (_integer(rng, parameter.name, plan),) * (parameter.length or plan.items)


def sketch_value(rng: Rng, parameter: Parameter, plan: Plan, type_: Type | None = None) -> Any:
    """Draws a value for the parameter, or of `type_`, a part of the parameter's type."""
    type_ = type_ or parameter.type
    if type_.kind == "tensor":
        return _tensor(rng, parameter.name, plan)
    if type_.kind == "int":
        return _integer(rng, parameter.name, plan)
    if type_.kind == "bool":
        return rng.random() < 0.25 and role_of(parameter) != "fixed"
    if type_.kind == "dtype":
        return Constant("float32" if content_of(parameter.name) == "data" else plan.index_dtype)
    if type_.item is None or type_.innermost.kind in ("object", "other"):
        return draw(rng, parameter, Scene(plan.data_shape, "float32"), type_)
    if type_.kind == "optional":
        return None if rng.random() < 0.8 else sketch_value(rng, parameter, plan, type_.item)
    if type_.item.kind == "int":
        return _integers(rng, parameter, plan)
    return (sketch_value(rng, parameter, plan, type_.item),) * (parameter.length or plan.items)


def sketch(rng: Rng, operator: Operator, plan: Plan) -> Case:
    args: dict[str, Value] = {
        parameter.name: sketch_value(rng, parameter, plan)
        for parameter in operator.parameters
        if not parameter.has_default
    }
    return Case(operator.name, args)
