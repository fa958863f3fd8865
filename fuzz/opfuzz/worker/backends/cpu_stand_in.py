"""Computes torch's operators on the CPU where their kernels have no PTX, as on PyPI's torch.

Each operator's own CUDA code runs first, with its checks and its choice of strides. Only if that
has had a kernel skipped, or has needed a closed library, does the CPU supply the values.
"""

import ctypes
import functools
import re
import warnings
from collections.abc import Callable
from typing import Any

import torch

from opfuzz._native import cudasim

_LAUNCHES_NOTHING = re.compile(
    r"aten::(?:empty|_?resize|set_|record_stream|_local_scalar_dense|is_|_pin_memory)"
)
_CPU_LACKS_IT = re.compile(r"not implemented for|Could not run|not supported on CPU")
_UNFINISHED = object()


class _NoValues(Exception):
    pass


class _Mirror:
    """A copy on the host of the bytes that a tensor spans."""

    def __init__(self, simulator: ctypes.PyDLL, tensor: Any, of_twin: bool = False) -> None:
        if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
            raise _NoValues
        shape, strides = tensor.shape, tensor.stride()
        last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        self.address, count = tensor.data_ptr(), last + 1 if tensor.numel() else 0
        self.size = count * tensor.element_size()
        state = simulator.cudasim_read(self.address, self.size, None, False) if count else 0
        if state < 0:
            raise _NoValues
        self.is_undefined = bool(state)
        self.span = torch.empty(count, dtype=tensor.dtype, device="cpu")
        if count:
            simulator.cudasim_read(self.address, self.size, self.span.data_ptr(), of_twin)
        view = self.span.as_strided(shape, strides)
        view = view.conj() if tensor.is_conj() else view
        self.tensor = view._neg_view() if tensor.is_neg() else view


# torch's pytree takes longer than most of these operators.
def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list | tuple):
        items = [_mapped(change, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {name: _mapped(change, item) for name, item in value.items()}
    return change(value)


def _leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    _mapped(found.append, value)
    return found


def _is_on_device(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cuda


class _HostCall:
    """One call's arguments on the CPU, as they were before it."""

    def __init__(self, simulator: ctypes.PyDLL, arguments: Any, of_twin: bool = False) -> None:
        self._simulator, self._of_twin = simulator, of_twin
        self.mirrors: list[tuple[Any, _Mirror]] = []
        self.device = torch.device("cuda")
        self.generator: Any = None
        self._args, self._kwargs = _mapped(self._moved, arguments)

    def _moved(self, value: Any) -> Any:
        if _is_on_device(value):
            self.device = value.device
            self.mirrors.append((value, _Mirror(self._simulator, value, self._of_twin)))
            return self.mirrors[-1][1].tensor
        if isinstance(value, torch.device) and value.type == "cuda":
            self.device = value
            return torch.device("cpu")
        if isinstance(value, torch.Generator):
            self.generator = value
            return None
        return value

    def run(self, operator: Any) -> Any:
        if torch.Tag.nondeterministic_seeded not in operator.tags:
            return operator(*self._args, **self._kwargs)
        # The CUDA code has moved its generator on, so each call gets other numbers.
        source = self.generator or torch.cuda.default_generators[self.device.index or 0]
        state = torch.get_rng_state()
        torch.default_generator.manual_seed(hash((source.initial_seed(), source.get_offset())))
        try:
            return operator(*self._args, **self._kwargs)
        finally:
            torch.set_rng_state(state)


class CpuStandIn:
    def __init__(self, simulator: ctypes.PyDLL) -> None:
        self._simulator, self.is_on = simulator, True
        self._library = torch.library.Library("aten", "IMPL")
        has_own, has_any = (
            torch._C._dispatch_has_kernel_for_dispatch_key,
            torch._C._dispatch_has_computed_kernel_for_dispatch_key,
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about overriding a kernel
            for name in torch._C._dispatch_get_all_op_names():
                if not name.startswith("aten::") or _LAUNCHES_NOTHING.match(name):
                    continue
                if name == "aten::copy_" or (has_own(name, "CUDA") and has_any(name, "CPU")):
                    self._take_over(name)

    def _take_over(self, name: str) -> None:
        base, _, overload = name.removeprefix("aten::").partition(".")
        operator = getattr(getattr(torch.ops.aten, base), overload or "default")
        if not operator.is_view:
            own = torch.library.get_kernel(operator, "CUDA").call_boxed
            kernel = functools.partial(self._call, operator, own)
            self._library.impl(operator, kernel, "CUDA", with_keyset=True, allow_override=True)

    def _call(self, operator: Any, own: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        simulator = self._simulator
        wrapped = _with_tensors(operator, args)
        on_device = functools.partial(own, keys, *wrapped, **kwargs)
        if not torch._C._should_allow_numbers_as_tensors(operator.overloadpacket.__name__):
            args = tuple(wrapped)
        try:
            calls = self._host_calls((args, kwargs)) if self.is_on else []
        except _NoValues:
            calls = []
        if not (calls and simulator.cudasim_begin_stand_in()):
            return on_device()
        computed: list[Any] = []
        is_settled = False
        try:
            try:
                result = on_device()
            except RuntimeError as error:
                if not simulator.cudasim_needs_stand_in():
                    raise
                result, failure = _UNFINISHED, error
            if not simulator.cudasim_needs_stand_in():
                return result
            is_settled = True  # by an error too, which a GPU would make an assert of
            try:
                computed.append(calls[0].run(operator))
            except RuntimeError as error:
                if not _CPU_LACKS_IT.search(str(error)):
                    raise
                is_settled = False
                if result is _UNFINISHED:
                    raise failure from None
                return result
        finally:
            simulator.cudasim_end_stand_in(is_settled)
        return self._finish(operator, (args, kwargs), calls, computed[0], result)

    def _host_calls(self, arguments: Any) -> list[_HostCall]:
        """Mirrors the arguments, and once more with their twins if any is undefined."""
        real = _HostCall(self._simulator, arguments)
        has_twin = any(mirror.is_undefined for _, mirror in real.mirrors)
        return [real, _HostCall(self._simulator, arguments, True)] if has_twin else [real]

    def _finish(
        self, operator: Any, arguments: Any, calls: list[_HostCall], values: Any, made: Any
    ) -> Any:
        """Puts what the CPU has computed on the device, and returns the call's result."""
        real, twin = calls[0], calls[-1]
        twins = _or_else(lambda: twin.run(operator), values) if twin is not real else values
        undefined = (mirror.address for _, mirror in real.mirrors if mirror.is_undefined)
        written = _written(operator, *arguments)
        source = next((a for a in undefined if a not in {t.data_ptr() for t in written}), 0)
        given = {}
        for (tensor, mirror), (_, other) in zip(real.mirrors, twin.mirrors, strict=True):
            if any(tensor is one for one in written):
                given[id(mirror.tensor)] = tensor
                self._store(tensor, mirror.tensor, other.tensor, source)
        leaves = zip(_leaves(twins), [*_leaves(made), *_leaves(values)], strict=False)

        def on_device(value: Any) -> Any:
            other, own = next(leaves, (value, value))
            if not isinstance(value, torch.Tensor) or id(value) in given:
                return given.get(id(value), value)
            if any(value is one for one in _leaves(arguments)):  # it was on the CPU all along
                return value
            if not (_is_on_device(own) and (own.shape, own.dtype) == (value.shape, value.dtype)):
                own = torch.empty_like(value, device=real.device)
            self._store(own, value, other, source)
            return own

        return _mapped(on_device, values)

    def _store(self, tensor: Any, value: Any, twin: Any, source: int) -> None:
        if tensor.shape != value.shape:
            tensor.resize_(value.shape)
        if not tensor.numel():
            return
        real, other = (_Mirror(self._simulator, tensor, of_twin) for of_twin in (False, True))
        real.tensor.copy_(value)
        other.tensor.copy_(twin if twin.shape == value.shape else value)
        spans = real.span.data_ptr(), other.span.data_ptr()
        self._simulator.cudasim_write(real.address, real.size, *spans, source)


def _or_else(compute: Callable[[], Any], instead: Any) -> Any:
    try:
        return compute()
    except (RuntimeError, IndexError):
        return instead


def _written(operator: Any, args: Any, kwargs: Any) -> list[Any]:
    parameters = operator._schema.arguments
    named = dict(zip((one.name for one in parameters), args, strict=False), **kwargs)
    values = [named.get(one.name) for one in parameters if one.alias_info and one.is_write]
    return [*filter(_is_on_device, _leaves(values))]


def _with_tensors(operator: Any, args: Any) -> Any:
    """Wraps again the numbers that stood for tensors, which Python is handed unwrapped."""
    pairs = list(zip(args, operator._schema.arguments, strict=False))
    like = next(filter(_is_on_device, args), None)
    return [
        torch.tensor(value, dtype=_dtype_beside(like, value), device="cpu")
        if isinstance(value, int | float | complex) and str(parameter.type) == "Tensor"
        else value
        for value, parameter in pairs
    ]


def _dtype_beside(tensor: Any, number: Any) -> Any:
    """Gives a dtype that leaves the result's as the number would."""
    return None if tensor is None or isinstance(number, int) else torch.result_type(tensor, number)


@functools.cache
def install() -> CpuStandIn | None:
    """Takes torch's CUDA operators over. None where torch is too old to hand over its own."""
    simulator = cudasim.loaded()
    assert simulator
    return CpuStandIn(simulator) if hasattr(torch.library, "get_kernel") else None


def switch(is_on: bool) -> None:
    if install.cache_info().currsize and (stand_in := install()):
        stand_in.is_on = is_on
