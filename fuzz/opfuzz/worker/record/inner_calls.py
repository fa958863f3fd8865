"""Describes the calls that one operator makes of others, as cases."""

from typing import Any

import torch

from opfuzz.worker.call.arguments import Builder
from opfuzz.worker.call.caller import Caller
from opfuzz.worker.call.results import tensors_in
from opfuzz.worker.process.journal import CHECK, IDLE, PHASE, Journal
from opfuzz.worker.record.capture import capture_exactly
from opfuzz.worker.record.modes import DispatchedCalls, own_kernel
from optriage.case.model import Case

_MOST_CALLS, _MOST_VALUES = 40, 4096


def inner_calls(case: Case, builder: Builder, journal: Journal) -> tuple[Case, ...]:
    """Makes the call, with its backward pass, and lists the operators' calls one level down."""
    calls: list[Case] = []
    is_built = has_entered = False

    def note_built(arguments: object) -> None:
        nonlocal is_built
        is_built = True

    def around(overload: Any, args: Any, kwargs: Any, function: Any) -> Any:
        nonlocal has_entered
        tensors = tensors_in([args, list(kwargs.values())])
        if not (is_built and overload and tensors):
            return function(*args, **kwargs)
        if overload.name() == case.operator and not has_entered:
            has_entered = True
            with mode:
                return own_kernel(overload, tensors, args, kwargs)
        if len(calls) < _MOST_CALLS:
            with torch.no_grad():
                calls.extend(
                    filter(None, capture_exactly(overload, args, kwargs, _MOST_VALUES)[:1])
                )
        return function(*args, **kwargs)

    with (mode := DispatchedCalls(around)):
        Caller(journal).call(case, builder, None, CHECK, note_built)
    journal.counters[PHASE] = IDLE
    return tuple(calls)
