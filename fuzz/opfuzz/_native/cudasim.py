"""Finds the simulated GPU of native/cudasim, preloads it into new processes, and calls it there."""

import ctypes
import functools
import importlib.resources
import os
import platform
import re
from collections.abc import Mapping
from pathlib import Path

from opfuzz._files.cache import cache_folder
from opfuzz._native.runtime import with_preload
from optriage.base.log import log, suppressed
from optriage.base.text import type_of_device
from optriage.environment.devices import CUDA_ON_CUDASIM, DeviceProfile

FILE_NAME = "libcudasim.so"
WITHOUT_KERNELS = "OPFUZZ_CUDASIM_WITHOUT_KERNELS"
_LIKE_A_GPU = "OPFUZZ_CUDASIM_LIKE_A_GPU"
_IN_PLACE_OF_CUDA = "OPFUZZ_SIMULATE_CUDA"

# Mirrors of native/cudasim/device/status.h and memory.h. The runtime's SAW_ bits are events too.
FAULT, VOIDED, SKIPPED_KERNEL, REFUSED_LAUNCH = 16, 32, 64, 128
HAZARD, SAMPLED, LAUNCHED = 256, 512, 1024
IN_HOST_CODE, INTERPRETING, PREPARING = range(3)
DEVICE_ADDRESSES = range(0x3000_0000_0000, 0x5000_0000_0000)
OVER_BUDGET = "it is over the budget"
OTHER_RUNTIME = "it uses a static runtime"
NO_BUDGET = 1 << 62
# Kernel blocks are known by a hash. A campaign reaches about a tenth as many.
COVERAGE_BYTES = 1 << 21


class Status(ctypes.Structure):
    _fields_ = (
        ("events", ctypes.c_int64),
        ("activity", ctypes.c_int64),
        ("reason", ctypes.c_char * 112),
    )

    @property
    def why_void(self) -> str:
        """Says why the call could not be simulated, if so. A fault that came before stands."""
        is_void = self.events & (VOIDED | FAULT) == VOIDED
        return str(self.reason.decode(errors="replace")) if is_void else ""


def why_unchecked(events: int, why_void: str, has_failed: bool) -> str:
    """Says why a script's ending tells nothing about its kernels, if that is so."""
    if events & VOIDED and not events & FAULT:
        return why_void
    if events & SKIPPED_KERNEL and not has_failed:
        return "kernels were skipped"
    is_partial = events & SAMPLED and not has_failed
    return "only a few blocks of a huge launch ran" if is_partial else ""


_POINTER, _SIZE, _INT = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_SIGNATURES: dict[str, tuple[type | None, list[type]]] = {
    "cudasim_begin_call": (None, [ctypes.c_int64, _INT]),
    "cudasim_begin_stand_in": (ctypes.c_bool, []),
    "cudasim_check_result": (ctypes.c_bool, [_POINTER, _SIZE]),
    "cudasim_compiling": (None, [ctypes.c_bool]),
    "cudasim_end_stand_in": (None, [ctypes.c_bool]),
    "cudasim_equals": (ctypes.c_bool, [_POINTER, _SIZE, _POINTER]),
    "cudasim_fill_argument": (None, [_POINTER, _SIZE, ctypes.c_char_p, _SIZE, _INT]),
    "cudasim_instructions": (ctypes.c_uint64, []),
    "cudasim_last_launch_had_ptx": (ctypes.c_bool, []),
    "cudasim_limit_requests": (None, [_SIZE]),
    "cudasim_needs_stand_in": (ctypes.c_bool, []),
    "cudasim_read": (_INT, [_POINTER, _SIZE, _POINTER, ctypes.c_bool]),
    "cudasim_record_coverage": (None, [_POINTER, ctypes.c_uint32]),
    "cudasim_renew": (None, [ctypes.c_int64]),
    "cudasim_report_to": (None, [_POINTER, ctypes.c_bool]),
    "cudasim_reserve_from": (None, [_SIZE]),
    "cudasim_run_kernels": (ctypes.c_bool, [ctypes.c_bool]),
    "cudasim_status": (ctypes.POINTER(Status), []),
    "cudasim_take_launches": (ctypes.c_char_p, []),
    "cudasim_write": (None, [_POINTER, _SIZE, _POINTER, _POINTER, _POINTER]),
    "cudaGetErrorString": (ctypes.c_char_p, [_INT]),
}


def library_path() -> Path | None:
    """Locates the simulator. The wheel has none anywhere but on Linux with glibc."""
    file = importlib.resources.files("opfuzz._native") / FILE_NAME
    return Path(str(file)) if file.is_file() else None


def why_unavailable() -> str | None:
    """Says why the simulator cannot run here, with any torch."""
    if library_path() is None:
        return "cudasim runs only on Linux with glibc; install opfuzz there, or in such a container"
    if platform.machine() == "x86_64":
        features = Path("/proc/cpuinfo").read_text()
        if not all(re.search(rf"\b{name}\b", features) for name in ("avx2", "fma", "bmi2")):
            return "cudasim needs a processor with AVX2"
    try:
        ctypes.CDLL("liblz4.so.1")
    except OSError:
        return "cudasim needs liblz4; install your system's package (liblz4-1 or lz4-libs)"
    return None


@functools.cache
def _drop_cut_kernels(folder: Path) -> None:
    """Removes half-written kernels from torch's cache, which it would trust."""
    for file in folder.iterdir():
        is_being_written = "_tmp_" in file.name
        if not is_being_written and not file.read_bytes().rstrip(b"\0\n").endswith(b"\n}"):
            log.warning("%s is damaged, and is made again", file)
            file.unlink()


def device_meant(device: str) -> str:
    """Gives the name that marks findings as simulated, where `cuda` is to be the simulator."""
    is_asked_for = os.environ.get(_IN_PLACE_OF_CUDA, "") not in ("", "0")
    if type_of_device(device) == "cuda" and (is_asked_for or loaded()):
        return CUDA_ON_CUDASIM + device.removeprefix("cuda")
    return device


def preloading(environment: Mapping[str, str], profile: DeviceProfile) -> dict[str, str]:
    """Returns the environment, changed so that CUDA in a new process is the simulated one."""
    compiled = cache_folder() / "cudasim-kernels"  # PTX, which a real GPU's cache must not get
    with suppressed(OSError):  # torch then compiles each time
        os.makedirs(compiled, exist_ok=True)
        _drop_cut_kernels(compiled)
    uncached = "PYTORCH_NO_CUDA_MEMORY_CACHING"  # each tensor is an allocation of its own size
    unwanted = ["CUDA_VISIBLE_DEVICES", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"]
    unwanted += uncached, _LIKE_A_GPU
    changed = {name: value for name, value in environment.items() if name not in unwanted} | {
        uncached if profile.sees_accesses else _LIKE_A_GPU: "1",
        "PYTORCH_KERNEL_CACHE_PATH": str(compiled),
        "PYTORCH_NVML_BASED_CUDA_CHECK": "0",
        "TORCH_DISABLE_NATIVE_JIT": "1",
        # No product uses them, and the usual size is more than a call may ask for.
        "CUBLAS_WORKSPACE_CONFIG": ":16:8",
        "CUBLASLT_WORKSPACE_SIZE": "128",
    }
    return with_preload(changed, library_path())


@functools.cache
def loaded() -> ctypes.PyDLL | None:
    """Returns the simulator, if this process started with it."""
    process = ctypes.PyDLL(None)
    return with_signatures(process) if hasattr(process, "cudasim_begin_call") else None


@functools.cache
def seeing_accesses() -> ctypes.PyDLL | None:
    """Does as `loaded`, unless the simulator acts as a GPU, which is told nothing of tensors."""
    return None if _LIKE_A_GPU in os.environ else loaded()


def with_signatures(library: ctypes.PyDLL) -> ctypes.PyDLL:
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library
