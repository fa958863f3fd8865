"""Finds the functional form of an out=, in-place or foreach operator, by its schema."""

import functools
from typing import NamedTuple

import torch

from opfuzz.worker.audit.call import Call
from opfuzz.worker.call.caller import own_callable
from opfuzz.worker.operators.schemas import describe_operator, schema_of
from optriage.case.schema import Operator, Parameter, base_name

_FOREACH = "::_foreach_"


class Sibling(NamedTuple):
    form: str  # of the operator that was asked about: out, in-place or foreach
    operator: str
    names: tuple[str, ...]  # its parameters, in the order of the other's that are not outputs


def functional_overloads(base: str) -> list[Operator]:
    names = (
        f"{base}.{schema.overload_name}".removesuffix(".")
        for schema in torch._C._jit_get_schemas_for_operator(base)
    )
    known = (describe_operator(name) for name in names if torch._C._dispatch_has_kernel(name))
    return [one for one in known if one and not one.written]


def _read_parameters(operator: Operator) -> list[Parameter]:
    return [parameter for parameter in operator.parameters if not parameter.is_out]


def _takes_items_of(ours: list[Parameter], other: Operator) -> bool:
    theirs = other.parameters
    kinds = [[one.type.innermost.kind for one in some] for some in (ours, theirs[: len(ours)])]
    has_lists = any(one.type.required.kind == "list" for one in theirs[: len(ours)])
    rest = theirs[len(ours) :]
    return kinds[0] == kinds[1] and not has_lists and all(one.has_default for one in rest)


def _takes_the_same(ours: list[Parameter], other: Operator) -> bool:
    return [(p.name, p.type) for p in ours] == [(p.name, p.type) for p in other.parameters]


@functools.cache
def functional_form(name: str) -> Sibling | None:
    operator, base = schema_of(name), base_name(name)
    ours = _read_parameters(operator)
    has_outs = len(ours) < len(operator.parameters)
    written = [parameter.name for parameter in ours if parameter.written]
    is_in_place = base.endswith("_") and bool(ours) and written == [ours[0].name]
    if operator.function or (written and not is_in_place):
        return None
    plain = base.removesuffix("_") if is_in_place else base
    if _FOREACH in base:
        form, fits, plain = "foreach", _takes_items_of, plain.replace(_FOREACH, "::")
    elif has_outs != is_in_place:
        form, fits = "out" if has_outs else "in-place", _takes_the_same
    else:
        return None
    for other in functional_overloads(plain):
        if fits(ours, other):
            return Sibling(form, other.name, tuple(p.name for p in other.parameters[: len(ours)]))
    return None


def functional_call(call: Call, sibling: Sibling, item: int | None = None) -> Call:
    """Returns the call in its functional form, or for foreach that of one `item`."""
    arguments = {}
    for parameter, name in zip(_read_parameters(call.schema), sibling.names, strict=True):
        if parameter.name in call.arguments:
            value = call.arguments[parameter.name]
            is_listed = item is not None and parameter.type.required.kind == "list"
            arguments[name] = value[item] if is_listed else value
    return Call(sibling.operator, own_callable(sibling.operator), arguments, call.bench)
