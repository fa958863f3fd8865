"""Two modes of torch that pass every operator call of a program through a function of ours."""

import functools
import operator
import types
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from optriage.base.log import suppressed

# It gets the overload, the arguments, the keywords, and what it has to call with them.
Around: TypeAlias = Callable[[Any, Any, Any, Any], Any]
_BELOW_MODES = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.Python)
_OVERRIDE_CHECKS = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")


class DispatchedCalls(TorchDispatchMode):  # type: ignore[misc]
    """Sees calls as they reach their kernels, those of a backward pass too."""

    def __init__(self, around: Around) -> None:
        super().__init__()
        self._around = around

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or its first call imports the compiler, which takes seconds

    def __torch_dispatch__(
        self, overload: Any, kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_operator = isinstance(overload, torch._ops.OpOverload)
        return self._around(overload if is_operator else None, args, kwargs or {}, overload)


def own_kernel(overload: Any, tensors: list[Any], args: Any, kwargs: Any) -> Any:
    """Runs an operator from inside a mode, in such a way that the mode can see what it calls."""
    keys = functools.reduce(operator.or_, map(torch._C._dispatch_keys, tensors))
    return overload.redispatch(keys & _BELOW_MODES, *args, **kwargs)


class WrittenCalls(TorchFunctionMode):  # type: ignore[misc]
    """Sees calls as the program makes them, before a composite operator is taken apart."""

    def __init__(self, around: Around, public_too: bool) -> None:
        """Watches calls. Without `public_too`, only those of `torch.ops` have their overload."""
        super().__init__()
        self._around, self._public_too = around, public_too

    def __torch_function__(
        self, function: Any, kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, overload = dict(kwargs or {}), None
        name = getattr(function, "__name__", "?")
        is_python = isinstance(function, types.FunctionType) and self._public_too
        if is_python and function.__module__ in ("torch.nn.functional", "torch.functional"):
            with self:
                return _past_its_override_check(function)(*args, **kwargs)
        if isinstance(function, torch._ops.OpOverload):
            overload = function
        elif isinstance(function, torch._ops.OpOverloadPacket):
            overload = resolved_overload(function, args, kwargs)
        elif self._public_too and (packet := getattr(torch.ops.aten, name, None)):
            if not args and "input" in kwargs:  # which is `self` to the operator
                args = (kwargs.pop("input"),)
            overload = resolved_overload(packet, args, kwargs)
        return self._around(overload, args, kwargs, function)


def resolved_overload(packet: Any, args: Any, kwargs: Any) -> Any:
    with suppressed(RuntimeError, AttributeError):  # the call itself will say what is wrong
        name = torch._C._jit_resolve_packet(packet._qualified_op_name, *args, **kwargs)
        return getattr(packet, name)
    return None


@functools.cache
def _past_its_override_check(function: Any) -> Any:
    """Makes a copy that runs its body under a mode, so that the mode sees the calls inside."""
    names = function.__globals__ | dict.fromkeys(_OVERRIDE_CHECKS, lambda *arguments: False)
    copy = types.FunctionType(
        function.__code__, names, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
