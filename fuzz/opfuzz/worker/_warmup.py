"""Does once, in the parent, the lazy set-up that every forked child would otherwise repeat."""

import contextlib
import importlib

import torch

from opfuzz._generation.pools import patterns
from optriage._dtypes import DTYPES


def warm_up() -> None:
    # backward() imports this on first use, which takes long enough to look like a hang.
    importlib.import_module("torch.fx.experimental.symbolic_shapes")
    for dtype in DTYPES:
        for flavour in ("plain", "index", "bad index", "extreme"):
            patterns(flavour, dtype)
    # The first exception has the unwinder index every library.
    with contextlib.suppress(RuntimeError):
        torch.ops.aten.empty.memory_format([-1])
