"""Builds kernels.cu with the nvcc of pip, and makes each kernel an operator named for its defect.

OPFUZZ_PLANTED_DEFECTS=all opfuzz run --device cudasim --load native/ops/kernels.py --time 60
"""

import contextlib
import ctypes
import functools
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import nvidia
import torch
import torch.nn.functional as F
from torch import Tensor

SOURCE = Path(__file__).resolve().with_suffix(".cu")
_LIBRARY = SOURCE.parents[2] / "build" / "libkernels.so"
_THREADS, _TAPS = 64, 8


def _firsts(x: Tensor, group: int) -> Tensor:
    return x[torch.arange(len(x)) // group * group]


def _neighbours(x: Tensor) -> Tensor:
    return F.pad(x, (0, 1))[torch.arange(len(x)) ^ 1]


def _count(marks: Tensor) -> Tensor:
    return marks.sum(dtype=torch.int32).reshape(1)


def _tile_sums(x: Tensor) -> Tensor:
    rows = F.pad(x, (0, -len(x) % 16)).half().float().view(-1, 16)
    return rows.sum(1).repeat_interleave(16)[: len(x)]


_PLUS_ONE = (
    "empty_launch", "block_limit", "grid_limit", "shared_limit", "swallowed_error",
    "default_stream", "current_device",
)  # fmt: skip
_COPIES = "use_after_free", "divergent_barrier", "uninitialized_address", "uninitialized_branch"
# What each operator computes, which is its CPU kernel.
ON_CPU: dict[str, Callable[..., Tensor]] = {
    "global_overrun": lambda x: 2 * x,
    "shared_overrun": lambda x: x + F.pad(x, (0, 1))[1:],
    "local_overrun": lambda x, k: functools.reduce(torch.mul, [x] * k, torch.ones_like(x)),
    "constant_overrun": lambda x, k: x * (k + 1),
    "misaligned_load": lambda x: -x,
    "shared_race": lambda x: _firsts(x, _THREADS),
    "global_race": lambda x: _count(x > 0),
    "shuffle_mask": lambda x: _firsts(x, 32),
    "idle_lane": _neighbours,
    "vote_mask": lambda x: _count(x < 0),
    "uninitialized_shared": lambda x: _count(x > 1),
    "unwritten_result": lambda x: torch.where(x <= 0, 0, x),
    "signed_overflow": lambda x: x / 2,
    "unsigned_overflow": lambda x: 3 * x,
    "wrong_value": torch.floor,
    "unfinished_copy": _tile_sums,
    **dict.fromkeys(_PLUS_ONE, lambda x: x + 1),
    **dict.fromkeys(_COPIES, torch.clone),
}
_TAKE_A_TAP = "local_overrun", "constant_overrun"
_COUNTS = "global_race", "vote_mask", "uninitialized_shared"


def build(output: Path, *flags: str) -> Path:
    """Compiles kernels.cu. pip installs no `libcudart.so`, so the runtime is named in full."""
    if not output.exists() or output.stat().st_mtime < SOURCE.stat().st_mtime:
        home = next(found for path in nvidia.__path__ for found in Path(path).glob("cu13"))
        flags = flags or ("-arch=compute_80", "-lineinfo", "-cudart=none", "-l:libcudart.so.13")
        partial = output.with_suffix(f".{os.getpid()}.so")
        output.parent.mkdir(exist_ok=True)
        command = [home / "bin/nvcc", "-shared", "-Xcompiler=-fPIC", f"-L{home / 'lib'}", *flags]
        environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        subprocess.run([*command, SOURCE, "-o", partial], check=True, env=environment)
        partial.replace(output)
    return output


class _Call(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("y", "x", "scratch", "stream")),
        *((name, ctypes.c_int64) for name in ("n", "k", "broken")),
    )


def _is_broken(name: str) -> bool:
    setting = os.environ.get("OPFUZZ_PLANTED_DEFECTS", "")
    return setting == "all" or name in setting.split(",")


def _flat(x: Tensor, k: int, is_broken: bool) -> Tensor:
    if x.dtype != torch.float32 or x.layout != torch.strided:
        raise ValueError(f"x must be a dense float32 tensor, but is {x.dtype} and {x.layout}")
    if not 0 <= k < _TAPS + is_broken:
        raise ValueError(f"k must be from 0 to {_TAPS - 1}, but is {k}")
    return x.contiguous().view(-1)


def _on_cpu(name: str, x: Tensor, k: int = 0) -> Tensor:
    flat = _flat(x, k, is_broken=False)
    return ON_CPU[name](flat, k) if name in _TAKE_A_TAP else ON_CPU[name](flat)


def _on_cuda(name: str, x: Tensor, k: int = 0) -> Tensor:
    is_broken = _is_broken(name)
    flat = _flat(x, k, is_broken)
    count, is_tiled = len(flat), name == "unfinished_copy"
    if is_tiled:
        flat = F.pad(flat, (0, -count % 256)).half()
    result = flat.new_empty(len(flat), dtype=torch.float32)
    if name in _COUNTS:
        result = flat.new_zeros(1, dtype=torch.int32)
    scratch = (flat.new_empty if is_broken else flat.new_zeros)(1, dtype=torch.int32)
    address = flat.clone().data_ptr() if is_broken and name == "use_after_free" else flat.data_ptr()
    is_unguarded = is_broken and name == "current_device"
    with contextlib.nullcontext() if is_unguarded else torch.cuda.device(x.device):
        stream = torch.cuda.current_stream().cuda_stream
        call = _Call(result.data_ptr(), address, scratch.data_ptr(), stream, count, k, is_broken)
        if count or name == "empty_launch":
            getattr(_kernels, f"launch_{name}")(ctypes.byref(call))
    return result[:count].clone() if is_tiled else result


_kernels = ctypes.CDLL(str(build(_LIBRARY)))
_library = torch.library.Library("kernels", "DEF")
for _name in ON_CPU:
    _library.define(f"{_name}(Tensor x{', int k' * (_name in _TAKE_A_TAP)}) -> Tensor")
    _library.impl(_name, functools.partial(_on_cpu, _name), "CPU")
    _library.impl(_name, functools.partial(_on_cuda, _name), "CUDA")
