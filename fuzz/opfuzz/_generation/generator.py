"""Draws whole cases and single arguments from a schema."""

import math

from opfuzz._generation import pools
from opfuzz._generation.layouts import Layout, as_layout, layouts_for
from opfuzz._generation.rng import Rng
from optriage.case.dtypes import QUANTIZED_DTYPES
from optriage.case.model import (
    Case,
    Complex,
    Constant,
    Device,
    Generator,
    Item,
    Result,
    Storage,
    Tensor,
    Value,
)
from optriage.case.parameter_roles import Role, role_of
from optriage.case.schema import Operator, Parameter, Type
from optriage.case.tree import dense_form


class Scene:
    """What the arguments of one call tend to share. Valid calls are mostly consistent ones."""

    __slots__ = ("dtype", "layout", "length", "shape")

    def __init__(
        self, shape: tuple[int, ...], dtype: str, layout: Layout = "dense", length: int = 1
    ) -> None:
        self.shape, self.dtype, self.layout, self.length = shape, dtype, layout, length


def scene_of(case: Case) -> Scene:
    for value in case.args.values():
        items = value if type(value) is tuple else (value,)
        if items and (tensor := dense_form(items[0])):
            return Scene(tensor.shape, tensor.dtype, length=len(items))
    return Scene((2,), "float32")


def random_shape(rng: Rng, rank: int | None = None) -> tuple[int, ...]:
    rank = rng.pick(pools.RANKS) if rank is None else rank
    sizes = pools.SMALL_SIZES if rank < 4 else pools.SMALL_SIZES[:9]
    return tuple([rng.pick(sizes) for _ in range(rank)])


def generate(rng: Rng, operator: Operator) -> Case:
    shape = random_shape(rng)
    if rng.random() < 0.35:  # with one size throughout, most size checks pass by themselves
        shape = (rng.pick((1, 2, 2, 3, 4)),) * len(shape)
    layout = rng.pick(layouts_for(operator) or ("dense",))
    scene = Scene(shape, rng.pick_dtype(pools.COMMON_DTYPES), layout, 1 + rng.below(3))
    keep_default = rng.pick((0.2, 0.5, 0.9))
    args = {}
    for parameter in operator.parameters:
        if not (parameter.has_default and rng.random() < keep_default):
            args[parameter.name] = draw(rng, parameter, scene)
    return Case(operator.name, args)


def generate_plainest(rng: Rng, operator: Operator) -> Case:
    """Ones wherever they can stand: they divide everything, and most sizes then agree."""
    scene = Scene((1,) * rng.pick((1, 2, 3, 4, 4, 5)), "float32")
    keeps_roles = rng.random() < 0.5

    def value(parameter: Parameter) -> Value:
        kind, role = parameter.type.required.kind, role_of(parameter)
        if kind == "int":
            return 0 if role in ("margin", "dim", "choice") else 1
        if kind == "tensor" and not (keeps_roles and role):
            return dense(rng, scene.dtype, scene.shape)
        return draw(rng, parameter, scene)

    return Case(operator.name, {p.name: value(p) for p in operator.parameters if not p.has_default})


def draw(rng: Rng, parameter: Parameter, scene: Scene, type_: Type | None = None) -> Value:
    """Draws a value for the parameter, or of `type_`, a part of the parameter's type."""
    type_ = type_ or parameter.type
    if type_.item is None:
        return _draw_item(rng, parameter, scene, type_)
    held = type_.innermost
    unmakeable = held.kind in ("object", "other") and not rng.makers.get(held.name)
    if type_.kind == "optional":
        absent = unmakeable or rng.random() < 0.4
        return None if absent else draw(rng, parameter, scene, type_.item)
    if unmakeable:
        return ()
    if type_.item.kind == "int":
        return _draw_ints(rng, parameter, scene)
    length = parameter.length or (scene.length if rng.random() < 0.85 else rng.below(5))
    return tuple([draw(rng, parameter, scene, type_.item) for _ in range(length)])  # type: ignore[misc]


def _draw_item(rng: Rng, parameter: Parameter, scene: Scene, type_: Type) -> Item:
    kind = type_.kind
    if kind == "tensor":
        return _draw_tensor(rng, role_of(parameter), scene)
    if kind == "int":
        return _draw_int(rng, role_of(parameter), scene)
    if kind == "bool":
        return rng.random() < 0.5 and role_of(parameter) != "fixed"
    if kind == "float":
        return rng.pick(pools.PLAIN_FLOATS)
    if kind == "scalar":
        return rng.pick(pools.SMALL_INTS if rng.random() < 0.65 else pools.PLAIN_FLOATS)
    if kind == "str":
        words = pools.WORDS.get(parameter.name)
        return rng.pick(words if words and rng.random() < 0.95 else pools.ANY_WORDS)
    if kind == "dtype":
        if scene.layout == "quantized" or rng.random() < 0.1:
            return Constant(rng.pick(QUANTIZED_DTYPES))
        return Constant(scene.dtype if rng.random() < 0.5 else rng.pick(rng.dtypes))
    if kind == "layout":
        return Constant("strided" if rng.random() < 0.5 else rng.pick(pools.LAYOUTS))
    if kind == "memory_format":
        return Constant(rng.pick(pools.MEMORY_FORMATS))
    if kind == "qscheme":
        return Constant(rng.pick(pools.QSCHEMES))
    if kind == "device":  # another could be real hardware, and meta imports for seconds
        return Device()
    if kind == "generator":
        return Generator(rng.below(3))
    if kind == "storage":
        return Storage(dense(rng, scene.dtype, scene.shape))
    if makers := rng.makers.get(type_.name):
        return Result(rng.pick(makers))
    if kind == "complex":
        return Complex(rng.pick(pools.PLAIN_FLOATS), rng.pick(pools.PLAIN_FLOATS))
    return None


def _draw_int(rng: Rng, role: Role, scene: Scene) -> int:
    shape = scene.shape
    if role == "dim":
        rank = len(shape) or 1
        return rng.below(rank) - (rank if rng.random() < 0.3 else 0)
    if role == "window":
        return rng.pick((1, 1, 1, 2, 2, 3))
    if role == "margin":
        return rng.pick((0, 0, 0, 1, 1, 2))
    if role == "choice":
        return rng.below(3)
    if role in ("shape", "count"):
        return rng.pick(shape if shape and rng.random() < 0.6 else pools.SMALL_SIZES)
    return rng.pick(shape if shape and rng.random() < 0.2 else pools.SMALL_INTS)


def _draw_ints(rng: Rng, parameter: Parameter, scene: Scene) -> tuple[int, ...]:
    role, shape, fixed = role_of(parameter), scene.shape, parameter.length
    if role == "dim":
        rank = len(shape) or 1
        return tuple(rng.sample(min(rank, rng.pick((1, 1, 1, 2, 2, rank))), rank))
    if role == "shape" and rng.random() < 0.6:
        if fixed:
            return (1, 1, 1, 1, 1, *shape)[-fixed:]
        return rng.pick((shape, shape, shape[-1:], shape[2:], (math.prod(shape),), shape[::-1]))
    spatial = max(1, len(shape) - 2)
    length = fixed or rng.pick((spatial, spatial, len(shape), 1, 2, 2 * spatial, rng.below(5)))
    if rng.random() < 0.6:
        return (_draw_int(rng, role, scene),) * length
    return tuple([_draw_int(rng, role, scene) for _ in range(length)])


def dense(rng: Rng, dtype: str, shape: tuple[int, ...], flavour: str = "plain") -> Tensor:
    return Tensor(dtype, shape, rng.pick(pools.patterns(flavour, dtype)))


def related_shape(rng: Rng, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Draws a shape that a second argument often has when the first has this one."""
    if not shape:
        return rng.pick(((), (1,)))
    one = (rng.pick(shape),)
    return rng.pick(
        (one, one, shape[:1], shape[1:2], shape[-1:], shape[1:], shape[:-1], shape[::-1], (1,), (),
         one + shape[-1:], shape[-1:] + one, one + shape[1:], shape[:1] + shape[2:])
    )  # fmt: skip


def _draw_tensor(rng: Rng, role: Role, scene: Scene) -> Item:
    shape, dtype, flavour, luck = scene.shape, scene.dtype, "plain", rng.random()
    if role == "out" and luck < 0.7:
        shape = (0,)
    elif role == "channels" and luck < 0.7:
        shape = rng.pick((shape[1:2], shape[1:2], shape[-1:], shape[:1]))
    elif role == "single" and luck < 0.7:
        shape = rng.pick(((), (1,)))
    elif (luck := rng.random()) > (0.4 if role == "index" else 0.65):
        shape = related_shape(rng, shape) if luck < 0.92 else random_shape(rng)
    luck = rng.random()
    if role == "index" and luck < 0.85:
        dtype, flavour = "int64" if luck < 0.72 else "int32", "index"
    elif role == "mask" and luck < 0.8:
        dtype = "bool"
    elif luck > (0.75 if role == "out" else 0.92):
        dtype = rng.pick_dtype(("int64", "bool", "float32", *pools.COMMON_DTYPES[8:]))
    tensor = dense(rng, dtype, shape, flavour)
    if scene.layout == "dense" or rng.random() < (0.3 if role in ("", "out") else 0.85):
        return tensor
    return as_layout(rng, tensor, scene.layout)
