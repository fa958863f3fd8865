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

from opfuzz._native import cudasim
from opfuzz.worker.backends.cudasim import start_simulator
from opfuzz.worker.operators.targets import Target
from opfuzz.worker.record.capture import capture, capture_named, kind_of, seed_forms
from opfuzz.worker.record.modes import DispatchedCalls, WrittenCalls
from opfuzz.worker.record.public_calls import PublicCalls
from opfuzz.worker.record.wrap_targets import wrap_targets
from optriage.case.codec import to_json
from optriage.case.model import Case

_MOST_KINDS_PER_OVERLOAD = 24


def _captured(overload: Any, args: Any, kwargs: Any) -> Case | None:
    if isinstance(overload, Target):
        return capture_named(overload.named.operator, overload.bind(args, kwargs))
    return capture(overload, args, kwargs)


class Recorder:
    """Each line of its file holds the forms of one call that returned, separated by tabs."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._seen: set[object] = set()
        self._kinds: Counter[object] = Counter()
        self._lock = threading.Lock()

    def call(self, overload: Any, args: Any, kwargs: Any, run: Any) -> Any:
        if overload is None or self._kinds[overload] >= _MOST_KINDS_PER_OVERLOAD:
            return run(*args, **kwargs)
        kind = overload, *map(kind_of, args), *((k, kind_of(v)) for k, v in kwargs.items())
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


def record_from_now_on(folder: str, targets: list[str]) -> Callable[[ModuleType], None]:
    """Returns what has to be called with each module that has been imported."""
    if cudasim.loaded():
        start_simulator()
    recorder = Recorder(Path(folder))
    DispatchedCalls(recorder.call).__enter__()
    WrittenCalls(recorder.call, public_too=False).__enter__()
    public_calls = PublicCalls(Path(folder))
    public_calls.watch_classes()
    public_calls.__enter__()
    return partial(wrap_targets, targets, recorder.call)
