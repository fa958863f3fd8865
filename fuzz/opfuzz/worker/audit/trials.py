"""Works out by trial whether an operator is elementwise, since a user's has no tag for that."""

from collections.abc import Sequence
from typing import Any

import torch

from opfuzz.worker.audit.answers import Rejected
from opfuzz.worker.audit.call import Call, is_inexact
from opfuzz.worker.compare.numerics import same
from optriage.case.parameter_roles import role_of
from optriage.evidence.outcome import Product

_TRIAL_LENGTH = 9


def lengthened(tensors: Sequence[Any], length: int, start: int, period: int) -> list[Any]:
    """Makes each tensor one long row, of `period` of its elements over and over.

    One with no dimension stays a scalar, unless all are.
    """
    places = start + torch.arange(length) % period
    keeps_scalars = any(tensor.dim() for tensor in tensors)
    return [
        tensor
        if keeps_scalars and not tensor.dim()
        else tensor.flatten()[places % tensor.numel()].view(*[1] * (tensor.dim() - 1), length)
        for tensor in tensors
    ]


def ordinary(tensor: Any, seed: int) -> Any:
    """Gives a floating tensor other values, which are distinct and in most functions' domains."""
    if not is_inexact(tensor):
        return tensor
    values = torch.rand(tensor.shape, generator=torch.Generator().manual_seed(seed))
    return (0.1 + 0.8 * values).to(tensor.dtype)


def _changed_at(tensor: Any, place: int) -> Any:
    changed = tensor.clone(memory_format=torch.contiguous_format)
    flat = changed.view(-1)
    flat[place] = flat[place] + 1.5 if is_inexact(tensor) else not flat[place]
    return changed


def _keeps_changes_local(call: Call, tensors: list[Any], product: Product) -> bool:
    """Whether a change to one element of an argument shows only where it is broadcast to."""
    tensors = [ordinary(tensor, number) for number, tensor in enumerate(tensors)]
    before = call(tensors).get(product)
    if before is None or before.shape != torch.broadcast_tensors(*tensors)[0].shape:
        return False
    for number, tensor in enumerate(tensors):
        count = tensor.numel()
        for place in {0, count // 2, count - 1} if count > 1 else ():
            changed = [*tensors[:number], _changed_at(tensor, place), *tensors[number + 1 :]]
            try:
                after = call(changed)[product]
            except Rejected:  # as a divisor of 0 is
                continue
            reach = (torch.arange(count) == place).view(tensor.shape)
            if after.shape != before.shape or not (same(before, after) | reach).all():
                return False
    return True


def is_elementwise(call: Call, product: Product) -> bool:
    if call.schema.elementwise:
        return True
    if not call.tensors or not call.is_dense or not all(t.numel() for t in call.tensors):
        return False
    indices = {one.name for one in call.schema.parameters if role_of(one) == "index"}
    pairs = zip(call.paths, call.tensors, strict=True)
    if any(path[0] in indices and not is_inexact(tensor) for path, tensor in pairs):
        return False
    try:
        row = lengthened(call.tensors, _TRIAL_LENGTH, 0, _TRIAL_LENGTH)
        return all(_keeps_changes_local(call, one, product) for one in (call.tensors, row))
    except (Rejected, RuntimeError):  # the latter for shapes that do not broadcast
        return False
