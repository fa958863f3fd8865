"""Triton kernels with a planted defect each, as operators named for it.

OPFUZZ_PLANTED_DEFECTS=all opfuzz run --device cudasim --load native/ops/triton_ops.py --time 60
"""

import os
from collections.abc import Callable

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK, _TILE = 128, 16
_library = torch.library.Library("triton_ops", "DEF")
_Launcher = Callable[[Tensor, bool], Tensor]


@triton.jit
def twice_kernel(y, x, n, BLOCK: tl.constexpr, BROKEN: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, mask=at < n)
    tl.store(y + at, 2 * values, mask=(at < n) | BROKEN)  # missing_mask


@triton.jit
def halve_kernel(y, x, n, BLOCK: tl.constexpr, BROKEN: tl.constexpr):
    at = tl.program_id(0).to(tl.int32 if BROKEN else tl.int64) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, mask=at < n)  # narrow_offsets
    tl.store(y + at, values / 2, mask=at < n)  # narrow_offsets


@triton.jit
def count_positive_kernel(y, x, n, BLOCK: tl.constexpr, BROKEN: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    found = tl.sum((tl.load(x + at, mask=at < n, other=0) > 0).to(tl.int32))
    if BROKEN:
        tl.store(y, tl.load(y) + found)  # lost_update
    else:
        tl.atomic_add(y, found)


@triton.autotune([triton.Config({"BLOCK": size}) for size in (_BLOCK, 32)], key=["n"])
@triton.jit
def negate_kernel(y, x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, -tl.load(x + at, mask=at < n), mask=at < n)  # tuned_grid


@triton.jit
def row_sums_kernel(y, x, rows, columns, TILE: tl.constexpr, BROKEN: tl.constexpr):
    """Multiplies by a matrix of ones, on tensor cores."""
    row = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)[:, None]
    column = tl.arange(0, TILE)[None, :]
    sums = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, columns, TILE):
        inside = (row < rows) & ((start + column < columns) | BROKEN)
        tile = tl.load(x + row * columns + start + column, mask=inside, other=0)  # ragged_tile
        sums = tl.dot((tile > 0).to(tl.float16), tl.full((TILE, TILE), 1, tl.float16), sums)
    tl.store(y + row + 0 * column, sums, mask=(row < rows) & (column == 0))


def _operator(on_cpu: Callable[[Tensor], Tensor]) -> Callable[[_Launcher], None]:
    def checked(x: Tensor) -> Tensor:
        if x.dtype != torch.float32 or x.layout != torch.strided or x.dim() != 2 or not x.numel():
            raise ValueError(f"x must be a float32 matrix with elements, not {x.dtype} {x.shape}")
        return x.contiguous()

    def register(launch: _Launcher) -> None:
        name = launch.__name__

        def on_cuda(x: Tensor) -> Tensor:
            setting = os.environ.get("OPFUZZ_PLANTED_DEFECTS", "")
            with torch.cuda.device(x.device):
                return launch(checked(x), setting == "all" or name in setting.split(","))

        _library.define(f"{name}(Tensor x) -> Tensor")
        _library.impl(name, lambda x: on_cpu(checked(x)), "CPU")
        _library.impl(name, on_cuda, "CUDA")

    return register


def _blockwise(kernel: triton.JITFunction, y: Tensor, x: Tensor, is_broken: bool) -> Tensor:
    kernel[triton.cdiv(x.numel(), _BLOCK),](y, x, x.numel(), _BLOCK, is_broken)
    return y


@_operator(lambda x: 2 * x)
def missing_mask(x: Tensor, is_broken: bool) -> Tensor:
    return _blockwise(twice_kernel, torch.empty_like(x), x, is_broken)


@_operator(lambda x: x / 2)
def narrow_offsets(x: Tensor, is_broken: bool) -> Tensor:
    return _blockwise(halve_kernel, torch.empty_like(x), x, is_broken)


@_operator(lambda x: (x > 0).sum(dtype=torch.int32))
def lost_update(x: Tensor, is_broken: bool) -> Tensor:
    return _blockwise(count_positive_kernel, x.new_zeros((), dtype=torch.int32), x, is_broken)


@_operator(lambda x: -x)
def tuned_grid(x: Tensor, is_broken: bool) -> Tensor:
    y, count = torch.empty_like(x), x.numel()
    negate_kernel[lambda tuned: (triton.cdiv(count, _BLOCK if is_broken else tuned["BLOCK"]),)](
        y, x, count
    )
    return y


@_operator(lambda x: (x > 0).float().sum(1))
def ragged_tile(x: Tensor, is_broken: bool) -> Tensor:
    y = x.new_empty(len(x))
    row_sums_kernel[triton.cdiv(len(x), _TILE),](y, x, *x.shape, _TILE, is_broken)
    return y
