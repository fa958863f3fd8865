"""A call as a function of its tensors, so that a rule can make it again in other ways.

Its tensors stay on the CPU, and go to the device only for the operator itself.
optriage/checks/base/call_script.py writes the same steps as source.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import torch

from opfuzz.worker.audit.answers import Doubt, Lack, Rejected
from opfuzz.worker.call.results import is_dense, leaves, tensors_by_path
from opfuzz.worker.execute.observer import Skip
from opfuzz.worker.operators.schemas import schema_of
from optriage.case.model import Case
from optriage.case.tree import Path
from optriage.evidence.outcome import Product

Results: TypeAlias = dict[Product, Any]
_F = TypeVar("_F", bound=Callable[..., Any])
_NUMBER_DTYPES = {
    bool: torch.bool,
    int: torch.int64,
    float: torch.float64,
    complex: torch.complex128,
}


class Bench(NamedTuple):
    """Where a rule's calls are made."""

    device: str
    invoke: Callable[[Callable[[], Any]], Any]  # seeds the generators, calls, and waits
    is_patient: bool = False  # it may wait long for luck


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def is_inexact(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Applies `change` to a value, or to each item of a list or tuple."""
    if isinstance(value, list | tuple):
        return [mapped(item, change) for item in value]
    return change(value)


def place_of(tensor: Any) -> object:
    """Gives a key that is equal for two tensors if they are the very same elements."""
    if not (is_dense(tensor) and tensor.numel()):
        return id(tensor)
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj()


def copies_of(tensors: Sequence[Any], device: str = "cpu") -> list[Any]:
    """Copies tensors with their strides. One that comes twice is copied once."""

    def copy(tensor: Any) -> Any:
        if not is_dense(tensor) or tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
            return tensor.to(device).clone()
        count = tensor.untyped_storage().nbytes() // tensor.element_size()
        whole = tensor.as_strided([count], [1], 0).to(device, copy=True)
        return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    distinct = {place_of(tensor): tensor for tensor in tensors}
    made = {place: copy(tensor.detach()) for place, tensor in distinct.items()}
    return [made[place_of(tensor)] for tensor in tensors]


class Call:
    def __init__(
        self,
        operator: str,
        function: Callable[..., Any],
        arguments: dict[str, Any],
        bench: Bench,
        via: Case | None = None,
    ) -> None:
        """Wraps a call. `via` is its case, if `function` is a public one and not the operator."""
        self.operator, self.function, self.arguments = operator, function, arguments
        self.bench, self.via, self.schema = bench, via, schema_of(operator)
        found = list(tensors_by_path(arguments))
        self.paths: list[Path] = [path for path, _ in found]
        self.tensors: list[Any] = [tensor for _, tensor in found]
        self.answers: dict[object, Any] = {}  # of functions that are asked once for each call
        self.written = {one.name for one in self.schema.parameters if one.written}

    def with_arguments(self, arguments: dict[str, Any]) -> "Call":
        return Call(self.operator, self.function, arguments, self.bench, self.via)

    def with_tensors(self, tensors: Sequence[Any]) -> "Call":
        return self.with_arguments(self.arguments_with(tensors))

    def arguments_with(self, tensors: Sequence[Any]) -> dict[str, Any]:
        arguments = {k: list(v) if type(v) is list else v for k, v in self.arguments.items()}
        for (name, *place), tensor in zip(self.paths, tensors, strict=True):
            if place:
                arguments[str(name)][int(place[0])] = tensor
            else:
                arguments[str(name)] = tensor
        return arguments

    def converted(self, dtypes: Mapping[str, str], kept: Sequence[Path] = ()) -> "Call":
        """Returns the call with other dtypes, in its tensors and wherever it names one."""

        def convert(value: Any) -> Any:
            is_tensor = isinstance(value, torch.Tensor)
            if not (is_tensor or isinstance(value, torch.dtype)):
                return value
            if (name := dtypes.get(dtype_name(value.dtype if is_tensor else value))) is None:
                return value
            return value.to(getattr(torch, name)) if is_tensor else getattr(torch, name)

        names = {path[0] for path in kept}
        return self.with_arguments(
            {k: v if k in names else mapped(v, convert) for k, v in self.arguments.items()}
        )

    def scalars(self) -> Iterator[Any]:
        """Yields the numbers that it computes with, which sizes and dimensions are not."""
        for parameter in self.schema.parameters:
            is_number = parameter.type.innermost.kind in ("scalar", "float", "complex")
            for value in leaves(self.arguments.get(parameter.name)):
                if type(value) in (float, complex) or (is_number and type(value) is int):
                    yield value

    def invoke(self, tensors: Sequence[Any], function: Callable[..., Any] | None = None) -> Any:
        """Makes the call on these very tensors. Raises Rejected if the operator raises."""
        bound = functools.partial(function or self.function, **self.arguments_with(tensors))
        try:
            return self.bench.invoke(bound)
        except (Exception, SystemExit) as error:
            raise Rejected(error) from None

    def placed(self, tensors: Sequence[Any]) -> list[Any]:
        """Puts tensors on the device, and copies those that the call may write."""
        if self.bench.device != "cpu":
            return [tensor.to(self.bench.device) for tensor in tensors]
        written = self.schema.written
        pairs = zip(self.paths, tensors, strict=True)
        return [tensor.clone() if path[0] in written else tensor for path, tensor in pairs]

    def __call__(
        self, tensors: Sequence[Any] | None = None, function: Callable[..., Any] | None = None
    ) -> Results:
        """Makes the call, with other tensors or through another function, and changes no input."""
        placed = self.placed(self.tensors if tensors is None else tensors)
        return self.results_in(self.invoke(placed, function), placed)

    def results_in(self, returned: Any, tensors: Sequence[Any]) -> Results:
        """Lists what it has returned, or else what it has written."""
        if returned is None:
            pairs = zip(self.paths, tensors, strict=True)
            found = {Product("argument", at): t for at, t in pairs if at[0] in self.schema.written}
        else:
            several = isinstance(returned, tuple | list)
            found = {
                Product("result", (number,) if several else ()): (
                    torch.tensor(leaf, dtype=_NUMBER_DTYPES[type(leaf)])
                    if type(leaf) in _NUMBER_DTYPES
                    else leaf
                )
                for number, leaf in enumerate(leaves(returned))
            }
        return {
            product: value if value.is_cpu or value.is_meta else value.cpu()
            for product, value in found.items()
            if isinstance(value, torch.Tensor)
        }

    @functools.cached_property
    def results(self) -> Results:
        return self()

    @property
    def is_accepted(self) -> bool:
        try:
            return self.results is not None
        except Rejected:
            return False

    @functools.cached_property
    def is_dense(self) -> bool:
        return all(map(is_dense, self.tensors))

    @functools.cached_property
    def has_alias(self) -> bool:
        return len(set(map(place_of, self.tensors))) < len(self.tensors)

    @functools.cached_property
    def elements(self) -> int:
        """The size of its largest tensor."""
        return max((tensor.numel() for tensor in self.tensors), default=0)


class _Refusal(NamedTuple):
    kind: type[Exception]
    reason: str


def once_per_call(function: _F) -> _F:
    """Keeps a function's answer for a call, or its refusal, since several rules ask the same."""

    @functools.wraps(function)
    def answer(call: Call, *arguments: Any) -> Any:
        if (key := (function, *arguments)) not in call.answers:
            try:
                call.answers[key] = function(call, *arguments)
            except (Skip, Doubt, Lack) as error:  # whose traceback would keep every tensor alive
                kind = Skip if isinstance(error, Skip) else type(error)
                call.answers[key] = _Refusal(kind, str(error))
        if isinstance(known := call.answers[key], _Refusal):
            raise known.kind(known.reason)
        return known

    return cast(_F, answer)
