"""Writes down the operator calls that a process makes, a few of each kind."""

import os
import threading
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opfuzz.worker._capture import capture, seed_forms
from optriage._codec import to_json

_MOST_KINDS_PER_OVERLOAD = 24


def _kind(value: Any) -> object:
    """What makes two arguments take different paths through an operator."""
    if isinstance(value, torch.Tensor):
        return value.dim(), value.dtype, value.layout, value.numel() == 0
    if isinstance(value, list | tuple):
        return len(value), *map(_kind, value[:1])
    return value if value is None or isinstance(value, bool | str) else type(value)


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """Each line of its file holds the forms of one call that returned, separated by tabs."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._seen: set[object] = set()
        self._kinds: Counter[object] = Counter()
        self._lock = threading.Lock()

    def __torch_dispatch__(
        self, overload: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, case = kwargs or {}, None
        kind = None
        if self._kinds[overload] < _MOST_KINDS_PER_OVERLOAD and hasattr(overload, "_schema"):
            kind = overload, *map(_kind, args), *((k, _kind(v)) for k, v in kwargs.items())
            if kind not in self._seen:
                case = capture(overload, args, kwargs)  # first, as the call may change its inputs
        result = overload(*args, **kwargs)
        if kind and kind not in self._seen:
            self._seen.add(kind)
            self._kinds[overload] += 1
        if case:
            line = "\t".join(map(to_json, seed_forms(case)))
            # Written at once, since the process may crash, fork, or end in os._exit.
            with self._lock, (self._folder / f"{os.getpid()}.calls").open("a") as file:
                print(line, file=file)
        return result
