"""Runs a user's script under guard pages, and journals each operator call before it is made."""

import contextlib
import functools
import importlib
import os
import runpy
import sys
import traceback
import types
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from opfuzz._catalog.exclusions import has_side_effect_by_name
from opfuzz._native import cudasim, runtime
from opfuzz._protocol.trace import WatchedCall
from opfuzz.worker.backends.cudasim import Cudasim
from opfuzz.worker.operators.loading import load
from opfuzz.worker.process.journal import BUILD, CALL, PHASE, SLOT_BYTES, Journal
from opfuzz.worker.process.native_detectors import report_crashes, start_guards
from opfuzz.worker.record.capture import capture_exactly
from optriage.base.log import suppressed
from optriage.case.codec import pack
from optriage.evidence.outcome import Detectors

# At torch's own alignment: a script should fail only as it does for its author, but every time.
_MODE = runtime.mode_bits(Detectors(aligned=True))
_MOST_VALUES = (512, 16)  # the second for a call with many tensors
_OVERRIDE_CHECKS = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")


class _Notebook:
    def __init__(self, journal: Journal, folder: Path) -> None:
        self._journal, self._folder, self._libraries = journal, folder, 0

    def note(self, overload: Any, args: Any, kwargs: Any) -> None:
        if has_side_effect_by_name(overload.name()):
            return
        if len(libraries := torch.ops.loaded_libraries) != self._libraries:
            self._libraries = len(libraries)
            (self._folder / "libraries").write_text("\n".join(sorted(libraries)))
        self._journal.counters[PHASE] = BUILD
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            for most in _MOST_VALUES:
                case, device = capture_exactly(overload, args, kwargs, most)
                if case and len(packed := pack(WatchedCall(case, device))) <= SLOT_BYTES:
                    self._journal.begin(packed)
                    break
        self._journal.counters[PHASE] = CALL


class _Dispatched(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, notebook: _Notebook) -> None:
        super().__init__()
        self._notebook = notebook

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or its first call imports the compiler, which takes seconds

    def __torch_dispatch__(
        self, overload: Any, kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if isinstance(overload, torch._ops.OpOverload):
            self._notebook.note(overload, args, kwargs or {})
        return overload(*args, **kwargs or {})


@functools.cache
def _past_its_override_check(function: Any) -> Any:
    """A copy that runs its body under a mode, so that the mode sees the calls inside."""
    names = function.__globals__ | dict.fromkeys(_OVERRIDE_CHECKS, lambda *arguments: False)
    copy = types.FunctionType(
        function.__code__, names, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


@contextlib.contextmanager
def _heap_guarded() -> Iterator[None]:
    """Only during a call: imports and the script's own objects would use up the guarded slots."""
    if native := runtime.loaded():
        native.opfuzz_begin_call()
    try:
        yield
    finally:
        if native:
            native.opfuzz_end_call()
            native.opfuzz_begin_case(_MODE)


class _Written(TorchFunctionMode):  # type: ignore[misc]
    """Calls as the script makes them. A composite one is taken apart before it is dispatched."""

    def __init__(self, notebook: _Notebook) -> None:
        super().__init__()
        self._notebook = notebook

    def __torch_function__(
        self, function: Any, kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(function, "__module__", "") in (
            "torch.nn.functional",
            "torch.functional",
        ) and isinstance(function, types.FunctionType):
            with self:
                return _past_its_override_check(function)(*args, **kwargs)
        if "backward" in getattr(function, "__name__", ""):  # which imports this on first use
            importlib.import_module("torch.fx.experimental.symbolic_shapes")
        self._note(function, args, kwargs)
        with _heap_guarded():
            return function(*args, **kwargs)

    def _note(self, function: Any, args: Any, kwargs: Any) -> None:
        if isinstance(function, torch._ops.OpOverload):
            self._notebook.note(function, args, kwargs)
            return
        with suppressed(RuntimeError, AttributeError):  # it is no operator
            if not isinstance(packet := function, torch._ops.OpOverloadPacket):
                packet = getattr(torch.ops.aten, function.__name__)
            if not args and "input" in kwargs:
                args, kwargs = (kwargs["input"],), {k: v for k, v in kwargs.items() if k != "input"}
            name = torch._C._jit_resolve_packet(packet._qualified_op_name, *args, **kwargs)
            self._notebook.note(getattr(packet, name), args, kwargs)


def run_watched(
    folder: Path, script: str, loads: list[str], dispatched: Journal, written: Journal
) -> NoReturn:
    warnings.simplefilter("ignore")
    load(tuple(loads))
    if cudasim.loaded():
        Cudasim("cudasim").prepare()
    start_guards(allocation_limit=sys.maxsize)
    report_crashes(os.open(folder / "crash", os.O_WRONLY | os.O_CREAT))
    if native := runtime.loaded():
        native.opfuzz_find_stack_end()
        native.opfuzz_begin_case(_MODE)
    sys.argv, status = [script], 0
    sys.path.insert(0, os.path.dirname(os.path.abspath(script)))
    try:
        with _Dispatched(_Notebook(dispatched, folder)), _Written(_Notebook(written, folder)):
            runpy.run_path(script, run_name="__main__")
    except SystemExit as ending:
        status = ending.code if isinstance(ending.code, int) else ending.code is not None
    except BaseException as error:
        status = 1
        traceback.print_exc()
        (folder / "error").write_text(f"{type(error).__name__}: {error}", errors="replace")
    sys.stdout.flush()
    sys.stderr.flush()
    (folder / "ended").touch()
    os._exit(status % 256)
