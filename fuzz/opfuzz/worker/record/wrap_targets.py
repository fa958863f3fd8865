"""Has a recorded program's calls of a target go through the recorder."""

import functools
import os
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from opfuzz.worker.operators.targets import Target, callable_at
from optriage.base.errors import InputError
from optriage.base.log import suppressed
from optriage.environment.loads import Function


def _is_source(module: ModuleType, source: str) -> bool:
    if source.endswith(".py"):
        return os.path.realpath(vars(module).get("__file__") or "") == source
    return vars(module).get("__name__") == os.path.basename(source)


def _wrap(module: ModuleType, named: Function, record: Callable[..., Any]) -> None:
    target = Target(*callable_at(named, vars(module)))

    @functools.wraps(target.function)
    def recorded(*args: Any, **kwargs: Any) -> Any:
        return record(target, args, kwargs, target.function)

    *owners, name = target.named.path.split(".")
    owner = functools.reduce(getattr, owners, module)
    setattr(owner, name, staticmethod(recorded) if isinstance(owner, type) else recorded)


def wrap_targets(targets: Sequence[str], record: Callable[..., Any], module: ModuleType) -> None:
    """Wraps a module's targets. Call it as soon as the module has run, before they are imported."""
    for named in map(Function.parse, targets):
        if _is_source(module, named.source):
            with suppressed(InputError):  # `record` says that no call was seen
                _wrap(module, named, record)
