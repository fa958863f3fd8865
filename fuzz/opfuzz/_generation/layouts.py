"""Turns a dense tensor into one of another layout, and changes those."""

import functools
import math
from typing import Literal, TypeAlias

from msgspec.structs import replace

from opfuzz._generation.pools import patterns
from opfuzz._generation.rng import Rng
from optriage.case.dtypes import DTYPES, MKLDNN_DTYPES, QUANTIZED_DTYPES
from optriage.case.model import Item, Mkldnn, Nested, Quantized, Sparse, Tensor, with_dtype
from optriage.case.schema import Operator
from optriage.case.sparse import SPARSE_LAYOUTS, compressed, coo

Layout: TypeAlias = Literal["dense", "coo", "compressed", "quantized", "nested", "mkldnn"]
OTHER_LAYOUTS: tuple[Layout, ...] = ("coo", "compressed", "quantized", "nested", "mkldnn")

# By the start of a dispatch key, whose end names the device.
_LAYOUT_OF_KERNEL: dict[str, Layout] = {
    "SparseCsr": "compressed",
    "Sparse": "coo",
    "Quantized": "quantized",
    "NestedTensor": "nested",
    "CompositeImplicitAutogradNestedTensor": "nested",
    "Mkldnn": "mkldnn",
}
_MOST_STORED = 6
# A compressed tensor lists where each row starts, in the case itself.
_MOST_COMPRESSED_LINES = 130
_LOWEST_ZERO_POINTS = (0, 0, 1, 2)


@functools.cache
def _layout_of(key: str) -> Layout:
    return next((one for start, one in _LAYOUT_OF_KERNEL.items() if key.startswith(start)), "dense")


def layouts_for(operator: Operator) -> tuple[Layout, ...]:
    """Lists the layouts that the operator has kernels for, weighted. A composite one takes any."""
    own = [layout for layout in map(_layout_of, operator.kernels) if layout != "dense"]
    dense = len(own) < len(operator.kernels)
    if dense and not own:
        hints = {"sparse": ["coo", "compressed"], "quant": ["quantized"], "nested": ["nested"]}
        own = [layout for word in hints if word in operator.name for layout in hints[word]]  # type: ignore[misc]
    return (*own, *("dense",) * (dense * max(2, len(own))))  # type: ignore[arg-type]


def as_layout(rng: Rng, tensor: Tensor, layout: Layout) -> Item:
    """Converts a dense tensor to a layout, or returns it unchanged where it has no such form."""
    if layout == "dense" or DTYPES[tensor.dtype].category == "bits":
        return tensor
    plain = Tensor(tensor.dtype, tensor.shape, tensor.values)
    if layout == "quantized":
        return _quantized(rng, with_dtype(plain, "float32"))
    if layout == "nested":
        return _nested(rng, plain)
    if layout == "mkldnn":
        fitted = plain if plain.dtype in MKLDNN_DTYPES else with_dtype(plain, "float32")
        return Mkldnn(fitted) if plain.numel and 0 < len(plain.shape) < 6 else tensor
    if plain.dtype in ("uint16", "uint32", "uint64"):
        return tensor
    return _coo(rng, plain) if layout == "coo" else _compressed(rng, plain)


def _positions(rng: Rng, places: int) -> list[int]:
    return sorted(rng.sample(min(places, rng.below(_MOST_STORED + 1)), places))


def _coo(rng: Rng, tensor: Tensor) -> Sparse:
    rank = len(tensor.shape)
    sparse_dims = rank if rng.random() < 0.75 else rng.below(rank + 1)
    positions = _positions(rng, math.prod(tensor.shape[:sparse_dims]))
    if rng.random() < 0.3:  # uncoalesced: out of order, with a repeat
        positions = positions[::-1] + positions[:1]
    return coo(tensor.shape, sparse_dims, positions, tensor)


def _compressed(rng: Rng, tensor: Tensor) -> Item:
    shape = (1, 1, *tensor.shape)[-max(2, len(tensor.shape)) :]
    if max(shape) > _MOST_COMPRESSED_LINES or math.prod(shape[:-2]) > _MOST_COMPRESSED_LINES:
        return tensor
    layout = "sparse_csr" if rng.random() < 0.5 else rng.pick(SPARSE_LAYOUTS[1:])
    blocked = layout in ("sparse_bsr", "sparse_bsc")
    rows, columns = (2 if blocked and size % 2 == 0 else 1 for size in shape[-2:])
    positions = _positions(rng, shape[-2] // rows * (shape[-1] // columns))
    index_dtype = rng.pick(("int64", "int64", "int32"))
    return compressed(layout, shape, (rows, columns), positions, tensor, index_dtype)


def _quantized(rng: Rng, data: Tensor) -> Quantized:
    dtype = rng.pick(("quint8", "quint8", "quint8", "qint8", "qint8", *QUANTIZED_DTYPES))
    per_channel = dtype in ("quint8", "qint8") and data.numel and data.shape and rng.random() < 0.2
    axis = (0 if rng.random() < 0.7 else rng.below(len(data.shape))) if per_channel else None
    return Quantized(dtype, data, rng.pick((1.0, 0.1, 0.5)), rng.pick(_LOWEST_ZERO_POINTS), axis)


def _nested(rng: Rng, tensor: Tensor) -> Nested:
    count, *inner = tensor.shape or (1,)
    ragged = bool(inner) and rng.random() < 0.6
    shapes = (
        (rng.below(inner[0] + 1) + (index == 0), *inner[1:]) if ragged else tuple(inner)
        for index in range(min(max(count, 1), 4))
    )
    return Nested(tuple(Tensor(tensor.dtype, shape, tensor.values) for shape in shapes))


def in_layout_of(rng: Rng, tensor: Tensor, model: object) -> Item:
    """Converts a dense tensor to the layout of `model`."""
    match model:
        case Quantized() if tensor.dtype == "float32":
            fits = model.axis is not None and model.axis < len(tensor.shape) and tensor.numel
            return replace(model, data=tensor, axis=model.axis if fits else None)
        case Quantized():
            return as_layout(rng, tensor, "quantized")
        case Sparse():
            return as_layout(rng, tensor, "coo" if model.layout == "sparse_coo" else "compressed")
        case Nested():
            return as_layout(rng, tensor, "nested")
        case Mkldnn():
            return as_layout(rng, tensor, "mkldnn")
    return tensor


def break_invariants(rng: Rng, sparse: Sparse) -> Sparse:
    """Indices outside the shape or out of order, which torch does not check by default."""
    which = rng.below(len(sparse.indices))
    old = sparse.indices[which]
    new = replace(old, values=rng.pick(patterns("bad index", old.dtype)))
    return replace(sparse, indices=(*sparse.indices[:which], new, *sparse.indices[which + 1 :]))
