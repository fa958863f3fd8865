"""CUDA on the simulated GPU of native/cudasim, which this process has started with."""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Iterator

import torch
from msgspec.structs import replace

from opfuzz._native import cudasim
from opfuzz._protocol.device_traits import DeviceTraits
from opfuzz.worker.backends import cpu_stand_in, triton_kernels
from opfuzz.worker.backends.cuda import Cuda
from optriage.base.errors import CannotFuzz
from optriage.base.log import suppressed
from optriage.evidence.outcome import Detectors

_CUDA_VERSIONS = ("12", "13")
_NO_PTX = {
    False: "this torch has no PTX, so only their host code is fuzzed. "
    "`make fuzz-cuda` installs a torch that has (see opfuzz's docs/install.md)",
    True: "this torch has no PTX, so the CPU computes their values for your operators",
}


def usable_simulator() -> ctypes.PyDLL:
    """Returns the simulator, not yet started. Raises CannotFuzz where torch cannot run on it."""
    if (torch.version.cuda or "").partition(".")[0] not in _CUDA_VERSIONS:
        raise CannotFuzz(
            f"cudasim needs a torch that is built for CUDA 12 or 13, and this is "
            f"{torch.__version__}; `make fuzz-cuda` installs one, as does `pip install torch` "
            "from PyPI in a new environment (see opfuzz's docs/install.md)"
        )
    simulator = cudasim.loaded()
    if simulator is None:
        raise CannotFuzz("cudasim has to be there when a process starts, and this one has none")
    # cuDNN is closed. Without it torch takes kernels of its own.
    torch._C._set_cudnn_enabled(False)
    return simulator


@functools.cache
def start_simulator() -> ctypes.PyDLL:
    simulator = usable_simulator()
    torch.cuda._is_in_bad_fork = lambda: False  # the simulator has no threads to lose
    torch.cuda.init()
    # Or, after a fork, autograd's threads for the two devices race to make a new pool.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
    return simulator


class Cudasim(Cuda):
    _has_ptx = True  # of this process's torch, once the device has started
    _has_stand_in = False

    def traits(self) -> DeviceTraits:
        return replace(
            super().traits(),
            type="cudasim",
            keeps_spare=False,
            environment={},  # opfuzz/_native/cudasim.py has it, since it is needed before this is
            checkers={},
            confirming_checker="",
            caps_host=True,
            guards_host=True,
            grace_seconds=0.05,
            default_jobs=None,
            without_kernels="" if self._has_ptx else _NO_PTX[self._has_stand_in],
        )

    def prepare(self) -> None:
        """Starts the device, which unlike a GPU can be done once for all children."""
        self._simulator = start_simulator()
        self._look_for_ptx()
        with self._unjudged():
            square = torch.ones(2, 2, device=self.device)
            torch.nn.functional.linear(square.mm(square), square, square[0])
        if "triton" in sys.modules:
            triton_kernels.warm_up()
        # These load NVRTC, and torch's library for linear algebra.
        for load in (torch.special.i1, torch.linalg.cholesky):
            with self._unjudged():
                load(square)

    def prepare_for_users_code(self, has_python: bool) -> None:
        self._simulator = start_simulator()
        self._look_for_ptx()
        if not self._has_ptx:
            Cudasim._has_stand_in = cpu_stand_in.install() is not None
        if has_python:
            triton_kernels.install()

    @contextlib.contextmanager
    def _unjudged(self) -> Iterator[None]:
        status = self._simulator.cudasim_status().contents
        self._simulator.cudasim_report_to(ctypes.byref(status), False)
        with suppressed(RuntimeError):
            yield
        self._simulator.cudasim_report_to(ctypes.byref(status), True)
        self._simulator.cudasim_begin_call(cudasim.NO_BUDGET, Detectors().poison)

    def start(self, memory_bytes: int) -> None:
        self._simulator = start_simulator()

    def synchronize(self) -> None:
        """Raises what a GPU would leave to the next call. There is nothing to wait for."""
        if error := self._simulator.cudaGetLastError():
            raise RuntimeError(f"CUDA error: {self._simulator.cudaGetErrorString(error).decode()}")

    def count(self) -> int:
        return 1  # the second device is for the calls that look for a launch on the wrong one

    def held_bytes(self) -> int:
        return 0  # it is on the heap, which has a meter of its own

    def is_lost(self) -> bool:
        return False

    def _try_it(self) -> None:
        """Runs no kernel, since the user may have switched them off."""
        self._simulator = start_simulator()
        sent = torch.arange(4.0)
        assert torch.equal(sent.to(self.device).cpu(), sent), "it loses what is copied to it"
        self._look_for_ptx()

    def _look_for_ptx(self) -> None:
        ran_kernels = self._simulator.cudasim_run_kernels(False)
        with self._unjudged():
            torch.ones(1, device=self.device)
        self._simulator.cudasim_run_kernels(ran_kernels)
        Cudasim._has_ptx = self._simulator.cudasim_last_launch_had_ptx()
