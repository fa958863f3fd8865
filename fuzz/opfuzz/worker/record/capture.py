"""Describes a real call, with real tensors, as cases."""

from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import torch
from msgspec.structs import replace

from opfuzz.worker.call.results import first_outside_storage
from optriage.base.log import suppressed, trace
from optriage.case.dtypes import DTYPES, is_floating
from optriage.case.model import (
    Alias,
    Case,
    Complex,
    Constant,
    Device,
    Element,
    Generator,
    Mkldnn,
    Nested,
    Quantized,
    Sparse,
    Tensor,
    Value,
    contiguous_strides,
    elements_as,
)
from optriage.case.tree import (
    SMALL_SIZE,
    map_leaves,
    scaled_down,
    sizes_in,
    tensors,
    total_elements,
    with_sizes,
)
from optriage.case.validity import problem_with

# A longer tensor keeps only its first values, which then repeat.
_MOST_VALUES = 64
_WIDEST_VECTOR = 16
_PATTERN = (0.3, 0.8, 0.1, 0.6, 0.4, 0.9, 0.2)
_MOST_SEED_ELEMENTS = 2048
_LARGEST_PUBLIC_SIZE, _SMALL_SIZES = 64, (8, 16, 32, 64)


class _NotPlainData(Exception):
    pass


def _name(constant: Any) -> str:
    return str(constant).removeprefix("torch.")


def _rounded(number: Any) -> Any:
    if isinstance(number, complex):
        return complex(_rounded(number.real), _rounded(number.imag))
    return float(f"{number:.3g}") if isinstance(number, float) else number


def _extremes(flat: Any) -> list[Any]:
    """Picks the extreme values, which are the likeliest of those left out to matter."""
    with suppressed(RuntimeError):  # not every dtype has an order
        return [flat.min().item(), flat.max().item()]
    return []


class _Describer:
    """A seed is made readable. An `exact` case keeps all that a fault may hang on."""

    def __init__(self, most_values: int, exact: bool) -> None:
        self._most_values, self._exact = most_values, exact
        self.devices: set[str] = set()

    def _values(self, data: Any, dtype: str) -> tuple[Element, ...]:
        if data.is_meta:
            return (0,)
        flat = data.flatten()
        flat = flat.view(torch.uint8) if DTYPES[dtype].category == "bits" else flat
        numbers = flat[: self._most_values].tolist()
        if self._exact and len(flat) > len(numbers):
            numbers += _extremes(flat)
        numbers = numbers[:1] if len(set(map(repr, numbers))) == 1 else numbers
        numbers = numbers if self._exact else map(_rounded, numbers)
        return tuple(Complex(n.real, n.imag) if isinstance(n, complex) else n for n in numbers)

    def _dense(self, tensor: Any) -> Tensor:
        dtype, shape = _name(tensor.dtype), tuple(map(int, tensor.shape))
        if dtype not in DTYPES or (tensor.is_meta and not self._exact):
            raise _NotPlainData
        if first_outside_storage(tensor) is not None:
            raise _NotPlainData
        self.devices.add(tensor.device.type)
        data, described = tensor.detach(), Tensor(dtype, shape)
        if self._exact:
            on_cpu = "cpu" if tensor.device.type == "cpu" else None
            described = replace(described, conj=data.is_conj(), neg=data.is_neg(), device=on_cpu)
            data = data.conj() if data.is_conj() else data
            data = data._neg_view() if data.is_neg() else data
        data = data.resolve_conj().resolve_neg()
        strides, count = tuple(data.stride()), data.numel()
        is_strided = strides != contiguous_strides(shape)
        # Of an offset, only what it does to the alignment matters.
        offset = data.storage_offset() % _WIDEST_VECTOR if self._exact else 0
        if (is_strided or offset) and count and (self._exact or count <= self._most_values):
            described = replace(described, strides=strides if is_strided else None, offset=offset)
            start = data.storage_offset() - offset
            data = data.as_strided([described.storage_elements], [1], start)
        return replace(described, values=elements_as(self._values(data, dtype) or (0,), dtype))

    def _tensor(self, tensor: Any) -> Value:
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            raise _NotPlainData
        layout: Any = _name(tensor.layout)
        if tensor.is_nested:
            return Nested(tuple(map(self._dense, tensor.unbind())))
        if tensor.is_mkldnn:
            return Mkldnn(self._dense(tensor.to_dense()))
        if tensor.is_quantized:
            data, dtype = self._dense(tensor.dequantize()), _name(tensor.dtype)
            if tensor.qscheme() == torch.per_tensor_affine:
                return Quantized(dtype, data, tensor.q_scale(), tensor.q_zero_point())
            return Quantized(dtype, data, axis=tensor.q_per_channel_axis())
        if layout == "strided":
            return self._dense(tensor)
        if layout == "sparse_coo":
            indices, values = [tensor._indices()], tensor._values()
        elif layout in ("sparse_csr", "sparse_bsr"):
            indices, values = [tensor.crow_indices(), tensor.col_indices()], tensor.values()
        else:
            indices, values = [tensor.ccol_indices(), tensor.row_indices()], tensor.values()
        if any(index.numel() > self._most_values for index in indices):
            raise _NotPlainData
        *parts, stored = (
            replace(self._dense(t.contiguous()), device=None) for t in (*indices, values)
        )
        coalesced = layout == "sparse_coo" and tensor.is_coalesced()
        return Sparse(layout, tuple(tensor.shape), tuple(parts), stored, coalesced)

    def _value(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if isinstance(value, list | tuple):
            return tuple(map(self._value, value))
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format | torch.qscheme):
            return Constant(_name(value))
        if isinstance(value, torch.device):
            self.devices.add(value.type)
            return Device()
        if isinstance(value, torch.Generator):
            return Generator()
        if isinstance(value, complex):
            return Complex(value.real, value.imag)
        if value is None or type(value) in (bool, int, float, str):
            return value
        raise _NotPlainData

    def case(self, overload: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Case | None:
        schema = overload._schema
        given = dict(zip((argument.name for argument in schema.arguments), args, strict=False))
        given.update(kwargs)
        ordered = {}
        for argument in (argument for argument in schema.arguments if argument.name in given):
            ordered[argument.name] = value = given[argument.name]
            # The dispatcher unwraps the 0-d tensor that stood for a number.
            if str(argument.real_type) == "Tensor" and isinstance(value, int | float | complex):
                with suppressed(RuntimeError):
                    ordered[argument.name] = torch.tensor(value)
        return self.named(".".join(filter(None, (schema.name, schema.overload_name))), ordered)

    def named(self, operator: str, given: Mapping[str, Any]) -> Case | None:
        described: dict[str, Value] = {}
        try:
            for name, value in given.items():
                same = (n for n, v in described.items() if given[n] is value and type(v) is Tensor)
                earlier = next(same, None) if self._exact else None
                described[name] = Alias(earlier) if earlier else self._value(value)
        except (_NotPlainData, RuntimeError) as error:
            trace(error)
            return None
        case = Case(operator, described)
        return None if problem_with(case) else case


def capture(overload: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Case | None:
    """Turns a call into a case, or returns None if a case cannot describe its arguments."""
    return _Describer(_MOST_VALUES, exact=False).case(overload, args, kwargs)


def capture_named(operator: str, arguments: Mapping[str, Any]) -> Case | None:
    return _Describer(_MOST_VALUES, exact=False).named(operator, arguments)


def capture_exactly(
    overload: Any, args: Sequence[Any], kwargs: Mapping[str, Any], most_values: int
) -> tuple[Case | None, str]:
    """Captures a call with its values, and says which type of device it runs on."""
    describer = _Describer(most_values, exact=True)
    case = describer.case(overload, args, kwargs)
    device = next(iter(describer.devices - {"cpu"}), "cpu")
    if case and device == "cpu":
        case = map_leaves(case, lambda v: replace(v, device=None) if type(v) is Tensor else v)
    return case, device


def kind_of(value: Any) -> object:
    """Sums up an argument by what makes it take another path through an operator."""
    if isinstance(value, torch.Tensor):
        return value.dim(), value.dtype, value.layout, value.numel() == 0
    if isinstance(value, list | tuple):
        return len(value), *map(kind_of, value[:1])
    return value if value is None or isinstance(value, bool | str) else type(value)


def _with_plain_floats(value: Any) -> Any:
    floating = type(value) is Tensor and is_floating(value.dtype)
    return replace(value, values=_PATTERN) if floating and len(value.values) > 7 else value


def _with_small_indices(value: Any) -> Any:
    if type(value) is not Tensor or DTYPES[value.dtype].category != "int":
        return value
    return replace(value, values=tuple(v % SMALL_SIZE for v in value.values if isinstance(v, int)))


def seed_forms(case: Case) -> list[Case]:
    """Lists forms of a captured call, plainest first. The first valid one becomes the seed."""
    largest = max((tensor.numel for _, tensor in tensors(case)), default=0)
    sized = [case]
    if largest > _MOST_SEED_ELEMENTS:
        sized.insert(0, map_leaves(scaled_down(case), _with_small_indices))
    forms = [form for one in sized for form in (map_leaves(one, _with_plain_floats), one)]
    return [form for index, form in enumerate(forms) if form not in forms[:index]]


def small_forms(call: Case) -> list[Case]:
    """Lists forms of a public call that are quick to run, plainest first. It may have none."""
    settings = [call.args.get(name) for _, name in (call.via.settings if call.via else ())]
    sizes = sizes_in(call) | {value for value in settings if type(value) is int}
    elements = max((tensor.numel for _, tensor in tensors(call)), default=0)
    if max(sizes, default=0) > _LARGEST_PUBLIC_SIZE or elements > _MOST_SEED_ELEMENTS:
        # Powers of two still divide each other, as heads and groups have to.
        large = sorted(size for size in sizes if size > _SMALL_SIZES[0])
        small = dict(zip(large, chain(_SMALL_SIZES, repeat(_SMALL_SIZES[-1])), strict=False))
        call = map_leaves(with_sizes(call, small), _with_small_indices)
    fits = (form for form in seed_forms(call) if total_elements(form) <= 4 * _MOST_SEED_ELEMENTS)
    return list(fits)
