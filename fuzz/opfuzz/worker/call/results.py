"""Looks at what a call returned or changed, for faults that crash nothing."""

import ctypes
import hashlib
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import torch

from opfuzz.worker.operators.schemas import schema_of
from optriage.base.log import suppressed, trace
from optriage.case.model import Case
from optriage.case.tree import Path
from optriage.evidence.outcome import Product

VARIES = "the result differs from call to call"
_MOST_ELEMENTS_READ = 1 << 17


def leaves(result: Any) -> list[Any]:
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in leaves(item)]
    return [result]


def tensors_in(result: Any) -> list[Any]:
    return [leaf for leaf in leaves(result) if isinstance(leaf, torch.Tensor)]


def products_of(case: Case, result: Any, arguments: dict[str, Any]) -> dict[Product, Any]:
    """Lists what a call has returned or written, and the gradients that it has left."""
    several = isinstance(result, tuple | list)
    products = {
        Product("result", (number,) if several else ()): leaf
        for number, leaf in enumerate(leaves(result))
    }
    # Otherwise they are among the results.
    written = schema_of(case.operator).written if result is None else ()
    for path, tensor in tensors_by_path(arguments) if written or case.backward else ():
        if path[0] in written:
            products[Product("argument", path)] = tensor
        if case.backward and tensor.is_leaf:
            products[Product("gradient", path)] = tensor.grad
    return products


def is_opaque(result: Any) -> bool:
    """Whether it is a tensor that only its own kernels can tell from a broken one.

    A sparse one is too, but torch documents that it does not check those.
    """
    return type(result) is torch.Tensor and (result.is_quantized or result.is_mkldnn)


def read_back(opaque: Any) -> None:
    with suppressed(RuntimeError):
        if 0 < opaque.numel() <= _MOST_ELEMENTS_READ:
            opaque.dequantize() if opaque.is_quantized else opaque.to_dense()


def is_dense(tensor: Any) -> bool:
    return bool(
        tensor.layout is torch.strided
        and not tensor.is_meta
        and not tensor.is_nested
        and not tensor.is_quantized
        and torch._C._has_storage(tensor)
        and not tensor._is_zerotensor()
    )


def _is_outside_storage(tensor: Any) -> bool:
    if not is_dense(tensor) or 0 in tensor.shape:
        return False
    first = last = tensor.storage_offset()
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        if stride < 0:
            first += (size - 1) * stride
        else:
            last += (size - 1) * stride
    return bool(first < 0 or (last + 1) * tensor.element_size() > tensor.untyped_storage().nbytes())


def first_outside_storage(result: Any) -> int | None:
    """Returns the number of the first returned tensor that reaches outside its storage."""
    for number, tensor in enumerate(tensors_in(result)):
        try:
            if _is_outside_storage(tensor):
                return number
        except RuntimeError as error:  # a wrapper, such as vmap's, with no storage to ask about
            trace(error)
            continue
    return None


def _hashed(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def digest_of(tensor: Any) -> str:
    """Hashes a tensor's elements, without the gaps between those of a strided one."""
    try:
        if not is_dense(tensor) or _is_outside_storage(tensor) or tensor.numel() > 1 << 20:
            return ""
        plain = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
        return _hashed(ctypes.string_at(plain.data_ptr(), plain.nbytes) if plain.nbytes else b"")
    except RuntimeError as error:
        trace(error)
        return ""


def digests(result: Any) -> tuple[str, ...]:
    """Hashes each returned tensor, or a plain result."""
    if isinstance(result, bool | int | float | complex):
        return (_hashed(repr(result).encode()),)
    return tuple(map(digest_of, tensors_in(result)))


def first_unequal(ours: tuple[str, ...], theirs: tuple[str, ...]) -> int:
    return next(n for n, (a, b) in enumerate(zip_longest(ours, theirs)) if a != b)


def tensors_by_path(arguments: dict[str, Any]) -> Iterator[tuple[Path, Any]]:
    for name, value in arguments.items():
        if isinstance(value, torch.Tensor):
            yield (name,), value
        elif type(value) is list:
            yield from (((name, n), t) for n, t in enumerate(value) if isinstance(t, torch.Tensor))
