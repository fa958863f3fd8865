"""Any PrivateUse1 device, as far as its module (torch.NAME) tells how to drive it."""

from typing import Any

import torch

from opfuzz._protocol.device_traits import Checker, DeviceTraits
from opfuzz.worker.backends import idle_gpus
from opfuzz.worker.backends.base import COMPOSITE_KEYS, Backend
from optriage.base.log import suppressed
from optriage.base.text import type_of_device


class PrivateUse(Backend):
    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._type = type_of_device(device)
        self._module: Any = getattr(torch, self._type, None)
        self._wait = getattr(self._module, "synchronize", lambda: None)
        self._can_fill = False

    def traits(self) -> DeviceTraits:
        falls_back = torch._C._dispatch_has_backend_fallback(torch._C.DispatchKey.PrivateUse1)
        settings = getattr(self._module, "opfuzz", {})
        checkers = {
            name: Checker(environment=environment)
            for name, environment in settings.get("checkers", {}).items()
        }
        on_host = settings.get("runs_on_host", False)
        return DeviceTraits(
            type=self._type,
            own_keys=("PrivateUse1",),
            borrowed_keys=(*COMPOSITE_KEYS, *(["CPU"] if falls_back else [])),
            owns_composites=False,
            keeps_spare=True,
            environment=idle_gpus.FORKS_MAY_ASK,
            checkers=checkers,
            confirming_checker=next(iter(checkers), ""),
            caps_host=on_host,
            grace_seconds=0.2 if on_host else 10,
        )

    def prepare(self) -> None:
        if getattr(self._module, "opfuzz", {}).get("runs_on_host"):  # any other may rest on CUDA
            idle_gpus.hide_cuda()

    def start(self, memory_bytes: int) -> None:
        index = torch.device(self.device).index
        if index is not None and hasattr(self._module, "set_device"):
            self._module.set_device(index)
        torch.ones(1).to(self.device).cpu()
        with suppressed(RuntimeError):
            torch.ones(1, device=self.device)
            self._can_fill = True
        idle_gpus.ask_before_calls()

    def synchronize(self) -> None:
        self._wait()
        if self._can_fill:  # as on CUDA, it may take another launch to show that one has failed
            torch.ones(1, device=self.device)

    def count(self) -> int:
        return int(getattr(self._module, "device_count", lambda: 1)())

    def held_bytes(self) -> int:
        return int(getattr(self._module, "memory_allocated", int)())

    def hardware(self) -> str:
        return str(getattr(self._module, "get_device_name", lambda: self._type)())
