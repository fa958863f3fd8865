"""Lists torch's documented functions, modules and optimizers."""

import functools
import inspect
from collections.abc import Iterator
from typing import Any

import torch

from optriage.case.public_spellings import PublicFunction, PublicParameter
from optriage.case.validity import CLASS_MODULES, GRADIENT_FUNCTIONS, PUBLIC_MODULES, is_public_name


def resolved(name: str) -> Any:
    return functools.reduce(getattr, name.split(".")[1:], torch)


def signature_of(function: Any) -> inspect.Signature:
    # One that picks between two functions by a flag takes *args.
    function = torch._jit_internal.boolean_dispatched.get(function, {}).get("if_false", function)
    return inspect.signature(function)


def _parameters(function: Any) -> tuple[PublicParameter, ...] | None:
    return (
        tuple(
            PublicParameter(p.name, p.default is p.empty, p.kind is p.KEYWORD_ONLY)
            for p in signature_of(function).parameters.values()
            if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        )
        or None
    )


def _members(modules: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    """Yields the members that have a docstring, from which torch's manual is made."""
    for module in modules:
        members = resolved(module)
        for short in dir(members):
            member = inspect.getattr_static(members, short, None)
            if is_public_name(name := f"{module}.{short}") and member.__doc__:
                yield name, member


def public_functions() -> Iterator[PublicFunction]:
    for name, function in _members(PUBLIC_MODULES):
        # The manual leaves out the helpers behind `return_indices`.
        if inspect.isroutine(function) and not name.endswith("_with_indices"):
            written = inspect.isfunction(function)
            operator = f"aten::{name.rpartition('.')[2] if written else function.__name__}"
            yield PublicFunction(name, operator, _parameters(function) if written else None)


def public_classes() -> dict[str, Any]:
    """Lists the modules that compute something, and the optimizers."""
    bases = torch.nn.Module, torch.optim.Optimizer
    return {
        name: member
        for name, member in _members(CLASS_MODULES)
        if inspect.isclass(member) and issubclass(member, bases) and member not in bases
        # These only hold, spread or stand in for other modules.
        if not issubclass(member, torch.nn.modules.lazy.LazyModuleMixin)
        if not member.__module__.startswith(("torch.nn.modules.container", "torch.nn.parallel"))
    }


def public_api() -> Iterator[PublicFunction]:
    yield from public_functions()
    yield from (PublicFunction(name, "", None) for name in (*public_classes(), *GRADIENT_FUNCTIONS))
