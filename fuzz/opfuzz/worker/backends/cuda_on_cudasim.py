"""The `cuda` backend as it is, with native/cudasim acting as its GPU."""

import ctypes

import torch
from msgspec.structs import replace

from opfuzz._protocol.device_traits import Checker, DeviceTraits
from opfuzz.worker.backends.cuda import Cuda
from opfuzz.worker.backends.cudasim import usable_simulator
from optriage.base.errors import CannotFuzz
from optriage.base.text import type_of_device

_NEEDS_A_GPU = Checker(missing="compute-sanitizer needs a real GPU")


class CudaOnCudasim(Cuda):
    def __init__(self, device: str) -> None:
        super().__init__(device)
        self.simulator: ctypes.PyDLL = usable_simulator()

    def traits(self) -> DeviceTraits:
        usual = super().traits()
        checkers = dict.fromkeys(usual.checkers, _NEEDS_A_GPU)
        return replace(usual, type=type_of_device(self.name), checkers=checkers)

    def is_void(self) -> bool:
        """Whether the simulator has given up on a call. It then refuses work until renewed."""
        return bool(self.simulator.cudasim_status().contents.why_void)

    def is_lost(self) -> bool:
        return not self.is_void() and super().is_lost() and not self.is_void()

    def _try_it(self) -> None:
        try:
            self._try_adding()
        except RuntimeError:
            if self.simulator.cudasim_last_launch_had_ptx():
                raise
            raise CannotFuzz(
                f"device {self.name} is not available to torch {torch.__version__}, which has no "
                "PTX; `make install-cuda` installs a torch that has"
            ) from None
