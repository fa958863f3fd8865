"""Reads an operator's schema from torch as plain data."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from opfuzz.worker.operators.targets import targets
from optriage.base.log import trace
from optriage.case.model import Case, Tensor, Value
from optriage.case.schema import Operator, Parameter, Type, TypeKind, base_name
from optriage.case.tree import has_alias, tensors

_KINDS: dict[str, TypeKind] = {
    "TensorType": "tensor",
    "IntType": "int",
    "SymIntType": "int",
    "FloatType": "float",
    "SymFloatType": "float",
    "BoolType": "bool",
    "SymBoolType": "bool",
    "NumberType": "scalar",
    "ComplexType": "complex",
    "StringType": "str",
    "ScalarTypeType": "dtype",
    "LayoutType": "layout",
    "MemoryFormatType": "memory_format",
    "QSchemeType": "qscheme",
    "DeviceObjType": "device",
    "GeneratorType": "generator",
    "StorageType": "storage",
}


def _type(type_: Any) -> Type:
    kind = type_.kind()
    if kind in ("OptionalType", "ListType"):
        return Type("list" if kind == "ListType" else "optional", _type(type_.getElementType()))
    if kind in _KINDS:
        return Type(_KINDS[kind])
    return Type("object" if kind == "ClassType" else "other", name=str(type_))


def _default(argument: Any, type_: Type) -> Value:
    """Returns an argument's default. An enum's number is of no use for mutating, and gives None."""
    value = argument.default_value
    if type_.innermost.kind not in ("int", "float", "bool", "scalar", "str"):
        return None
    if isinstance(value, list):
        return tuple(value)
    return value if isinstance(value, bool | int | float | str) else None


def _parameter(argument: Any) -> Parameter:
    type_ = _type(argument.real_type)  # .type calls a dtype or a layout an int
    return Parameter(
        name=argument.name,
        type=type_,
        length=argument.N,
        keyword_only=argument.kwarg_only,
        has_default=argument.has_default_value(),
        default=_default(argument, type_),
        written=bool(argument.alias_info and argument.alias_info.is_write),
    )


def overload(name: str) -> Any:
    namespace, _, rest = name.partition("::")
    base, _, variant = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), base), variant or "default")


def _kernels(name: str, callable_: Any, keys: Sequence[str]) -> tuple[str, ...]:
    """Lists its dispatch keys. A generated variant has those of the one that it calls."""
    names = [name]
    if torch.Tag.generated in callable_.tags:
        base = base_name(name).removesuffix("_functional")
        namespace, _, short = base.partition("::")
        packets = (getattr(getattr(torch.ops, namespace), short + end, None) for end in ("", "_"))
        written = [
            getattr(packet, variant).name()
            for packet in filter(None, packets)
            for variant in packet.overloads()
            if torch.Tag.generated not in getattr(packet, variant).tags
        ]
        names = [other for other in written if torch._C._dispatch_has_kernel(other)] or names
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return tuple(key for key in keys if any(has_kernel(other, key) for other in names))


def describe_operator(name: str, keys: Sequence[str] = ()) -> Operator | None:
    """Describes an operator as plain data, with its kernels among the dispatch `keys`."""
    try:
        callable_ = overload(name)
    except (AttributeError, RuntimeError) as error:  # a kernel that was registered without a schema
        trace(error)
        return None
    schema = callable_._schema
    return Operator(
        name=name,
        schema=str(schema),
        parameters=tuple(map(_parameter, schema.arguments)),
        returns=tuple(_type(result.real_type) for result in schema.returns),
        kernels=_kernels(name, callable_, keys),
        random=torch.Tag.nondeterministic_seeded in callable_.tags,
        elementwise=torch.Tag.pointwise in callable_.tags,
    )


@functools.cache
def schema_of(operator: str) -> Operator:
    """Describes an operator or a target that this process has."""
    described = (
        targets[operator].described() if operator in targets else describe_operator(operator)
    )
    assert described, "a case has been let through for an operator with no schema"
    return described


def _overlaps_itself(tensor: Tensor) -> bool:
    steps = zip(tensor.shape, tensor.strides or (), strict=False)
    return any(size > 1 and not step for size, step in steps)


def has_overlap(case: Case) -> bool:
    """Whether it may write to overlapping memory, for which torch leaves the result open."""
    written = schema_of(case.operator).written
    return has_alias(case) or any(
        path[0] in written and _overlaps_itself(tensor) for path, tensor in tensors(case)
    )
