"""Sees which other operators a call runs, and whether it computes anything by itself."""

from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opfuzz.worker.audit.call import Call, copies_of
from opfuzz.worker.call.results import is_dense, tensors_in
from opfuzz.worker.record.modes import own_kernel

_MOST_INNER_CALLS = 40


class PassingMode(TorchDispatchMode):  # type: ignore[misc]
    """A dispatch mode that changes nothing."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or its first call imports the compiler

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))


def _bytes_of(tensor: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _addresses(tensors: list[Any]) -> set[int]:
    return {t.untyped_storage().data_ptr() if is_dense(t) else id(t) for t in tensors}


class _Recorder(PassingMode):
    def __init__(self, outer: Call) -> None:
        super().__init__()
        self._outer, self._has_entered = outer, False
        self.calls: list[Call] = []
        self.computes = False  # memory has changed between the operators that it has called
        self._memory: dict[int, tuple[Any, Any]] = {}  # by address: a storage, and its last bytes
        self.derived: set[int] = (
            set()
        )  # the addresses of inputs, and of what operators made of them

    def remember(self, tensors: list[Any]) -> None:
        for whole in map(_bytes_of, filter(is_dense, tensors)):
            self._memory[whole.data_ptr()] = whole, whole.clone()

    def compare(self, tensors: list[Any], must_be_known: bool = False) -> None:
        for whole in map(_bytes_of, filter(is_dense, tensors)):
            known = self._memory.get(whole.data_ptr())
            self.computes |= not torch.equal(whole, known[1]) if known else must_be_known

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = tensors_in([args, list(kwargs.values())])
        if func.name() == self._outer.operator and tensors and not self._has_entered:
            self._has_entered = True
            with self:
                return own_kernel(func, tensors, args, kwargs)
        self.compare(tensors)
        if tensors and not func.is_view and len(self.calls) < _MOST_INNER_CALLS:
            names = (argument.name for argument in func._schema.arguments)
            arguments = dict(zip(names, args, strict=False), **kwargs)
            call = Call(func.name(), func._op, arguments, self._outer.bench)
            self.calls.append(call.with_tensors(copies_of(call.tensors)))
        result = func(*args, **kwargs)
        self.remember(tensors + tensors_in(result))
        if not self.derived.isdisjoint(_addresses(tensors)):
            self.derived.update(_addresses(tensors_in(result)))
        return result


class Trace(NamedTuple):
    calls: list[Call]
    is_composite: bool  # all its results are those of the calls


def trace_of(call: Call) -> Trace:
    recorder, tensors = _Recorder(call), copies_of(call.tensors, call.bench.device)
    returned = []

    def recorded(**arguments: Any) -> None:
        with recorder:
            returned.append(call.function(**arguments))

    recorder.remember(tensors)
    outs = {parameter.name for parameter in call.schema.parameters if parameter.is_out}
    pairs = zip(call.paths, tensors, strict=True)
    recorder.derived = _addresses([tensor for path, tensor in pairs if path[0] not in outs])
    call.invoke(tensors, recorded)
    recorder.compare(tensors + tensors_in(returned), must_be_known=True)
    # A kernel may well hand its own number to `fill_`.
    is_derived = _addresses(tensors_in(returned)) <= recorder.derived
    return Trace(recorder.calls, bool(recorder.calls) and is_derived and not recorder.computes)
