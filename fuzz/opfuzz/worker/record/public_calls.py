"""Writes down the calls of public functions, modules and optimizers, a few of each kind."""

import inspect
import os
import typing
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial, wraps
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from msgspec.structs import replace
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode

from opfuzz.worker.operators.public_functions import (
    public_classes,
    public_functions,
    resolved,
    signature_of,
)
from opfuzz.worker.record.capture import capture_named, kind_of
from opfuzz.worker.record.modes import resolved_overload
from optriage.base.log import suppressed
from optriage.case.codec import to_json
from optriage.case.model import Alias, Case, Names, Tensor, Via
from optriage.finding.model import NO_OPERATOR

_MOST_KINDS = 12
_Given = tuple[tuple[Any, ...], Mapping[str, Any]]  # positional arguments, and keywords


def _named(signature: inspect.Signature, given: _Given) -> tuple[dict[str, Any], int]:
    """Names the arguments, and counts the required ones. Default numbers are spelled out."""
    bound = signature.bind(*given[0], **given[1]).arguments
    named, positional = dict[str, Any](), 0
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            named |= bound.get(name, {})
        elif parameter.kind is parameter.VAR_POSITIONAL and name in bound:
            raise TypeError("its arguments have no names")
        elif name in bound or isinstance(parameter.default, int | float):
            named[name] = bound.get(name, parameter.default)
            is_required = parameter.default is parameter.empty
            positional += is_required and parameter.kind is not parameter.KEYWORD_ONLY
    return named, positional


def _own_names(arguments: Mapping[str, Any]) -> Names:
    return tuple((name, name) for name in arguments)


def described(via: Via, arguments: Mapping[str, Any]) -> Case | None:
    """Turns a public call into a case that has no operator yet."""
    if (case := capture_named(NO_OPERATOR, arguments)) is None:
        return None
    first: dict[int, str] = {}
    args = dict(case.args)
    for name in (name for name, value in args.items() if isinstance(value, Tensor)):
        if (earlier := first.setdefault(id(arguments[name]), name)) != name:
            args[name] = Alias(earlier)  # which self-attention is known by
    return replace(case, args=args, via=via)


def function_call(name: str, given: _Given) -> Case | None:
    function, (args, kwargs) = resolved(name), given
    if inspect.isfunction(function):
        arguments, positional = _named(signature_of(function), given)
    else:
        overload = resolved_overload(getattr(torch.ops.aten, function.__name__), args, kwargs)
        names = [argument.name for argument in overload._schema.arguments]
        arguments, positional = dict(zip(names, args, strict=False)) | dict(kwargs), len(args)
    return described(Via(name, _own_names(arguments), positional), arguments)


def module_call(name: str, module: Any, made_with: _Given, given: _Given) -> Case | None:
    # The recurrent ones take *args, and declare their parameters in an overload.
    constructor = next(iter(typing.get_overloads(init := resolved(name).__init__)), init)
    signature = inspect.signature(partial(constructor, None))
    settings, _ = _named(signature, made_with)
    settings.pop("device", None)
    if weight := [*module.parameters(), *module.buffers()][:1]:
        settings["dtype"] = weight[0].dtype
    arguments, positional = _named(inspect.signature(module.forward), given)
    renamed = {public: f"own_{public}" if public in arguments else public for public in settings}
    via = Via(name, _own_names(arguments), positional, settings=tuple(renamed.items()))
    arguments |= {renamed[public]: value for public, value in settings.items()}
    return described(replace(via, inference=not module.training), arguments)


def optimizer_call(name: str, optimizer: Any) -> Case | None:
    """Describes the step of its first parameter."""
    group = optimizer.param_groups[0]
    param = next(param for param in group["params"] if param.grad is not None)
    known = inspect.signature(resolved(name)).parameters.keys() - {"params"}
    options = {key: value for key, value in group.items() if key in known and value is not None}
    state = optimizer.state.get(param, {})
    names = (("params", "param"), *_own_names(options))
    via = Via(name, names, 1, grad="grad", state=tuple(state))
    return described(via, {"param": param, "grad": param.grad, **options, **state})


class PublicCalls(TorchFunctionMode):  # type: ignore[misc]
    """A mode that sees the functions. Each line of its file is one call."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._functions = {resolved(one.name): one.name for one in reversed([*public_functions()])}
        self.classes = {member: name for name, member in public_classes().items()}
        self._seen: set[object] = set()
        self._kinds: Counter[str] = Counter()

    def __torch_function__(
        self, function: Any, kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if name := self._functions.get(function):
            self.note(name, (args, kwargs), partial(function_call, name, (args, kwargs)))
        return function(*args, **kwargs)

    def note(self, name: str, given: _Given, describe: Callable[[], Case | None]) -> None:
        """Writes a call down, unless one of its kind has been."""
        if self._kinds[name] >= _MOST_KINDS:
            return
        # Our own looking at tensors is no call of the program's, and must never end it.
        hidden = torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch
        with suppressed(Exception), hidden[0], hidden[1]():
            kind = name, *map(kind_of, given[0]), *((k, kind_of(v)) for k, v in given[1].items())
            if kind not in self._seen:
                self._seen.add(kind)
                self._kinds[name] += 1
                self.write(describe())

    def forget(self) -> None:
        self._kinds.clear()

    def write(self, case: Case | None) -> None:
        if case:
            with (self._folder / f"{os.getpid()}.public").open("a") as file:
                print(to_json(case), file=file)

    def note_module(self, module: Any, made_with: _Given, given: _Given) -> None:
        if name := self.classes.get(type(module)):
            everything = (*made_with[0], module.training, *given[0]), {**made_with[1], **given[1]}
            self.note(name, everything, partial(module_call, name, module, made_with, given))

    def note_step(self, optimizer: Any, *_: object) -> None:
        if name := self.classes.get(type(optimizer)):
            given = (bool(optimizer.state),), optimizer.defaults
            self.note(name, given, partial(optimizer_call, name, optimizer))

    def watch_classes(self) -> None:
        """Has modules and optimizers noted from now on."""
        made_with: WeakKeyDictionary[Any, _Given] = WeakKeyDictionary()

        def noting(kind: Any) -> Callable[..., None]:
            @wraps(init := kind.__init__)
            def noted(module: Any, /, *args: Any, **kwargs: Any) -> None:
                init(module, *args, **kwargs)
                if type(module) is kind:
                    made_with[module] = args, kwargs

            return noted

        def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if type(module) in self.classes and module in made_with:
                self.note_module(module, made_with[module], (args, kwargs))
            return torch.nn.Module.__call__(module, *args, **kwargs)

        for kind in self.classes:
            if issubclass(kind, torch.nn.Module):
                kind.__init__, kind.__call__ = noting(kind), call
        register_optimizer_step_pre_hook(self.note_step)
