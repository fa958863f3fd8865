"""Describes a real call, with real tensors, as cases."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from msgspec.structs import replace

from optriage._case import (
    Case,
    Complex,
    Constant,
    Device,
    Generator,
    Mkldnn,
    Nested,
    Quantized,
    Sparse,
    Tensor,
    Value,
    contiguous_strides,
    elements_as,
    with_shape,
)
from optriage._dtypes import DTYPES
from optriage._tree import map_leaves, tensors
from optriage._validity import problem_with

# A longer tensor keeps only its first values, which then repeat.
_MOST_VALUES = 64
_PATTERN = (0.3, 0.8, 0.1, 0.6, 0.4, 0.9, 0.2)
_MOST_SEED_ELEMENTS = 2048
_SMALL_SIZE = 5


class _NotPlainData(Exception):
    pass


def _name(constant: Any) -> str:
    return str(constant).removeprefix("torch.")


def _dense(tensor: Any) -> Tensor:
    dtype, shape = _name(tensor.dtype), tuple(map(int, tensor.shape))
    if dtype not in DTYPES or tensor.is_meta:
        raise _NotPlainData
    data = tensor.detach().resolve_conj().resolve_neg()
    strides = tuple(data.stride())
    keep_strides = strides != contiguous_strides(shape) and 0 < data.numel() <= _MOST_VALUES
    described = Tensor(dtype, shape, strides=strides if keep_strides else None)
    if keep_strides:
        data = data.as_strided([described.storage_elements], [1], data.storage_offset())
    flat = data.flatten()[:_MOST_VALUES].cpu()
    numbers = (flat.view(torch.uint8) if DTYPES[dtype].category == "bits" else flat).tolist()
    values = tuple(map(_rounded, numbers[:1] if len(set(numbers)) == 1 else numbers))
    return replace(described, values=elements_as(values or (0,), dtype))


def _rounded(number: Any) -> Any:
    if isinstance(number, complex):
        return Complex(_rounded(number.real), _rounded(number.imag))
    return float(f"{number:.3g}") if isinstance(number, float) else number


def _tensor(tensor: Any) -> Value:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        raise _NotPlainData
    layout: Any = _name(tensor.layout)
    if tensor.is_nested:
        return Nested(tuple(map(_dense, tensor.unbind())))
    if tensor.is_mkldnn:
        return Mkldnn(_dense(tensor.to_dense()))
    if tensor.is_quantized:
        data, dtype = _dense(tensor.dequantize()), _name(tensor.dtype)
        if tensor.qscheme() == torch.per_tensor_affine:
            return Quantized(dtype, data, tensor.q_scale(), tensor.q_zero_point())
        return Quantized(dtype, data, axis=tensor.q_per_channel_axis())
    if layout == "strided":
        return _dense(tensor)
    if layout == "sparse_coo":
        indices, values = [tensor._indices()], tensor._values()
    elif layout in ("sparse_csr", "sparse_bsr"):
        indices, values = [tensor.crow_indices(), tensor.col_indices()], tensor.values()
    else:
        indices, values = [tensor.ccol_indices(), tensor.row_indices()], tensor.values()
    if any(index.numel() > _MOST_VALUES for index in indices):
        raise _NotPlainData
    parts = tuple(_dense(index.contiguous()) for index in indices)
    coalesced = layout == "sparse_coo" and tensor.is_coalesced()
    return Sparse(layout, tuple(tensor.shape), parts, _dense(values.contiguous()), coalesced)


def _value(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return _tensor(value)
    if isinstance(value, list | tuple):
        return tuple(map(_value, value))
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format | torch.qscheme):
        return Constant(_name(value))
    if isinstance(value, torch.device):
        return Device()
    if isinstance(value, torch.Generator):
        return Generator()
    if isinstance(value, complex):
        return Complex(value.real, value.imag)
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise _NotPlainData


def capture(overload: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Case | None:
    """None for a call with arguments that a case cannot describe."""
    schema = overload._schema
    given = dict(zip((argument.name for argument in schema.arguments), args, strict=False))
    given.update(kwargs)
    described = {}
    try:
        for argument in schema.arguments:
            if argument.name not in given:
                continue
            value = given[argument.name]
            # The dispatcher unwraps the 0-d tensor that stood for a number.
            if str(argument.real_type) == "Tensor" and isinstance(value, int | float | complex):
                value = torch.tensor(value)
            described[argument.name] = _value(value)
    except (_NotPlainData, RuntimeError):
        return None
    case = Case(".".join(filter(None, (schema.name, schema.overload_name))), described)
    return None if problem_with(case) else case


def _with_plain_floats(value: Any) -> Any:
    floating = type(value) is Tensor and DTYPES[value.dtype].category in ("float", "complex")
    return replace(value, values=_PATTERN) if floating and len(value.values) > 7 else value


def _scaled_down(case: Case) -> Case:
    """Maps large sizes to small ones, keeping their order, and which are equal."""
    large = sorted({s for _, t in tensors(case) for s in t.shape if s > _SMALL_SIZE})
    smaller = {size: min(size, _SMALL_SIZE + 1 + rank) for rank, size in enumerate(large)}

    def shrink(value: Any) -> Any:
        if type(value) is not Tensor:
            return smaller.get(value, value) if type(value) is int else value
        tensor = with_shape(value, tuple(smaller.get(size, size) for size in value.shape))
        if DTYPES[tensor.dtype].category != "int":
            return tensor
        indices = tuple(v % _SMALL_SIZE for v in value.values if isinstance(v, int))
        return replace(tensor, values=indices)

    return map_leaves(case, shrink)


def seed_forms(case: Case) -> list[Case]:
    """Forms of a captured call, plainest first. The first that is still valid becomes the seed."""
    largest = max((tensor.numel for _, tensor in tensors(case)), default=0)
    sized = [_scaled_down(case)] * (largest > _MOST_SEED_ELEMENTS) + [case]
    forms = [form for one in sized for form in (map_leaves(one, _with_plain_floats), one)]
    return [form for index, form in enumerate(forms) if form not in forms[:index]]
