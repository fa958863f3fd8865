"""Python callables that are fuzzed as targets, or that results are compared with."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from optriage.base.errors import InputError
from optriage.base.log import suppressed
from optriage.case.schema import Operator, Parameter, Type, catalog_spelling, is_named_by
from optriage.environment.loads import Function, is_dotted_name

_MOST_UNNAMED_ARGUMENTS = 32
_UNKNOWN = Type("other", name="unknown")
_Signature = inspect.Parameter


def autograd_class(thing: Any) -> Any:
    """Returns the torch.autograd.Function that `thing` is, or is the `apply` of, or None."""
    owner = getattr(thing, "__self__", None) if getattr(thing, "__name__", "") == "apply" else thing
    is_one = isinstance(owner, type) and issubclass(owner, torch.autograd.Function)
    return owner if is_one else None


def with_apply(named: Function, function: Any) -> tuple[Function, Any]:
    """Replaces a torch.autograd.Function with its `apply`."""
    if owner := autograd_class(function):
        return named._replace(path=f"{named.path.removesuffix('.apply')}.apply"), owner.apply
    return named, function


def _documented_names(function: Any) -> list[str]:
    """Reads parameter names from the docstring, which is all that pybind11 gives."""
    listed = re.match(r"\w+\((.*)\) -> ", getattr(function, "__doc__", None) or "")
    text = listed[1] if listed else ""
    while (flatter := re.sub(r"[\[(<][^][()<>]*[])>]", "", text)) != text:
        text = flatter
    return re.findall(r"(?:^|, )(\w+): ", text.partition("*")[0])


def _signature(function: Any) -> list[inspect.Parameter]:
    if owner := autograd_class(function):  # its `apply` takes anything, and no keywords
        has_context = owner.setup_context is torch.autograd.Function.setup_context
        taken = _signature(owner.forward)[has_context:]
        named = (p for p in taken if p.kind is p.POSITIONAL_OR_KEYWORD)
        rest = (p for p in taken if p.kind is p.VAR_POSITIONAL)
        return [*(p.replace(kind=p.POSITIONAL_ONLY) for p in named), *rest]
    with suppressed(ValueError, TypeError):
        return list(inspect.signature(function).parameters.values())
    names = [name for name in _documented_names(function) if is_dotted_name(name)]
    known = [_Signature(name, _Signature.POSITIONAL_OR_KEYWORD) for name in names]
    return [*known, _Signature("args", _Signature.VAR_POSITIONAL)]


def call_in_order(function: Any, order: Sequence[str], /, **arguments: Any) -> Any:
    """Passes arguments by position up to the first that is left out, as a reproducer does."""
    leading = []
    for name in order:
        if name not in arguments:
            break
        leading.append(arguments.pop(name))
    return function(*leading, **arguments)


class Target:
    def __init__(self, named: Function, function: Any) -> None:
        self.named, self.function = named, function
        self._parameters = [p for p in _signature(function) if p.kind is not p.VAR_KEYWORD]
        for place, parameter in enumerate(self._parameters):
            if parameter.kind is parameter.VAR_POSITIONAL:
                self._parameters[place : place + 1] = (
                    _Signature(f"arg{number}", _Signature.POSITIONAL_ONLY)
                    for number in range(place, _MOST_UNNAMED_ARGUMENTS)
                )
                break
        self.order = tuple(p.name for p in self._parameters if p.kind is not p.KEYWORD_ONLY)
        self.call = functools.partial(call_in_order, function, self.order)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Names a call's arguments. One that cannot be passed by name gets its default."""
        defaults = {
            p.name: p.default
            for p in self._parameters
            if p.kind is p.POSITIONAL_ONLY and p.default is not p.empty
        }
        given = dict(zip(self.order, args, strict=False), **kwargs)
        return given | {name: value for name, value in defaults.items() if name not in given}

    def described(self) -> Operator:
        """Describes it as an operator with no types, which come from example calls."""

        def parameter(p: inspect.Parameter) -> Parameter:
            optional = p.default is not p.empty and p.kind is not p.POSITIONAL_ONLY
            plain = optional and type(p.default) in (bool, int, float, str)
            type_ = Type("optional", _UNKNOWN) if p.default is None else _UNKNOWN
            keyword_only = p.kind is p.KEYWORD_ONLY
            default = p.default if plain else None
            return Parameter(p.name, type_, None, keyword_only, optional, default)

        name, parameters = self.named.operator, tuple(map(parameter, self._parameters))
        return Operator(name, name, parameters, (Type("tensor"),), function=self.named.expression)


targets: dict[str, Target] = {}  # by their names as operators
references: dict[str, tuple[Function, Callable[..., Any]]] = {}  # by their patterns


def callable_at(named: Function, namespace: Mapping[str, Any]) -> tuple[Function, Any]:
    first, *rest = named.path.split(".")
    try:
        found = functools.reduce(getattr, rest, namespace[first])
    except (KeyError, AttributeError):
        raise InputError(f"{named.source} has no {named.path}") from None
    if type(found).__module__.startswith("triton."):
        raise InputError(f"{named} is a Triton kernel; name the function that launches it")
    if not callable(found):
        raise InputError(f"{named} is a {type(found).__name__}, not a function")
    return with_apply(named, found)


def reference_for(operator: str) -> tuple[Function, Callable[..., Any]] | None:
    """Returns the first reference that names the operator."""
    for pattern, reference in references.items():
        if is_named_by(catalog_spelling(pattern), operator):
            return reference
    return None
