"""Calls of the optimizers and of `torch.nn.utils`, which torch's own samples leave out."""

import inspect
from collections.abc import Iterator
from itertools import product
from typing import Any

import torch
from msgspec.structs import replace
from torch.nn.utils import rnn

from opfuzz.worker.operators.public_functions import public_classes
from opfuzz.worker.record.public_calls import described, function_call, module_call, optimizer_call
from optriage.base.log import suppressed
from optriage.case.model import Case, Helper, Via
from optriage.case.validity import GRADIENT_FUNCTIONS, MODULE_HELPERS, SCALER

_SCALING = {"init_scale": 4.0, "growth_factor": 3.0, "backoff_factor": 0.25, "growth_interval": 7}


def _helped(case: Case | None, function: str, **settings: Any) -> Case | None:
    if case is None or case.via is None:
        return None
    helper = Helper(function, tuple((name, name) for name in settings))
    return replace(case, args=case.args | settings, via=replace(case.via, helper=helper))


def _options(kind: type) -> Iterator[dict[str, Any]]:
    """Yields each implementation, as it is and with all that is off by default."""
    parameters = inspect.signature(kind).parameters
    zeros = [name for name, one in parameters.items() if repr(one.default) in ("0", "0.0")]
    extras: dict[str, Any] = {name: 0.1 + 0.01 * number for number, name in enumerate(zeros)}
    extras |= {name: True for name in ("amsgrad", "centered") if name in parameters}
    ways = [{name: True} for name in ("fused", "foreach") if name in parameters]
    for way, more in product(ways or [{}], ({}, extras)):
        yield way | more


def _optimizer_calls() -> Iterator[Case | None]:
    for name, kind in public_classes().items():
        for options in _options(kind) if issubclass(kind, torch.optim.Optimizer) else ():
            param = torch.nn.Parameter(torch.rand(3, 5))
            param.grad = torch.rand(3, 5)
            with suppressed(RuntimeError, TypeError):  # one needs a closure, one sparse gradients
                optimizer = kind([param], **options)
                optimizer.step()  # which gives it a state
                yield (case := optimizer_call(name, optimizer))
                if kind is torch.optim.SGD:
                    yield _helped(case, SCALER, **_SCALING)


def _clipping_calls() -> Iterator[Case | None]:
    limits = {"max_norm": 0.5, "norm_type": 3.0}, {"clip_value": 0.5}
    for name, limit in zip(GRADIENT_FUNCTIONS, limits, strict=True):
        names = (("parameters", "param"), *((key, key) for key in (*limit, "foreach")))
        arguments = {"param": torch.rand(3, 5), "grad": torch.rand(3, 5), "foreach": True}
        yield described(Via(name, names, 2, grad="grad"), arguments | limit)


def _reparametrized_calls() -> Iterator[Case | None]:
    for name, sizes, shape in (("Linear", (3, 5), (2, 3)), ("Conv1d", (3, 5, 2), (4, 3, 7))):
        module = getattr(torch.nn, name)(*sizes)
        case = module_call(f"torch.nn.{name}", module, (sizes, {}), ((torch.rand(shape),), {}))
        yield from (_helped(case, helper) for helper in MODULE_HELPERS)
        yield from (_helped(case, MODULE_HELPERS[0], dim=dim) for dim in (0, 1))


def _sequence_calls() -> Iterator[Case | None]:
    padded, lengths = torch.rand(5, 3, 4), torch.tensor([5, 4, 2])
    parts = [torch.rand(length, 4) for length in (5, 3, 2)]
    for function, args in (
        (rnn.pack_padded_sequence, (padded, lengths)),
        (rnn.pad_sequence, (parts,)),
        (rnn.pack_sequence, (parts,)),
    ):
        yield function_call(f"torch.nn.utils.rnn.{function.__name__}", (args, {}))


def training_calls() -> Iterator[Case | None]:
    torch.manual_seed(0)
    for calls in (_optimizer_calls, _clipping_calls, _reparametrized_calls, _sequence_calls):
        yield from calls()
