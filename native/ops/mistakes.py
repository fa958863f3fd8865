"""Loads the operators of mistakes.cpp, lists their mistakes, and adds one in a decomposition.

python native/ops/build.py
OPFUZZ_PLANTED_DEFECTS=all opfuzz run --load native/ops/mistakes.py --time 60
"""

import os
from pathlib import Path

import torch
from torch import Tensor
from torch._decomp import decomposition_table, register_decomposition

# Each mistake's name in OPFUZZ_PLANTED_DEFECTS, and its operator.
MISTAKES = {
    "wrong_tail": "mistakes::scale_shift",
    "wrong_block": "mistakes::center_rows",
    "racing_sum": "mistakes::parallel_sum",
    "stale_buffer": "mistakes::count_signs",
    "wrong_backward": "mistakes::softmax_rows",
    "wrong_backward_at_zero": "mistakes::row_products",
    "narrow_sum": "mistakes::total",
    "narrow_midpoint": "mistakes::midpoint",
    "wrong_inplace": "mistakes::leaky_",
    "overwritten_input": "mistakes::reverse.out",
    "wrong_fake_shape": "mistakes::row_sums",
    "wrong_fake_stride": "mistakes::square",
    "returned_input": "mistakes::scale",
    "wrong_decomposition": "mistakes::fraction",
}

_BUILD = Path(__file__).resolve().parents[2] / "build" / f"torch-{torch.__version__}"
torch.ops.load_library(str(_BUILD / "libmistakes.so"))


def _mistake(name: str) -> bool:
    setting = os.environ.get("OPFUZZ_PLANTED_DEFECTS", "")
    return setting == "all" or name in setting.split(",")


def _fraction(self: Tensor) -> Tensor:
    """Decomposes mistakes::fraction. With wrong_decomposition, negative inputs keep their sign."""
    if self.dtype not in (torch.float32, torch.float64):
        raise RuntimeError(f"self must be float32 or float64, but is {self.dtype}")
    whole = self.trunc() if _mistake("wrong_decomposition") else self.floor()
    return (self - whole).clone(memory_format=torch.contiguous_format)


# torch refuses a second registration, and a process may run this file twice.
if torch.ops.mistakes.fraction.default not in decomposition_table:
    register_decomposition(torch.ops.mistakes.fraction.default)(_fraction)
