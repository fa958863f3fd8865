"""Backends. Each is one file and one line of _BACKENDS."""

import torch

from opfuzz.worker._backends.base import Backend
from opfuzz.worker._backends.cpu import Cpu
from opfuzz.worker._backends.cuda import Cuda
from opfuzz.worker._backends.cudasim import Cudasim
from opfuzz.worker._backends.meta import Meta
from opfuzz.worker._backends.mps import Mps
from opfuzz.worker._backends.private_use import PrivateUse
from optriage._devices import BUILT_IN_DEVICES
from optriage._errors import CannotFuzz
from optriage._text import type_of_device

_BACKENDS: dict[str, type[Backend]] = {
    "cpu": Cpu,
    "meta": Meta,
    "cuda": Cuda,
    "cudasim": Cudasim,
    "mps": Mps,
}


def backend_for(device: str) -> Backend:
    """Call after the loads, one of which may register the device. It is not started yet."""
    kind = type_of_device(device)
    if kind in _BACKENDS:
        return _BACKENDS[kind](device)
    if kind == torch._C._get_privateuse1_backend_name():
        return PrivateUse(device)
    raise CannotFuzz(
        f"device {device} is not available: opfuzz knows {', '.join(BUILT_IN_DEVICES)}, "
        "and any PrivateUse1 device that a --load registers"
    )
