"""Turns what a call gave into plain data, and compares another build's with this one's."""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch
from msgspec.structs import replace

from opfuzz._protocol.messages import Exported
from opfuzz.worker.call.results import first_outside_storage, products_of
from opfuzz.worker.compare.comparison import (
    Comparison,
    densifier,
    has_sound_sparse,
    is_within_a_step,
    on_host,
)
from opfuzz.worker.execute.run import Run
from optriage.base.log import trace
from optriage.evidence.outcome import Difference, Product, Unjudged

_MOST_BYTES = 1 << 20  # of all products together, which have to fit in the journal
_UNREAD = "a result is too large to compare, or cannot be read"


def _exported(product: Product, value: Any, room: int) -> Exported:
    is_tensor = isinstance(value, torch.Tensor)
    if not (is_tensor or isinstance(value, int | float | complex)):
        return Exported(product)
    form = Exported(product)
    try:
        if is_tensor and not value.is_nested:
            form = Exported(product, str(value.dtype).removeprefix("torch."), tuple(value.shape))
        if is_tensor and value.numel() * value.element_size() > room:
            return form
        if (plain := on_host(value)) is None:
            return form
        plain = plain.contiguous()
    except (RuntimeError, IndexError) as error:
        trace(error)
        return form
    dtype = str(plain.dtype).removeprefix("torch.")
    form = form if form.dtype else Exported(product, dtype, tuple(plain.shape))
    data = ctypes.string_at(plain.data_ptr(), plain.nbytes) if plain.nbytes else b""
    return replace(form, data=data, data_dtype=dtype, made_dense=densifier(value))


def export(run: Run) -> list[Exported] | None:
    """Lists what a call that has returned gave. None where it is not safe to read."""
    attempt, room, exported = run.attempt, _MOST_BYTES, []
    if first_outside_storage(attempt.result) is not None:
        return None
    for product, value in products_of(run.case, attempt.result, attempt.arguments).items():
        exported.append(_exported(product, value, room if run.has_values else -1))
        room -= len(exported[-1].data or b"")
    return exported


def _tensor_of(exported: Exported) -> Any:
    data, dtype = bytearray(exported.data or b""), getattr(torch, exported.data_dtype)
    return torch.frombuffer(data, dtype=dtype).reshape(exported.shape)


def _results(products: Sequence[Exported]) -> int:
    return sum(one.product.of == "result" for one in products)


class BuildComparison(Comparison):
    """The run's own call is the reference, since only that can be made again in this process."""

    def sign_of(self, foreign: Sequence[Exported]) -> Difference | Unjudged | None:
        difference = self._first_difference(foreign, export(self._run) or [])
        return difference or (Unjudged(self._doubt) if self._doubt else None)

    def _first_difference(
        self, foreign: Sequence[Exported], own: Sequence[Exported]
    ) -> Difference | None:
        if _results(foreign) != _results(own):
            counts = str(_results(foreign)), str(_results(own))
            return Difference("count", Product("result", ()), *counts)
        attempt, theirs = self._run.attempt, {one.product: one for one in foreign}
        values = products_of(self._case, attempt.result, attempt.arguments)
        for ours in own:
            other = theirs.get(ours.product)
            # An undefined tensor stands for one that was not asked for, or for zeros.
            if not (other and other.dtype and ours.dtype and self._is_promised(ours.product)):
                continue
            try:
                if difference := self._between(other, ours, values[ours.product]):
                    return difference
            except (RuntimeError, IndexError) as error:  # as for a dtype that has no arithmetic
                trace(error)
                self._doubt = _UNREAD
        return None

    def _between(self, other: Exported, ours: Exported, value: Any) -> Difference | None:
        product = ours.product
        if (other.shape, other.dtype) != (ours.shape, ours.dtype):
            if not self._repeats(product, value):
                self._doubt = "the reference gives another result each time"
                return None
            if other.shape != ours.shape:
                return Difference("shape", product, str([*other.shape]), str([*ours.shape]))
            return Difference("dtype", product, other.dtype, ours.dtype)
        if other.data is None or ours.data is None or other.made_dense != ours.made_dense:
            self._doubt = _UNREAD
            return None
        if other.data == ours.data:
            return None
        actual, method = _tensor_of(other), ours.made_dense
        if method == "dequantize" and is_within_a_step(value, actual, on_host(value)):
            return None
        if method and not has_sound_sparse(self._case):
            self._doubt = "a sparse argument breaks its invariants"
            return None
        difference = self._value_difference(product, actual, value)
        return difference and replace(difference, made_dense=method)
