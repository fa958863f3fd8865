"""Finds the native runtime, preloads it into new processes, and calls it from inside them."""

import ctypes
import functools
import importlib.resources
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from optriage.environment.loads import is_sanitizer
from optriage.evidence.outcome import Detectors

_ON_MAC = sys.platform == "darwin"
_FILE_NAME = "libopfuzz_runtime" + (".dylib" if _ON_MAC else ".so")
_PRELOADED = "DYLD_INSERT_LIBRARIES" if _ON_MAC else "LD_PRELOAD"

# The parts that self_test.py tries, and the variable that tells a process which of them failed.
RUNTIME, GUARDS, CRASH_REPORTS = "runtime", "guards", "crash reports"
COVERAGE, MEMORY_CAP = "coverage", "memory cap"
SWITCHED_OFF = "OPFUZZ_RUNTIME_WITHOUT"

# Mirrors of the enums in native/runtime/runtime.h.
_GUARD_TENSORS, _GUARD_HEAP, _GUARD_START, _GUARD_FREED, _GUARD_ALIGNED = 1, 2, 4, 8, 16
_GUARD_PADDING, _POISON_SHIFT = 32, 8
SAW_NEW_BLOCKS, SAW_FAILED_ALLOCATION, SAW_DAMAGED_PADDING, SAW_FULL_POOL = 1, 2, 4, 8
OWNER_HEAP, OWNER_TENSOR = -2, -1
UNNAMED_ARGUMENTS = 1 << 20  # tensors numbered from here on belong to no argument

_Result = TypeVar("_Result")
_POINTER, _SIZE, _INT = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_SIGNATURES: dict[str, tuple[type | None, list[type]]] = {
    "opfuzz_prepare_guards": (ctypes.c_bool, [_SIZE]),
    "opfuzz_cap_footprint": (ctypes.c_bool, [_SIZE]),
    "opfuzz_is_guarded": (ctypes.c_bool, [_POINTER]),
    "opfuzz_guarded_bytes": (_SIZE, []),
    "opfuzz_fill_argument": (None, [_POINTER, _SIZE, ctypes.c_char_p, _SIZE, _INT]),
    "opfuzz_report_crashes": (ctypes.c_bool, [_INT, _POINTER]),
    "opfuzz_call_uncaught": (ctypes.py_object, [_POINTER, ctypes.py_object]),
    "opfuzz_cover": (ctypes.c_bool, [ctypes.c_char_p, _POINTER, _SIZE, _POINTER]),
    "opfuzz_record_coverage": (None, [ctypes.c_bool]),
    "opfuzz_watch_places": (ctypes.c_bool, [ctypes.c_char_p, _POINTER, _SIZE]),
    "opfuzz_watch_into": (None, [_POINTER]),
}


def library_path() -> Path | None:
    """Locates the runtime. It is built on Linux with glibc, and on macOS on Apple silicon."""
    file = importlib.resources.files("opfuzz._native") / _FILE_NAME
    return Path(str(file)) if file.is_file() else None


def with_preload(environment: Mapping[str, str], path: Path | None) -> dict[str, str]:
    """Returns the environment, changed so that a new process starts with a library in place."""
    changed = dict(environment)
    if path is None:
        return changed
    if _ON_MAC:
        libraries = [str(path), *environment.get(_PRELOADED, "").split(os.pathsep)]
        return changed | {_PRELOADED: os.pathsep.join(filter(None, dict.fromkeys(libraries)))}
    # LD_PRELOAD splits at spaces, so the folder goes where they are allowed.
    folders = [str(path.parent), environment.get("LD_LIBRARY_PATH")]
    libraries = [path.name, *environment.get("LD_PRELOAD", "").split(os.pathsep)]
    libraries.sort(key=lambda name: not is_sanitizer(name))  # which has to own malloc
    for name, entries in (("LD_LIBRARY_PATH", folders), ("LD_PRELOAD", libraries)):
        changed[name] = os.pathsep.join(filter(None, entries))
    return changed


def not_preloading(environment: Mapping[str, str]) -> dict[str, str]:
    libraries = environment.get(_PRELOADED, "").split(os.pathsep)
    others = [library for library in libraries if os.path.basename(library) != _FILE_NAME]
    return {**environment, _PRELOADED: os.pathsep.join(others)}


def keep_from_other_programs() -> None:
    """Has only those processes preload it that are given `os.environ` explicitly, as ours are.

    Apple's programs, such as a compiler that a load starts, are arm64e, and dyld ends one rather
    than leave out a library of another kind.
    """
    if _ON_MAC and loaded():
        os.unsetenv(_PRELOADED)


@functools.cache
def loaded() -> ctypes.PyDLL | None:
    """Returns the runtime, if it is preloaded. A PyDLL keeps the GIL, which costs less."""
    process = ctypes.PyDLL(None)
    if not hasattr(process, "opfuzz_begin_case"):
        return None
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(process, name)
        function.restype, function.argtypes = result, arguments
    return process


def loaded_for(part: str) -> ctypes.PyDLL | None:
    """Returns the runtime, if it is preloaded and that part has passed its self-test."""
    return None if part in os.environ.get(SWITCHED_OFF, "").split(",") else loaded()


def call_uncaught(function: Callable[[], _Result]) -> _Result:
    """Calls a function so that no caller can catch a C++ exception that escapes from it."""
    if native := loaded():
        result: _Result = native.opfuzz_call_uncaught(
            ctypes.pythonapi.PyObject_CallNoArgs, function
        )
        return result
    return function()


@functools.cache
def mode_bits(detectors: Detectors) -> int:
    if detectors.guard == "off":
        return 0
    side = {"end": 0, "start": _GUARD_START, "freed": _GUARD_FREED}[detectors.guard]
    aligned = _GUARD_ALIGNED | _GUARD_PADDING if detectors.aligned else 0
    return _GUARD_TENSORS | _GUARD_HEAP | side | aligned | detectors.poison << _POISON_SHIFT


def heap_guard_bits(detectors: Detectors) -> int:
    """Gives a mode in which tensors stay where torch puts them."""
    return mode_bits(detectors) & ~_GUARD_TENSORS


def tensor_guard_bits(detectors: Detectors) -> int:
    """Gives a cheaper mode, for code that may only not do harm: no heap block is guarded."""
    unwanted = _GUARD_HEAP | _GUARD_PADDING
    return mode_bits(detectors) and mode_bits(detectors) & ~unwanted | _GUARD_ALIGNED
