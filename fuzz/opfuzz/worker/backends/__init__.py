"""Backends. Each is one file and one line of _BACKENDS."""

import torch

from opfuzz.worker.backends.base import Backend
from opfuzz.worker.backends.cpu import Cpu
from opfuzz.worker.backends.cuda import Cuda
from opfuzz.worker.backends.cuda_on_cudasim import CudaOnCudasim
from opfuzz.worker.backends.cudasim import Cudasim
from opfuzz.worker.backends.meta import Meta
from opfuzz.worker.backends.mps import Mps
from opfuzz.worker.backends.private_use import PrivateUse
from optriage.base.errors import CannotFuzz
from optriage.base.text import type_of_device
from optriage.environment.devices import BUILT_IN_DEVICES, CUDA_ON_CUDASIM, profile_of
from optriage.environment.loads import Loads, is_library

_BACKENDS: dict[str, type[Backend]] = {
    "cpu": Cpu,
    "meta": Meta,
    "cuda": Cuda,
    "cudasim": Cudasim,
    CUDA_ON_CUDASIM: CudaOnCudasim,
    "mps": Mps,
}


def backend_for(device: str) -> Backend:
    """Returns a backend, not yet started. Call it after the loads, which may register it."""
    kind = type_of_device(device)
    if kind in _BACKENDS:
        return _BACKENDS[kind](device)
    if kind == torch._C._get_privateuse1_backend_name():
        return PrivateUse(device)
    raise CannotFuzz(
        f"device {device} is not available: opfuzz knows {', '.join(BUILT_IN_DEVICES)}, "
        "and any PrivateUse1 device that a --load registers"
    )


def prepare_for(loads: Loads, device: str, has_harness: bool = False) -> None:
    """Readies a simulated device for code that may use it as soon as it is loaded."""
    if profile_of(device).sees_accesses and (loads or has_harness):
        has_python = has_harness or not all(map(is_library, loads.sources))
        backend_for(device).prepare_for_users_code(has_python)
