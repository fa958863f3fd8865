"""Finds the native runtime, preloads it into new processes, and calls it from inside them."""

import ctypes
import functools
import importlib.resources
import os
from collections.abc import Mapping
from pathlib import Path

from optriage.environment.loads import is_sanitizer
from optriage.evidence.outcome import Detectors

_FILE_NAME = "libopfuzz_runtime.so"

# Mirrors of the enums in native/runtime/runtime.h.
_GUARD_TENSORS, _GUARD_HEAP, _GUARD_START, _GUARD_FREED, _GUARD_ALIGNED = 1, 2, 4, 8, 16
_POISON_SHIFT = 8
SAW_NEW_BLOCKS, SAW_FAILED_ALLOCATION, SAW_DAMAGED_PADDING, SAW_FULL_POOL = 1, 2, 4, 8
OWNER_HEAP, OWNER_TENSOR = -2, -1
UNNAMED_ARGUMENTS = 1 << 20  # tensors numbered from here on belong to no argument

_POINTER, _SIZE, _INT = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_SIGNATURES: dict[str, tuple[type | None, list[type]]] = {
    "opfuzz_prepare_guards": (ctypes.c_bool, [_SIZE]),
    "opfuzz_is_guarded": (ctypes.c_bool, [_POINTER]),
    "opfuzz_guarded_bytes": (_SIZE, []),
    "opfuzz_fill_argument": (None, [_POINTER, _SIZE, ctypes.c_char_p, _SIZE, _INT]),
    "opfuzz_report_crashes": (ctypes.c_bool, [_INT, _POINTER]),
    "opfuzz_cover": (ctypes.c_bool, [ctypes.c_char_p, _POINTER, _SIZE, _POINTER]),
    "opfuzz_record_coverage": (None, [ctypes.c_bool]),
}


def library_path() -> Path | None:
    """Locates the runtime. The wheel has none anywhere but on Linux with glibc."""
    file = importlib.resources.files("opfuzz._native") / _FILE_NAME
    return Path(str(file)) if file.is_file() else None


def preloading(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment, changed so that a new process starts with the runtime in place."""
    return with_preload(environment, library_path())


def with_preload(environment: Mapping[str, str], path: Path | None) -> dict[str, str]:
    changed = dict(environment)
    if path is None:
        return changed
    # LD_PRELOAD splits at spaces, so the folder goes where they are allowed.
    folders = [str(path.parent), environment.get("LD_LIBRARY_PATH")]
    libraries = [path.name, *environment.get("LD_PRELOAD", "").split(os.pathsep)]
    libraries.sort(key=lambda name: not is_sanitizer(name))  # which has to own malloc
    for name, entries in (("LD_LIBRARY_PATH", folders), ("LD_PRELOAD", libraries)):
        changed[name] = os.pathsep.join(filter(None, entries))
    return changed


def not_preloading(environment: Mapping[str, str]) -> dict[str, str]:
    others = [n for n in environment.get("LD_PRELOAD", "").split(os.pathsep) if n != _FILE_NAME]
    return {**environment, "LD_PRELOAD": os.pathsep.join(others)}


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


@functools.cache
def mode_bits(detectors: Detectors) -> int:
    if detectors.guard == "off":
        return 0
    side = {"end": 0, "start": _GUARD_START, "freed": _GUARD_FREED}[detectors.guard]
    aligned = _GUARD_ALIGNED if detectors.aligned else 0
    return _GUARD_TENSORS | _GUARD_HEAP | side | aligned | detectors.poison << _POISON_SHIFT


def tensor_guard_bits(detectors: Detectors) -> int:
    """Gives a cheaper mode, for code that may only not do harm: no heap block is guarded."""
    return mode_bits(detectors) and mode_bits(detectors) & ~_GUARD_HEAP | _GUARD_ALIGNED
