"""Turns the plain data of a case into real arguments.

optriage/case/source.py writes the same steps as Python source; a test holds the two together.
"""

import ctypes
import functools
import importlib
import os
from collections.abc import Callable
from typing import Any

import torch
from msgspec.structs import replace

from opfuzz._native import cudasim, runtime
from opfuzz.worker.operators.schemas import overload
from optriage.base.log import suppressed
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
    Result,
    Sparse,
    Storage,
    Tensor,
    contiguous_strides,
)
from optriage.environment.devices import profile_of

_MOST_CACHED_PATTERNS = 4096
_TORCH_DTYPES = {name: getattr(torch, name) for name in DTYPES if hasattr(torch, name)}
_ITEM_BYTES = {name: info.item_bytes for name, info in DTYPES.items()}


class Unbuildable(Exception):
    """torch has no such argument: a sparse tensor that it refuses, or a call that it rejects."""


def _by_torch(make: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    try:
        return make(*arguments, **options)
    except (RuntimeError, ValueError, IndexError, TypeError) as error:
        raise Unbuildable(str(error)) from None


def _fill_in_python(address: int, size: int, pattern: bytes, period: int, number: int) -> None:
    ctypes.memmove(address, pattern * (size // period + 1), size)


def _pattern_bytes(values: tuple[Element, ...], dtype: str) -> bytes:
    numbers = [complex(v.real, v.imag) if isinstance(v, Complex) else v for v in values]
    made_as = torch.uint8 if DTYPES[dtype].category == "bits" else _TORCH_DTYPES[dtype]
    tensor = torch.tensor(numbers, dtype=made_as)
    return ctypes.string_at(tensor.data_ptr(), len(values) * _ITEM_BYTES[dtype])


@functools.cache
def _shortcut() -> Callable[..., Any]:
    """Returns native/tensors, which makes a contiguous tensor or declines with None."""
    with suppressed(ImportError):
        module = importlib.import_module("opfuzz._native.tensors")
        if module.connect(os.fsencode(torch._C.__file__)):
            return module.contiguous  # type: ignore[no-any-return]
    return lambda *arguments: None


class Builder:
    def __init__(self, device: str, finish: Callable[[Any], Any] | None = None) -> None:
        """Builds on `device`. `finish` gets each dense argument, and returns what to pass."""
        self._device, self._finish = device, finish
        self._elsewhere = device != "cpu"
        native = runtime.loaded()
        self._fill = native.opfuzz_fill_argument if native else _fill_in_python
        self._shortcut = _shortcut()
        # A simulated GPU's tensors are filled where they are, and named as they are filled.
        simulator = cudasim.seeing_accesses() if self._elsewhere else None
        self._fill_on_device = simulator and simulator.cudasim_fill_argument
        self._parsed = simulator and torch.device(device)
        self._index = int(device.partition(":")[2] or -1) if simulator else -1
        generating = device if profile_of(device).has_generators else "cpu"
        # By identity, since 0.0 equals -0.0. An entry keeps its tuple, and so its id, alive.
        self._patterns: dict[tuple[int, str], tuple[bytes, object]] = {}
        self._count = 0  # dense tensors so far, numbered as optriage.case.tree.tensors does
        self._needs_grad = False
        self._makers: dict[type, Callable[[Any], Any]] = {
            tuple: lambda items: [self._value(item) for item in items],
            Tensor: self._argument_tensor,
            Sparse: self._sparse,
            Quantized: self._quantized,
            Nested: lambda value: _by_torch(
                torch._nested_tensor_from_tensor_list, [*map(self._dense, value.parts)]
            ),
            Mkldnn: lambda value: _by_torch(self._dense(value.data).to_mkldnn),
            Storage: lambda value: self._dense(value.data).untyped_storage(),
            Result: self._result,
            Constant: lambda value: getattr(torch, value.name),
            Complex: lambda value: complex(value.real, value.imag),
            Device: lambda value: torch.device(value.name or device),
            Generator: lambda value: torch.Generator(generating).manual_seed(value.seed),
        }

    def arguments(self, case: Case) -> dict[str, Any]:
        self._count, self._needs_grad = 0, case.backward
        self._makers[Tensor] = (
            self._argument_tensor if case.backward or self._finish else self._dense
        )
        built, makers, aliased = {}, self._makers, False
        for name, value in case.args.items():
            kind = type(value)
            built[name] = makers[kind](value) if kind in makers else value
            aliased |= kind is Alias
        if aliased:
            for name, value in case.args.items():
                if type(value) is Alias:
                    built[name] = _view(built[value.of], value.view)
        return built

    def _value(self, value: Any) -> Any:
        maker = self._makers.get(type(value))
        return maker(value) if maker else value

    def _argument_tensor(self, spec: Tensor) -> Any:
        tensor = self._dense(spec)
        if self._finish:
            tensor = _by_torch(self._finish, tensor)
        if self._needs_grad and is_floating(spec.dtype):
            tensor.requires_grad_()
        return tensor

    def _dense(self, spec: Tensor) -> Any:
        dtype, shape = spec.dtype, spec.shape
        viewed = spec.strides is not None or spec.offset
        stored = (spec.storage_elements,) if viewed else shape
        if self._fill_on_device and not spec.device:
            tensor = self._shortcut(dtype, stored, spec.values, self._count, self._index)
            if tensor is None:
                options = {"dtype": _TORCH_DTYPES[dtype], "device": self._parsed}
                empty = _by_torch(torch.empty, stored, **options)
                tensor = self._filled(empty, dtype, spec.values, self._fill_on_device)
        else:
            tensor = self._shortcut(dtype, stored, spec.values, self._count)
            if tensor is None:
                empty = _by_torch(torch.empty, stored, dtype=_TORCH_DTYPES[dtype])
                tensor = self._filled(empty, dtype, spec.values, self._fill)
            if self._elsewhere and not spec.device:
                tensor = _by_torch(tensor.to, self._device)
        self._count += 1
        if viewed:
            strides = contiguous_strides(shape) if spec.strides is None else spec.strides
            tensor = _by_torch(tensor.as_strided, shape, strides, spec.offset)
        if spec.conj:
            tensor = tensor.conj()
        return tensor._neg_view() if spec.neg else tensor

    def _filled(self, tensor: Any, dtype: str, values: tuple[Element, ...], fill: Any) -> Any:
        if size := tensor.nbytes:
            cached = self._patterns.get((id(values), dtype))
            pattern = cached[0] if cached else self._pattern(values, dtype)
            fill(tensor.data_ptr(), size, pattern, len(pattern), self._count)
        return tensor

    def _pattern(self, values: tuple[Element, ...], dtype: str) -> bytes:
        if len(self._patterns) > _MOST_CACHED_PATTERNS:
            self._patterns.clear()
        pattern = _pattern_bytes(values, dtype)
        self._patterns[id(values), dtype] = pattern, values
        return pattern

    def _sparse(self, spec: Sparse) -> Any:
        parts = [self._dense(tensor) for tensor in (*spec.indices, spec.values)]
        options = {"is_coalesced": True} if spec.coalesced else {}
        return _by_torch(getattr(torch, f"{spec.layout}_tensor"), *parts, spec.shape, **options)

    def _quantized(self, spec: Quantized) -> Any:
        # On the CPU, since a device may round otherwise.
        number, data = self._count, self._dense(replace(spec.data, device="cpu"))
        dtype = getattr(torch, spec.dtype)
        if spec.axis is None:
            tensor = torch.quantize_per_tensor(data, spec.scale, spec.zero_point, dtype)
        else:
            settings = (
                torch.full([data.shape[spec.axis]], v) for v in (spec.scale, spec.zero_point)
            )
            tensor = _by_torch(torch.quantize_per_channel, data, *settings, spec.axis, dtype)
        if self._elsewhere and not spec.data.device:
            tensor = _by_torch(tensor.to, self._device)
        fill = self._fill if tensor.is_cpu else self._fill_on_device or _fill_in_python
        fill(tensor.data_ptr(), 0, b"\0", 1, number)  # writes nothing, but names the block
        return tensor

    def _result(self, spec: Result) -> Any:
        outer = self._count, self._needs_grad, self._finish
        self._count, self._needs_grad, self._finish = runtime.UNNAMED_ARGUMENTS, False, None
        try:
            arguments = {name: self._value(value) for name, value in spec.case.args.items()}
            return _by_torch(overload(spec.case.operator), **arguments)
        finally:
            self._count, self._needs_grad, self._finish = outer


def _view(tensor: Any, view: str) -> Any:
    if view == "same" or not tensor.dim():
        return tensor
    return tensor[1:] if view == "tail" else tensor.transpose(0, -1)
