"""Makes well-formed sparse tensors, and tells them from those that break torch's invariants."""

import math
from collections.abc import Sequence
from itertools import accumulate, cycle, islice, pairwise
from typing import Any

from optriage.case.model import Element, Sparse, Tensor, elements_as

SPARSE_LAYOUTS = ("sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc")


def _index_tensor(shape: tuple[int, ...], values: Sequence[int], dtype: str = "int64") -> Tensor:
    return Tensor(dtype, shape, tuple(values) or (0,))


def coo(
    shape: tuple[int, ...], sparse_dims: int, positions: Sequence[int], values: Tensor
) -> Sparse:
    """Makes a COO tensor. `positions` count through the first `sparse_dims` in row-major order."""
    rows = [
        position // math.prod(shape[dim + 1 : sparse_dims]) % shape[dim]
        for dim in range(sparse_dims)
        for position in positions
    ]
    stored = Tensor(values.dtype, (len(positions), *shape[sparse_dims:]), values.values)
    indices = _index_tensor((sparse_dims, len(positions)), rows)
    ordered = all(a < b for a, b in pairwise(positions))
    return Sparse("sparse_coo", shape, (indices,), stored, coalesced=ordered)


def compressed(
    layout: Any,
    shape: tuple[int, ...],
    block: tuple[int, int],
    positions: Sequence[int],
    values: Tensor,
    index_dtype: str = "int64",
) -> Sparse:
    """Makes a compressed tensor. Sorted `positions` count through the blocks of every batch."""
    batch, (lines, length) = shape[:-2], _grid(layout, shape, block)
    per_line = [0] * lines
    for position in positions:
        per_line[position // length] += 1
    starts = _index_tensor((*batch, lines + 1), [0, *accumulate(per_line)], index_dtype)
    plain = _index_tensor((*batch, len(positions)), [p % length for p in positions], index_dtype)
    blocked = block if layout in ("sparse_bsr", "sparse_bsc") else ()
    stored = Tensor(values.dtype, (*batch, len(positions), *blocked), values.values)
    return Sparse(layout, shape, (starts, plain), stored)


def _grid(layout: str, shape: tuple[int, ...], block: Sequence[int]) -> tuple[int, int]:
    rows, columns = shape[-2] // block[0], shape[-1] // block[1]
    return (rows, columns) if layout in ("sparse_csr", "sparse_bsr") else (columns, rows)


def sparse_like(layout: Any, shape: tuple[int, ...], dtype: str, stored: int) -> Sparse:
    """Makes the plainest sparse tensor of this shape, with ones in its first `stored` places."""
    values = Tensor(dtype, (), elements_as((1,), dtype))
    if layout == "sparse_coo" or len(shape) < 2:
        return coo(shape, len(shape), range(min(stored, math.prod(shape))), values)
    return compressed(layout, shape, (1, 1), range(min(stored, shape[-2] * shape[-1])), values)


def _contents(tensor: Tensor) -> list[Any]:
    elements: list[Element] = list(islice(cycle(tensor.values), tensor.numel))
    return elements


def is_well_formed(sparse: Sparse) -> bool:
    if any(t.strides or t.offset or t.dtype not in ("int64", "int32") for t in sparse.indices):
        return False
    return _coo_is_valid(sparse) if sparse.layout == "sparse_coo" else _compressed_is_valid(sparse)


def _coo_is_valid(sparse: Sparse) -> bool:
    (indices,) = sparse.indices
    if len(indices.shape) != 2 or indices.dtype != "int64":
        return False
    dims, stored = indices.shape
    if dims > len(sparse.shape) or sparse.values.shape != (stored, *sparse.shape[dims:]):
        return False
    flat = _contents(indices)
    points = [tuple(flat[column::stored]) for column in range(stored)]
    inside = all(0 <= i < size for p in points for i, size in zip(p, sparse.shape, strict=False))
    return inside and (not sparse.coalesced or all(a < b for a, b in pairwise(points)))


def _compressed_is_valid(sparse: Sparse) -> bool:
    starts, plain = sparse.indices
    if len(sparse.shape) < 2 or not plain.shape or starts.dtype != plain.dtype:
        return False
    batch, stored = sparse.shape[:-2], plain.shape[-1]
    blocked = sparse.layout in ("sparse_bsr", "sparse_bsc")
    block = sparse.values.shape[-2:] if blocked else (1, 1)
    if len(block) != 2 or 0 in block or sparse.shape[-2] % block[0] or sparse.shape[-1] % block[1]:
        return False
    lines, length = _grid(sparse.layout, sparse.shape, block)
    wanted = (*batch, lines + 1), (*batch, stored), (*batch, stored, *(block if blocked else ()))
    if (starts.shape, plain.shape, sparse.values.shape) != wanted:
        return False
    all_starts, all_plain = _contents(starts), _contents(plain)
    for number in range(math.prod(batch)):
        bounds = all_starts[number * (lines + 1) : (number + 1) * (lines + 1)]
        places = all_plain[number * stored : (number + 1) * stored]
        if bounds[0] != 0 or bounds[-1] != stored or bounds != sorted(bounds):
            return False
        for start, end in pairwise(bounds):
            if any(a >= b for a, b in pairwise([-1, *places[start:end], length])):
                return False
    return True
