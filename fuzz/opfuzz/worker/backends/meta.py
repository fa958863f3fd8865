"""The meta device: shapes and dtypes without values, as torch.compile and export rely on."""

import importlib

import torch

from opfuzz._generation.pools import COMMON_DTYPES
from opfuzz._protocol.device_traits import DeviceTraits
from opfuzz.worker.backends import idle_gpus
from opfuzz.worker.backends.base import COMPOSITE_KEYS, Backend
from optriage.base.log import suppressed


class Meta(Backend):
    def traits(self) -> DeviceTraits:
        return DeviceTraits(
            type="meta",
            own_keys=("Meta",),
            borrowed_keys=COMPOSITE_KEYS,
            # It stands for every device, and they differ on the rarer dtypes.
            dtypes=tuple(dict.fromkeys((*COMMON_DTYPES, "int16", "complex128"))),
            has_values=False,
            owns_composites=False,
            environment=idle_gpus.FORKS_MAY_ASK,
            # Most of its kernels are Python, whose allocations would fill the guarded slots.
            guards_host=False,
            grace_seconds=0.3,
        )

    def prepare(self) -> None:
        idle_gpus.hide_cuda()
        # Its kernels import these on first use, which takes seconds.
        for module in ("torch._dynamo", "torch.fx.experimental.symbolic_shapes"):
            with suppressed(ImportError):
                importlib.import_module(module)

    def start(self, memory_bytes: int) -> None:
        idle_gpus.ask_before_calls()

    def is_lost(self) -> bool:
        return False

    def _try_it(self) -> None:
        torch.empty(1, device="meta")
