"""Runs recorded public calls, and writes a route for each operator that they lead to.

Run it as a module, with the `FOLDER` that they were recorded in.
"""

import contextlib
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace

from opfuzz.worker.call.arguments import Builder
from opfuzz.worker.call.public_call import call_public
from opfuzz.worker.call.results import tensors_by_path, tensors_in
from opfuzz.worker.operators.public_functions import public_functions
from opfuzz.worker.process.limits import forbid_core_dumps
from opfuzz.worker.record.capture import capture, small_forms
from opfuzz.worker.record.modes import DispatchedCalls
from optriage.base.errors import InputError
from optriage.base.log import suppressed
from optriage.case.codec import case_from_json, to_json
from optriage.case.model import Case, Route
from optriage.case.public_spellings import with_backward
from optriage.case.route_links import route_between

_CALLS_PER_FORK, _SECONDS_PER_CALL = 200, 60
_KEYS = {torch.strided: "CPU", torch.sparse_coo: "SparseCPU", torch.sparse_csr: "SparseCsrCPU"}
_COMPOSITE = "CompositeExplicitAutograd", "CompositeImplicitAutograd"


def _memory(tensor: Any) -> object:
    is_dense = tensor.layout == torch.strided and not tensor.is_nested
    return (is_dense and tensor.untyped_storage().data_ptr()) or ("object", id(tensor))


def _kernel_key(overload: Any, tensors: list[Any]) -> Any:
    """Gives the dispatch key of a call's kernel, or None unless that is plain to see."""
    if any(t.is_nested or t.is_quantized or t.is_conj() or t.is_neg() for t in tensors):
        return None
    layouts = {tensor.layout for tensor in tensors}
    layouts = layouts - {torch.strided} or layouts
    name = _KEYS.get(layouts.pop()) if len(layouts) == 1 else None
    keys = (getattr(torch._C.DispatchKey, key) for key in ((name, *_COMPOSITE) if name else ()))
    return next(filter(overload.has_kernel_for_dispatch_key, keys), None)


def _with_most_gradients(call: Case) -> list[Case]:
    def order(one: Case) -> tuple[int, bool]:
        assert one.via
        return -len(one.via.gradients), one.via.first_result

    return sorted(with_backward(call), key=order)


class _Tracer:
    def __init__(self, needless: set[str]) -> None:
        """Prepares to trace. The operators in `needless` get no route."""
        self._needless, self._builder = needless, Builder("cpu")

    def _run(self, call: Case, arguments: dict[str, Any]) -> None:
        result = call_public(call, **arguments)
        if call.backward:
            result.backward()

    def returns(self, call: Case) -> bool:
        with suppressed(Exception):
            self._run(call, self._builder.arguments(call))
            return True
        return False

    def _trace(self, call: Case, routes: dict[str, Case]) -> None:
        """Adds a route for each new operator, also for those that other kernels call."""
        arguments = self._builder.arguments(call)
        ours = {_memory(t): path for path, t in reversed([*tensors_by_path(arguments)])}

        def note(overload: Any, args: Any, kwargs: Any) -> None:
            inner = capture(overload, args, kwargs)
            if inner is None or call.via is None:
                return
            names = (argument.name for argument in overload._schema.arguments)
            theirs = tensors_by_path(dict(zip(names, args, strict=False)) | kwargs)
            shared = {path: ours[_memory(t)] for path, t in theirs if _memory(t) in ours}
            route: Route = route_between(call, inner, shared)
            via = replace(call.via, route=replace(route, direct=route.direct and not call.backward))
            if route.links:
                routes[inner.operator] = replace(call, operator=inner.operator, via=via)

        def around(overload: Any, args: Any, kwargs: Any, run: Any) -> Any:
            if overload is None:
                return run(*args, **kwargs)
            if overload._schema.name not in self._needless and overload.name() not in routes:
                note(overload, args, kwargs)
            key = _kernel_key(overload, tensors_in([args, [*kwargs.values()]]))
            if key is None or overload.is_view:
                return run(*args, **kwargs)
            with mode:
                return overload._op_dk(key, *args, **kwargs)

        with suppressed(Exception), (mode := DispatchedCalls(around)):
            self._run(call, arguments)

    def routes(self, recorded: Case) -> Iterator[Case]:
        call = next(filter(self.returns, small_forms(recorded)), None)
        if call is None:
            return
        routes: dict[str, Case] = {}
        # Composite operators are seen whole only in inference mode.
        for mode in (contextlib.nullcontext, torch.inference_mode):
            with mode():
                self._trace(call, routes)
        if differentiated := next(filter(self.returns, _with_most_gradients(call)), None):
            self._trace(differentiated, routes)
        yield from routes.values()


def _recorded(folder: Path) -> list[Case]:
    lines = {line for file in folder.glob("*.public") for line in file.read_text().split("\n")}
    calls = []
    for line in sorted(lines):
        with suppressed(InputError):  # a process may have died in mid-line
            calls.append(case_from_json(line))
    return calls


def main(folder: Path) -> None:
    warnings.simplefilter("ignore")
    forbid_core_dumps()
    torch.set_num_threads(1)
    # A function that is not written in Python passes its operator anything, and is found by name.
    tracer = _Tracer({one.operator for one in public_functions() if one.parameters is None})
    calls = _recorded(folder)
    # In forks, so that a call that crashes or hangs costs only the rest of its group.
    for start in range(0, len(calls), _CALLS_PER_FORK):
        if (pid := os.fork()) == 0:
            try:
                with (folder / f"{start:08}.routes").open("w") as file:
                    for call in calls[start : start + _CALLS_PER_FORK]:
                        signal.alarm(_SECONDS_PER_CALL)
                        file.writelines(f"{to_json(route)}\n" for route in tracer.routes(call))
                        file.flush()
            finally:
                os._exit(0)
        os.waitpid(pid, 0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
