"""Writes a case as Python source that builds the same arguments as a worker does."""

import keyword
import math
import re
from collections.abc import Callable, Collection, Sequence
from itertools import cycle, islice
from typing import Any

from msgspec.structs import replace

from optriage.base.errors import InputError
from optriage.base.text import indented
from optriage.case.call_text import LINE_WIDTH, broken_call, keyword_source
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
    Value,
    contiguous_strides,
)
from optriage.case.public_source import PublicWriter
from optriage.case.schema import Operator
from optriage.case.tree import Path, walk
from optriage.environment.devices import GENERATOR_DEVICES, profile_of
from optriage.environment.loads import is_dotted_name

LEAVES = "torch.utils._pytree.tree_leaves(result)"
# Up to here a tensor's elements are written out; a longer one repeats its pattern.
_MOST_LISTED_ELEMENTS = 32
_MOST_ELEMENTS_IN_A_LIST = 1 << 22
# A larger tensor is made on its device, where it may take no memory of the host's.
_MOST_MOVED_ELEMENTS, _MADE_IN_PLACE = 1 << 22, re.compile(r"torch\.(?:zeros|ones|full)\([^()]*\)")


def number_source(value: Element) -> str:
    if isinstance(value, Complex):
        return f"complex({number_source(value.real)}, {number_source(value.imag)})"
    if isinstance(value, float) and not math.isfinite(value):
        sign = "-" if math.copysign(1, value) < 0 else ""
        return f"{sign}torch.{'nan' if math.isnan(value) else 'inf'}"
    if type(value) is int and abs(value) >= 2**20:
        for rest in (0, 1, -1):
            if (power := abs(value) - rest).bit_count() == 1:
                step = rest if value > 0 else -rest
                sign, tail = ("-" if value < 0 else ""), {0: "", 1: " + 1", -1: " - 1"}[step]
                return f"{sign}2**{power.bit_length() - 1}{tail}"
    return repr(value)


def _sizes(sizes: tuple[int, ...]) -> str:
    return f"[{', '.join(map(number_source, sizes))}]"


def _nested_list(items: list[str], shape: tuple[int, ...]) -> str:
    if not shape:
        return items[0]
    step = len(items) // shape[0]
    rows = (_nested_list(items[at : at + step], shape[1:]) for at in range(0, len(items), step))
    return f"[{', '.join(rows)}]"


def _filled(tensor: Tensor, shape: tuple[int, ...]) -> str:
    """Writes a contiguous tensor of `shape` with the pattern of values of `tensor`."""
    patterns = DTYPES[tensor.dtype].category == "bits"
    dtype = "uint8" if patterns else tensor.dtype
    view = f".view(torch.{tensor.dtype})" if patterns else ""
    count = math.prod(shape)
    items = [number_source(value) for value in tensor.values[:count]] or ["0"]
    stated = f", dtype=torch.{dtype}"
    plain_name = {"0": "zeros", "False": "zeros", "1": "ones", "True": "ones"}
    if len(set(items)) == 1 and (maker := plain_name.get(items[0].removesuffix(".0"))):
        sizes = _sizes(shape)[1:-1] or "()"
        return f"torch.{maker}({sizes}{'' if dtype == 'float32' else stated}){view}"
    implied = {"float32": float, "int64": int, "bool": bool}.get(dtype)
    if all(type(value) is implied for value in tensor.values):
        stated = ""
    if count <= _MOST_LISTED_ELEMENTS and (len(set(items)) > 1 or count == 1):
        listed = _nested_list(list(islice(cycle(items), count)), shape)
        return f"torch.tensor({listed}{stated}){view}"
    if len(set(items)) == 1:
        return f"torch.full({_sizes(shape)}, {items[0]}{stated}){view}"
    repeats = -(-count // len(items))
    if count > _MOST_ELEMENTS_IN_A_LIST:
        pattern = f"torch.tensor([{', '.join(items)}]{stated})"
        return f"{pattern}.repeat({repeats})[:{count}].view({_sizes(shape)}){view}"
    repeated = f"([{', '.join(items)}] * {repeats})[:{count}]"
    return f"torch.tensor({repeated}{stated}).view({_sizes(shape)}){view}"


class CallWriter:
    """Writes the statements of one case.

    With no `device`, the script's variable of that name holds it. Tensors at `guarded` paths go
    through the guard helper, `named` arguments get a variable, and `finish` wraps each dense one.
    A `callee` is called in the operator's place.
    """

    def __init__(
        self,
        case: Case,
        operator: Operator,
        device: str | None,
        guarded: Collection[Path] = (),
        *,
        named: Collection[str | int] = (),
        finish: Callable[[str, Tensor], str] = lambda source, tensor: source,
        callee: str = "",
    ) -> None:
        self._case, self._operator, self._device, self._guarded = case, operator, device, guarded
        self._finish, self._callee = finish, callee
        named = {*named, *(value.of for _, value in walk(case) if isinstance(value, Alias))}
        self._variables = {name: f"{name}_" for name in case.args if name in named}

    def statements(self, prefix: str = "") -> list[str]:
        return self.preparations() + self.call(prefix)

    def preparations(self) -> list[str]:
        lines = [
            f"{variable} = {self._argument(name, named=False)}"
            for name, variable in self._variables.items()
        ]
        via = self._case.via
        is_random = self._operator.random and not (via and via.is_module)  # which seeds by itself
        return lines + (["torch.manual_seed(0)"] if is_random else [])

    def call(self, prefix: str = "") -> list[str]:
        if self._case.via:
            return self._public().statements(prefix)
        if not self._case.backward:
            return self._wrapped_call(prefix)
        return [
            *self._wrapped_call("result = "),
            f'outputs = [t for t in {LEAVES} if getattr(t, "requires_grad", False)]',
            "torch.autograd.backward(outputs, [torch.ones_like(t) for t in outputs])",
        ]

    def variable(self, argument: str) -> str:
        """Gives the variable of a `named` argument."""
        return self._variables[argument]

    def one_line(self) -> str:
        if self._case.via:
            return self._public().one_line()
        callee, arguments = self._spelled(keywords=False)
        return f"{callee}({', '.join(arguments)})"

    def _public(self) -> PublicWriter:
        return PublicWriter(self._case, self._argument, self._runs_on())

    def _runs_on(self) -> str:
        """Writes the device that the call's tensors are on."""
        return self._device_source(None)

    def _spelled(self, keywords: bool) -> tuple[str, list[str]]:
        # A Python function may have other names for its parameters, or none.
        keywords &= not (self._callee or self._operator.function)
        own = self._operator.function and callee_source(self._operator)
        callee = self._callee or own or operator_source(self._case.operator)
        return callee, self._arguments(keywords)

    def _wrapped_call(self, prefix: str) -> list[str]:
        if len(prefix + self.one_line()) <= LINE_WIDTH:
            return [prefix + self.one_line()]
        callee, arguments = self._spelled(keywords=True)
        return broken_call(prefix + callee, arguments)

    def _arguments(self, keywords: bool) -> list[str]:
        sources: list[str] = []
        positional = True
        for parameter in self._operator.parameters:
            name = parameter.name
            positional &= name in self._case.args and not parameter.keyword_only
            positional &= not keywords or (name == "self" and not sources)
            if name not in self._case.args:
                continue
            source = self._argument(name)
            sources.append(source if positional else keyword_source(name, source))
        return sources

    def _argument(self, name: str, named: bool = True) -> str:
        if named and name in self._variables:
            return self._variables[name]
        return self._value(self._case.args[name], (name,))

    def _value(self, value: Value, path: Path) -> str:
        match value:
            case tuple():
                items = (self._value(item, (*path, i)) for i, item in enumerate(value))
                return f"[{', '.join(items)}]"
            case Tensor():
                differentiable = is_floating(value.dtype)
                via = self._case.via
                asks = self._case.backward and (via is None or path[0] in via.gradients)
                wanted = asks and differentiable
                return self._finish(self._dense(value, path), value) + (
                    ".requires_grad_()" if wanted else ""
                )
            case Sparse():
                return self._sparse(value, path)
            case Quantized():
                moved = self._quantized(value) + self._moving(value.data)
                return self._guard(moved, (*path, "data"))
            case Nested(parts):
                listed = ", ".join(self._dense(part, ()) for part in parts)
                return f"torch._nested_tensor_from_tensor_list([{listed}])"
            case Mkldnn(data):
                return f"{self._dense(data, ())}.to_mkldnn()"
            case Storage(data):
                return f"{self._dense(data, (*path, 'data'))}.untyped_storage()"
            case Alias(of, view):
                return self._alias(of, view)
            case Result(inner):
                writer = CallWriter(inner, self._operator, self._device)
                listed = ", ".join(f"{name}={writer._argument(name)}" for name in inner.args)
                return f"{operator_source(inner.operator)}({listed})"
            case Constant(name):
                return f"torch.{name}"
            case Device(device):
                return f"torch.device({self._device_source(device)})"
            case Generator(seed):
                return f"torch.Generator({self._generator_device()}).manual_seed({seed})"
            case None | str():
                return repr(value)
        return number_source(value)

    def _alias(self, of: str, view: str) -> str:
        target: Any = self._case.args[of]
        variable = self._variables[of]
        if view == "same" or not target.shape:
            return variable
        return f"{variable}[1:]" if view == "tail" else f"{variable}.transpose(0, -1)"

    def _device_source(self, name: str | None) -> str:
        return repr(name or self._device) if name or self._device else "device"

    def _moving(self, tensor: Tensor) -> str:
        stays = (tensor.device or self._device) == "cpu"
        return "" if stays else f".to({self._device_source(tensor.device)})"

    def _generator_device(self) -> str:
        if self._device is None:
            return f"device if device in {GENERATOR_DEVICES!r} else 'cpu'"
        return repr(self._device) if profile_of(self._device).has_generators else ""

    def _guard(self, source: str, path: Path) -> str:
        return f"guarded({source})" if path in self._guarded else source

    def _dense(self, tensor: Tensor, path: Path) -> str:
        viewed = tensor.strides is not None or tensor.offset
        source = _filled(tensor, (tensor.storage_elements,) if viewed else tensor.shape)
        moving = self._moving(tensor)
        if moving and tensor.numel > _MOST_MOVED_ELEMENTS and _MADE_IN_PLACE.fullmatch(source):
            source, moving = f"{source[:-1]}, device={self._device_source(tensor.device)})", ""
        source = self._guard(source + moving, path)
        if viewed:
            strides = contiguous_strides(tensor.shape) if tensor.strides is None else tensor.strides
            offset = f", {tensor.offset}" if tensor.offset else ""
            source += f".as_strided({_sizes(tensor.shape)}, {_sizes(strides)}{offset})"
        return source + (".conj()" if tensor.conj else "") + ("._neg_view()" if tensor.neg else "")

    def _sparse(self, sparse: Sparse, path: Path) -> str:
        parts = [self._dense(t, (*path, "indices", i)) for i, t in enumerate(sparse.indices)]
        parts += [self._dense(sparse.values, (*path, "values")), _sizes(sparse.shape)]
        if sparse.coalesced:
            parts.append("is_coalesced=True")
        return f"torch.{sparse.layout}_tensor({', '.join(parts)})"

    def _quantized(self, quantized: Quantized) -> str:
        data, dtype = (
            self._dense(replace(quantized.data, device="cpu"), ()),
            f"torch.{quantized.dtype}",
        )
        scale, zero_point, axis = quantized.scale, quantized.zero_point, quantized.axis
        if axis is None:
            return f"torch.quantize_per_tensor({data}, {scale}, {zero_point}, {dtype})"
        channels = quantized.data.shape[axis]
        settings = f"torch.full([{channels}], {scale}), torch.full([{channels}], {zero_point})"
        return f"torch.quantize_per_channel({data}, {settings}, {axis}, {dtype})"


def function_source(name: str) -> str:
    """Writes a public function's name, after checking it: it may come from anyone's database."""
    if not is_dotted_name(name):
        raise InputError(f"{name!r} is not the name of a function")
    return name


def callee_source(operator: Operator) -> str:
    if not operator.function:
        return operator_source(operator.name)
    return function_source(operator.function)


def operator_source(operator: str) -> str:
    """Writes an operator with its overload, since torch might resolve the bare name to another."""
    namespace, _, rest = operator.partition("::")
    name, _, overload = rest.partition(".")
    source = "torch.ops"
    for part in (namespace, name, overload or "default"):
        source = f"getattr({source}, {part!r})" if keyword.iskeyword(part) else f"{source}.{part}"
    return source


def variable_at(path: Path) -> str:
    """Writes an expression for a tensor of an argument that the writer has `named`."""
    return f"{path[0]}_{''.join(f'[{index}]' for index in path[1:])}"


def run_function(parameters: str, statements: Sequence[str], returned: str = "") -> list[str]:
    """Wraps the statements in a function `run`, for a script that makes its call more than once."""
    ending = [f"return {returned}"] if returned else []
    return [f"def run({parameters}):", *indented([*statements, *ending])]
