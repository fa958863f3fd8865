"""Public calls that torch's own samples leave out: optimizers, `torch.nn.utils`, a few modules."""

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
    extras: dict[str, Any] = {name: (10 + number) / 100 for number, name in enumerate(zeros)}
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


def _module(
    name: str, settings: dict[str, Any], training: bool, *args: Any, **kwargs: Any
) -> Case | None:
    module = getattr(torch.nn, name)(**settings).train(training)
    return module_call(f"torch.nn.{name}", module, ((), settings), (args, kwargs))


def _module_calls() -> Iterator[Case | None]:
    indices, offsets = torch.tensor([1, 4, 2, 0, 3]), torch.tensor([0, 2])
    for mode in ("sum", "mean", "max"):
        settings = {"num_embeddings": 7, "embedding_dim": 3, "mode": mode}
        yield _module("EmbeddingBag", settings, True, indices, offsets)
    # torch's samples of these have no batch, so their operators get only views of the tensors.
    sequence, state, sizes = (
        torch.rand(4, 2, 3),
        torch.rand(1, 2, 5),
        {"input_size": 3, "hidden_size": 5},
    )
    for name, training in product(("RNN", "GRU", "LSTM"), (True, False)):
        hidden, of_cell = ((h, h + 1) if name == "LSTM" else h for h in (state, state[0]))
        yield _module(name, sizes, training, sequence, hidden)
        yield _module(f"{name}Cell", sizes, training, sequence[0], of_cell)
    # Self-attention has kernels of its own in evaluation mode.
    x, padding = torch.rand(3, 5, 8), torch.zeros(3, 5, dtype=torch.bool)
    attention = {"embed_dim": 8, "num_heads": 2, "batch_first": True}
    layer = {"d_model": 8, "nhead": 2, "dim_feedforward": 6, "batch_first": True}
    for mask in (None, padding):
        yield _module("MultiheadAttention", attention, False, x, x, x, key_padding_mask=mask)
        yield _module("TransformerEncoderLayer", layer, False, x, src_key_padding_mask=mask)


def _reparametrized_calls() -> Iterator[Case | None]:
    linear = _module("Linear", {"in_features": 3, "out_features": 5}, True, torch.rand(2, 3))
    yield from (_helped(linear, helper) for helper in MODULE_HELPERS)
    yield from (_helped(linear, MODULE_HELPERS[0], dim=dim) for dim in (0, 1))


def _sequence_calls() -> Iterator[Case | None]:
    padded, lengths = torch.rand(5, 3, 4), torch.tensor([5, 4, 2])
    parts = [torch.rand(length, 4) for length in (5, 3, 2)]
    for function, args in (
        (rnn.pack_padded_sequence, (padded, lengths)),
        (rnn.pad_sequence, (parts,)),
        (rnn.pack_sequence, (parts,)),
    ):
        yield function_call(f"torch.nn.utils.rnn.{function.__name__}", (args, {}))


def own_calls() -> Iterator[Case | None]:
    torch.manual_seed(0)
    yield from _optimizer_calls()
    yield from _clipping_calls()
    yield from _module_calls()
    yield from _reparametrized_calls()
    yield from _sequence_calls()
