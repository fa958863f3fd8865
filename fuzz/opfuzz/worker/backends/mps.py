"""Metal Performance Shaders, on a Mac."""

import os
import platform
import resource

import torch

from opfuzz._protocol.device_traits import Checker, DeviceTraits
from opfuzz.worker.backends.base import COMPOSITE_KEYS, Backend
from optriage.case.dtypes import DTYPES

_GUARD_MALLOC = "/usr/lib/libgmalloc.dylib"
_LACKED_DTYPES = ("float64", "complex128")  # Metal has no doubles


def _peak_resident_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # macOS counts bytes


def _is_dispatch_key(name: str) -> bool:
    try:
        torch._C._dispatch_has_kernel_for_dispatch_key("aten::clone", name)
    except (RuntimeError, TypeError):  # this torch is too old for it
        return False
    return True


class Mps(Backend):
    _most_resident_bytes = 0

    def traits(self) -> DeviceTraits:
        sparse_keys = [*filter(_is_dispatch_key, ("SparseMPS", "SparseCsrMPS"))]
        return DeviceTraits(
            type="mps",
            own_keys=("MPS", *sparse_keys),
            layouts=("sparse",) if sparse_keys else (),
            borrowed_keys=COMPOSITE_KEYS,
            dtypes=tuple(name for name in DTYPES if name not in _LACKED_DTYPES),
            start="spawn",  # Objective-C does not survive a fork
            keeps_spare=True,
            environment={
                "PYTORCH_ENABLE_MPS_FALLBACK": None,  # or the CPU is compared with itself
                "PYTORCH_MPS_FAST_MATH": None,
                "PYTORCH_MPS_LOW_WATERMARK_RATIO": "0.0",  # it may not exceed the cap
            },
            checkers={
                "validation": Checker(
                    environment={
                        "MTL_SHADER_VALIDATION": "1",
                        "MTL_SHADER_VALIDATION_REPORT_TO_STDERR": "1",
                    }
                ),
                "gmalloc": Checker(
                    environment={
                        "DYLD_INSERT_LIBRARIES": _GUARD_MALLOC,  # in place of our runtime
                        "MALLOC_PERMIT_INSANE_REQUESTS": "1",
                    },
                    missing="" if os.path.exists(_GUARD_MALLOC) else f"there is no {_GUARD_MALLOC}",
                    guards_heap=True,
                ),
            },
            confirming_checker="validation",
            caps_host=False,
            guards_host_tensors=False,  # Metal reads and writes them in place, at aligned offsets
            grace_seconds=10,
            default_jobs=1,
        )

    def start(self, memory_bytes: int) -> None:
        torch.ones(1, device=self.device).cpu()
        if recommended := getattr(torch.mps, "recommended_max_memory", None):
            torch.mps.set_per_process_memory_fraction(min(1.0, memory_bytes / recommended()))
        else:
            torch.mps.set_per_process_memory_fraction(0.5)
        self._most_resident_bytes = _peak_resident_bytes() + memory_bytes

    def synchronize(self) -> None:
        torch.mps.synchronize()

    def held_bytes(self) -> int:
        return int(torch.mps.current_allocated_memory())

    def has_grown(self) -> bool:
        """Whether the process has grown too far. torch's counters miss the graph cache."""
        return _peak_resident_bytes() > self._most_resident_bytes

    def hardware(self) -> str:
        return f"{platform.machine()}, macOS {platform.mac_ver()[0]}"  # MPSGraph ships with macOS

    def _try_it(self) -> None:
        assert torch.backends.mps.is_available(), "it has no MPS, or this is no Mac"
        assert (torch.ones(2, device=self.device) + 1).tolist() == [2, 2], "it cannot add"
