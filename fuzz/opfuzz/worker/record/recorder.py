"""Writes down the operator calls that a process makes, a few of each kind."""

import os
import threading
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from opfuzz._native import cudasim
from opfuzz.worker.backends.cudasim import start_simulator
from opfuzz.worker.operators.targets import Target
from opfuzz.worker.record.capture import capture, capture_named, seed_forms
from opfuzz.worker.record.wrap_targets import wrap_targets
from optriage.base.log import suppressed
from optriage.case.codec import to_json
from optriage.case.model import Case

_MOST_KINDS_PER_OVERLOAD = 24


def _kind(value: Any) -> object:
    """What makes two arguments take different paths through an operator."""
    if isinstance(value, torch.Tensor):
        return value.dim(), value.dtype, value.layout, value.numel() == 0
    if isinstance(value, list | tuple):
        return len(value), *map(_kind, value[:1])
    return value if value is None or isinstance(value, bool | str) else type(value)


def _captured(overload: Any, args: Any, kwargs: Any) -> Case | None:
    if isinstance(overload, Target):
        return capture_named(overload.named.operator, overload.bind(args, kwargs))
    return capture(overload, args, kwargs)


class _Log:
    """Each line of its file holds the forms of one call that returned, separated by tabs."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._seen: set[object] = set()
        self._kinds: Counter[object] = Counter()
        self._lock = threading.Lock()

    def call(self, overload: Any, args: Any, kwargs: Any, run: Any) -> Any:
        known = isinstance(overload, Target) or hasattr(overload, "_schema")
        if not known or self._kinds[overload] >= _MOST_KINDS_PER_OVERLOAD:
            return run(*args, **kwargs)
        kind = overload, *map(_kind, args), *((k, _kind(v)) for k, v in kwargs.items())
        if kind in self._seen:
            return run(*args, **kwargs)
        # Our own looking at tensors is no call of the user's. Taking the modes off their stack
        # and putting them back would crash torch 2.4.
        with torch._C._DisableTorchDispatch():
            case = _captured(overload, args, kwargs)  # first, as the call may change its inputs
        result = run(*args, **kwargs)
        self._seen.add(kind)
        self._kinds[overload] += 1
        if case:
            line = "\t".join(map(to_json, seed_forms(case)))
            # Written at once, since the process may crash, fork, or end in os._exit.
            with self._lock, (self._folder / f"{os.getpid()}.calls").open("a") as file:
                print(line, file=file)
        return result


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.log = _Log(folder)

    def __torch_dispatch__(
        self, overload: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return self.log.call(overload, args, kwargs or {}, overload)


class _DirectCalls(TorchFunctionMode):  # type: ignore[misc]
    """A composite operator, as many custom ones are, is taken apart before the Recorder sees it."""

    def __init__(self, log: _Log) -> None:
        super().__init__()
        self._log = log

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, overload = kwargs or {}, function
        if isinstance(function, torch._ops.OpOverloadPacket):
            with suppressed(RuntimeError):  # the call itself will say what is wrong
                name = torch._C._jit_resolve_packet(function._qualified_op_name, *args, **kwargs)
                overload = getattr(function, name)
        return self._log.call(overload, args, kwargs, function)


def record_from_now_on(folder: str, loads: list[str]) -> Callable[[ModuleType], None]:
    """Returns what has to be called with each module that has been imported."""
    if cudasim.loaded():
        start_simulator()
    recorder = Recorder(Path(folder))
    recorder.__enter__()
    _DirectCalls(recorder.log).__enter__()
    return partial(wrap_targets, loads, recorder.log.call)
