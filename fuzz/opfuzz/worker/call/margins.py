"""Puts a device's tensors inside poisoned margins, to see stray writes and reads on any device."""

from collections.abc import Callable
from itertools import zip_longest
from typing import Any

import torch

from opfuzz.worker.backends.base import Backend
from opfuzz.worker.call.arguments import Builder
from opfuzz.worker.call.caller import Attempt
from opfuzz.worker.call.results import digests, tensors_in
from opfuzz.worker.operators.tags import tags_of
from optriage.case.model import Case, Tensor
from optriage.case.tree import Path, is_whole_argument, tensors, total_elements
from optriage.evidence.outcome import MARGIN_BYTES, MARGIN_POISONS, Flaw

_MOST_ELEMENTS = 1 << 20


def _suits(case: Case) -> bool:
    """An `out=` tensor may rightly grow into its margin, and so may one that is empty."""
    dense = tensors(case)
    written = tags_of(case.operator).written
    return (
        bool(dense)
        and not tags_of(case.operator).has_out
        and total_elements(case) <= _MOST_ELEMENTS
        and all(_is_plain(path, tensor) for path, tensor in dense)
        and all(tensor.numel for path, tensor in dense if path[0] in written)
    )


def _is_plain(path: Path, tensor: Tensor) -> bool:
    return not (tensor.conj or tensor.neg) and is_whole_argument(path)


class _Placement:
    """optriage/_checking_scripts.py writes the same steps as Python source."""

    def __init__(self, device: str, poison: int) -> None:
        self._device, self._poison = device, poison
        self._blocks: list[Any] = []

    def __call__(self, tensor: Any) -> Any:
        item = tensor.element_size()
        size, margin = tensor.untyped_storage().nbytes() // item, MARGIN_BYTES // item
        block = torch.full([2 * MARGIN_BYTES + size * item], self._poison, dtype=torch.uint8)
        block.view(tensor.dtype)[margin : margin + size] = tensor.as_strided([size], [1], 0)
        self._blocks.append(
            block.to(self._device)
        )  # as bytes: a copy of bools would lose the poison
        return (
            self._blocks[-1]
            .view(tensor.dtype)
            .as_strided(tensor.shape, tensor.stride(), margin + tensor.storage_offset())
        )

    def first_damaged(self) -> int | None:
        for number, block in enumerate(self._blocks):
            data = block.cpu()
            if any(
                (side != self._poison).any() for side in (data[:MARGIN_BYTES], data[-MARGIN_BYTES:])
            ):
                return number
        return None


def flaw_in_margins(
    case: Case, backend: Backend, call: Callable[[Builder], Attempt]
) -> Flaw | None:
    if not _suits(case) or tags_of(case.operator).random:
        return None
    seen, count = [], 0
    # The repeats tell a result that follows the poison from one that varies by itself.
    for poison in (*MARGIN_POISONS, *MARGIN_POISONS):
        placement = _Placement(backend.device, poison)
        attempt = call(Builder("cpu", placement))
        if attempt.error is not None:
            return None
        if (number := placement.first_damaged()) is not None:
            return Flaw("stray-write", argument=tensors(case)[number][0])
        seen.append(digests(attempt.result))
        count = len(tensors_in(attempt.result))
        if len(seen) == 2 and seen[0] == seen[1]:
            return None
    if seen[:2] != seen[2:]:
        return None
    number = next(n for n, (a, b) in enumerate(zip_longest(*seen[:2])) if a != b)
    return Flaw("stray-read", number, count)
