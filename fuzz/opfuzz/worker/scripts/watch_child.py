"""Runs a user's script under guard pages, and journals each operator call before it is made."""

import importlib
import os
import runpy
import sys
import traceback
import warnings
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import torch

from opfuzz._catalog.exclusions import has_side_effect_by_name
from opfuzz._native import cudasim, runtime
from opfuzz._protocol.trace import WatchedCall
from opfuzz.worker.backends.cudasim import Cudasim
from opfuzz.worker.operators.loading import load
from opfuzz.worker.process.journal import BUILD, CALL, PHASE, SLOT_BYTES, Journal
from opfuzz.worker.process.native_detectors import report_crashes, start_guards
from opfuzz.worker.record.capture import capture_exactly
from opfuzz.worker.record.modes import DispatchedCalls, WrittenCalls
from optriage.case.codec import pack
from optriage.environment.loads import stored_loads
from optriage.evidence.outcome import Detectors

# At torch's own alignment: a script should fail only as it does for its author, but every time.
_MODE = runtime.mode_bits(Detectors(aligned=True))
_MOST_VALUES = (512, 16)  # the second for a call with many tensors


class _Notebook:
    def __init__(self, journal: Journal, folder: Path) -> None:
        self._journal, self._folder, self._libraries = journal, folder, 0

    def note(self, overload: Any, args: Any, kwargs: Any) -> None:
        if overload is None or has_side_effect_by_name(overload.name()):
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

    def call(self, overload: Any, args: Any, kwargs: Any, function: Any) -> Any:
        self.note(overload, args, kwargs)
        return function(*args, **kwargs)


def _guarded(notebook: _Notebook, overload: Any, args: Any, kwargs: Any, function: Any) -> Any:
    """Guards the heap for one call: imports and the script's objects would use up the slots."""
    if "backward" in getattr(function, "__name__", ""):  # which imports this on first use
        importlib.import_module("torch.fx.experimental.symbolic_shapes")
    notebook.note(overload, args, kwargs)
    if native := runtime.loaded():
        native.opfuzz_begin_call()
    try:
        return function(*args, **kwargs)
    finally:
        if native:
            native.opfuzz_end_call()
            native.opfuzz_begin_case(_MODE)


def run_watched(
    folder: Path, script: str, loads: list[str], dispatched: Journal, written: Journal
) -> NoReturn:
    warnings.simplefilter("ignore")
    if cudasim.loaded():
        Cudasim("cudasim").prepare_for_users_code(has_python=True)
    load(stored_loads(tuple(loads)))
    if cudasim.loaded():
        Cudasim("cudasim").prepare()
    start_guards(allocation_limit=sys.maxsize)
    report_crashes(os.open(folder / "crash", os.O_WRONLY | os.O_CREAT))
    if native := runtime.loaded():
        native.opfuzz_find_stack_end()
        native.opfuzz_begin_case(_MODE)
    sys.argv, status = [script], 0
    sys.path.insert(0, os.path.dirname(os.path.abspath(script)))
    as_written = WrittenCalls(partial(_guarded, _Notebook(written, folder)), public_too=True)
    try:
        with DispatchedCalls(_Notebook(dispatched, folder).call), as_written:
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
