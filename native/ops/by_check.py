"""One planted defect for each check, which the conformance test finds by the check's name.

An operator here is correct unless OPFUZZ_PLANTED_DEFECTS names its check, or is "all".
"""

import os
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Defect(NamedTuple):
    operator: str
    switch: str  # its name in OPFUZZ_PLANTED_DEFECTS, or on lab in OPFUZZ_LAB_DEFECTS
    device: str = "cpu"


# Those in planted.cpp, mistakes.cpp and lab.cpp. `planted` adds the rest.
DEFECTS = {
    "crash": Defect("planted::group_size", "division_by_zero"),
    "storage": Defect("planted::first_elements", "outside_storage"),
    "uninitialized": Defect("planted::pad_right", "uninitialized"),
    "hang": Defect("planted::count_steps", "hang"),
    "leak": Defect("planted::scratch_sum", "leak"),
    "internal-assert": Defect("planted::last_size", "internal_assert"),
    "position": Defect("mistakes::scale_shift", "wrong_tail"),
    "forms": Defect("mistakes::leaky_", "wrong_inplace"),
    "contract": Defect("mistakes::row_sums", "wrong_fake_shape"),
    "execution": Defect("mistakes::count_signs", "stale_buffer"),
    "derivatives": Defect("mistakes::softmax_rows", "wrong_backward"),
    "decompositions": Defect("mistakes::fraction", "wrong_decomposition"),
    "device-fault": Defect("aten::take", "poisoned_context", "lab"),
    "margins": Defect("aten::relu_", "stray_write", "lab"),
    "cpu": Defect("aten::mm", "wrong_value", "lab"),
}
_library = torch.library.Library("by_check", "DEF")
_Kernel = Callable[[Tensor, bool], Tensor]


def planted(check: str) -> Callable[[_Kernel], _Kernel]:
    """Makes an operator of a function, which gets a matrix and whether to be broken."""

    def register(function: _Kernel) -> _Kernel:
        def kernel(x: Tensor) -> Tensor:
            if x.is_nested or x.dim() != 2 or x.dtype not in (torch.float32, torch.float64):
                raise ValueError("x has to be a dense matrix of float32 or float64")
            switches = os.environ.get("OPFUZZ_PLANTED_DEFECTS", "").split(",")
            return function(x, check in switches or "all" in switches)

        _library.define(f"{function.__name__}(Tensor x) -> Tensor")
        _library.impl(function.__name__, kernel, "CPU")
        DEFECTS[check] = Defect(f"by_check::{function.__name__}", check)
        return function

    return register


@planted("inputs")
def emptied(x: Tensor, is_broken: bool) -> Tensor:
    return (x if is_broken and x.is_contiguous() else x.clone()).zero_().clone()


@planted("contiguous")
def copied(x: Tensor, is_broken: bool) -> Tensor:
    return x + 1 if is_broken and not x.is_contiguous() else x.clone()


@planted("reference")
def doubled(x: Tensor, is_broken: bool) -> Tensor:
    return x * (3 if is_broken else 2)


def doubled_reference(x: Tensor) -> Tensor:
    return x + x


@planted("width")
def halved(x: Tensor, is_broken: bool) -> Tensor:
    if x.numel() > 1000:
        raise ValueError("x may have at most 1000 elements")
    # In Python, since an operator that only composes torch's inherits their arithmetic.
    divisor = 3 if is_broken and x.dtype == torch.float32 else 2
    halves = [number / divisor for row in x.tolist() for number in row]
    return torch.tensor(halves, dtype=x.dtype).reshape(x.shape)


@planted("cryptic-error")
def short(x: Tensor, is_broken: bool) -> Tensor:
    if len(x) > 2:
        raise RuntimeError("unsupported" if is_broken else "x may have at most 2 rows")
    return x.clone()
