"""Looks at what a call returned, for faults that crash nothing."""

import ctypes
import hashlib
from typing import Any

import torch


def tensors_in(result: Any) -> list[Any]:
    if isinstance(result, tuple | list):
        return [tensor for item in result for tensor in tensors_in(item)]
    return [result] if isinstance(result, torch.Tensor) else []


def _is_dense(tensor: Any) -> bool:
    return bool(
        tensor.layout is torch.strided
        and tensor.is_cpu
        and not tensor.is_nested
        and not tensor.is_quantized
        and torch._C._has_storage(tensor)
        and not tensor._is_zerotensor()
    )


def _is_outside_storage(tensor: Any) -> bool:
    if not _is_dense(tensor) or 0 in tensor.shape:
        return False
    first = last = tensor.storage_offset()
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        if stride < 0:
            first += (size - 1) * stride
        else:
            last += (size - 1) * stride
    return bool(first < 0 or (last + 1) * tensor.element_size() > tensor.untyped_storage().nbytes())


def first_outside_storage(result: Any) -> int | None:
    """The number of the first returned tensor whose sizes and strides reach outside its storage."""
    for number, tensor in enumerate(tensors_in(result)):
        try:
            if _is_outside_storage(tensor):
                return number
        except RuntimeError:  # a wrapper, such as vmap's, with no storage to ask about
            continue
    return None


def _hashed(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def _digest(tensor: Any) -> str:
    """Of the elements alone: the gaps of a strided result are nobody's business."""
    try:
        if not _is_dense(tensor) or _is_outside_storage(tensor) or tensor.numel() > 1 << 20:
            return ""
        plain = tensor.detach().resolve_conj().resolve_neg().contiguous()
        return _hashed(ctypes.string_at(plain.data_ptr(), plain.nbytes) if plain.nbytes else b"")
    except RuntimeError:
        return ""


def digests(result: Any) -> tuple[str, ...]:
    """One for each returned tensor, or one for a plain result."""
    if isinstance(result, bool | int | float | complex):
        return (_hashed(repr(result).encode()),)
    return tuple(map(_digest, tensors_in(result)))
