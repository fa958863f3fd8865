"""torch's documented functions: which there are, and how a case calls one."""

import functools
import inspect
from collections.abc import Iterator
from typing import Any

import torch

from optriage.case.model import Case
from optriage.case.public_spellings import PublicFunction, PublicParameter
from optriage.case.validity import PUBLIC_MODULES, is_public_name


def _resolved(name: str) -> Any:
    return functools.reduce(getattr, name.split(".")[1:], torch)


def _parameters(function: Any) -> tuple[PublicParameter, ...] | None:
    # One that picks between two functions by a flag takes *args.
    function = torch._jit_internal.boolean_dispatched.get(function, {}).get("if_false", function)
    return (
        tuple(
            PublicParameter(p.name, p.default is p.empty, p.kind is p.KEYWORD_ONLY)
            for p in inspect.signature(function).parameters.values()
            if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        )
        or None
    )


def public_functions() -> Iterator[PublicFunction]:
    """Yields the functions that have a docstring, from which torch's manual is made."""
    for module in PUBLIC_MODULES:
        members = _resolved(module)
        for short in dir(members):
            name = f"{module}.{short}"
            function = inspect.getattr_static(members, short, None)
            # The manual leaves out the helpers behind `return_indices`.
            if not is_public_name(name) or short.endswith("_with_indices"):
                continue
            if inspect.isroutine(function) and function.__doc__:
                written = inspect.isfunction(function)
                operator = f"aten::{short if written else function.__name__}"
                yield PublicFunction(name, operator, _parameters(function) if written else None)


def _detached(value: Any) -> Any:
    if isinstance(value, list):
        return [_detached(item) for item in value]
    return value.detach() if isinstance(value, torch.Tensor) else value


def call_public(case: Case, /, **arguments: Any) -> Any:
    """Calls a public function. optriage/case/source.py writes the same steps as source."""
    via = case.via
    assert via
    if case.backward:
        arguments = {k: v if k in via.gradients else _detached(v) for k, v in arguments.items()}
    positional, keywords = via.arranged(case)
    result = _resolved(via.function)(
        *(arguments[name] for name in positional),
        **{public: arguments[name] for public, name in keywords.items()},
    )
    return (result[0] if via.first_result else result).sum() if case.backward else result
