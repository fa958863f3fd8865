"""Operators that are sound on the CPU and faulty on a device, for `opfuzz doctor`.

Each takes a float32 vector and an index that the CPU ignores and the device trusts.
"""

import ctypes
import functools
from pathlib import Path
from typing import Any

import torch

_HERE = Path(__file__).resolve().parent
_KERNELS = ("read_at", "write_at", "assert_on", "read_unset", "race")
_RACING_THREADS = 64
_HOST_BLOCK_BYTES = 32  # whole units of malloc, so that no padding follows


class MachineLacks(RuntimeError):
    """A fault cannot be planted here, which says nothing of a detector. Doctor knows the name."""


@functools.cache
def _cuda_kernels() -> tuple[ctypes.CDLL, ctypes.c_void_p]:
    """Returns the driver, and the module that it has made of faults.ptx."""
    try:
        driver, module = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    except OSError:
        raise MachineLacks("its planted kernel needs NVIDIA's driver") from None
    if error := driver.cuModuleLoadData(ctypes.byref(module), (_HERE / "faults.ptx").read_bytes()):
        if error in (221, 223):  # CUDA_ERROR_JIT_COMPILER_NOT_FOUND and JIT_COMPILATION_DISABLED
            raise MachineLacks("its planted kernel needs the driver's compiler for PTX")
        raise RuntimeError(f"the driver refuses faults.ptx with error {error}")
    return driver, module


def _on_cuda(name: str, data: Any, index: int) -> Any:
    # A copy needs no kernel of torch's. It also makes torch's context the current one.
    result = torch.zeros(1).to(data.device)
    if name == "read_unset":
        result = data.new_empty(1)
    (driver, module), kernel = _cuda_kernels(), ctypes.c_void_p()
    values = [ctypes.c_int64(value) for value in (result.data_ptr(), data.data_ptr(), index)]
    arguments = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    grid, block = (1, 1, 1), (_RACING_THREADS if name == "race" else 1, 1, 1)
    error = driver.cuModuleGetFunction(ctypes.byref(kernel), module, name.encode())
    if error := error or driver.cuLaunchKernel(kernel, *grid, *block, 0, None, arguments, None):
        torch.cuda.synchronize()  # raises the kernel's own fault, where launches block
        raise RuntimeError(f"the driver refuses to launch {name} with error {error}")
    return result


@functools.cache
def _metal_kernels() -> Any:
    if not hasattr(torch.mps, "compile_shader"):
        raise MachineLacks("its planted kernel needs torch 2.7 or later")
    return torch.mps.compile_shader((_HERE / "faults.metal").read_text())


def _on_mps(name: str, data: Any, index: int) -> Any:
    result = data.new_zeros(1)
    getattr(_metal_kernels(), name)(result, data, index)
    return result


def _view_at(data: Any, index: int) -> Any:
    """Strays with no kernel of our own, and so only as far as the storage goes."""
    offset = data.storage_offset() + index
    is_inside = offset < data.untyped_storage().nbytes() // data.element_size()
    return data.as_strided([1], [1], offset) if is_inside else data.new_zeros(1)


def _read_view(data: Any, index: int) -> Any:
    return _view_at(data, index).clone()


def _write_view(data: Any, index: int) -> Any:
    _view_at(data, index).zero_()
    return data.new_zeros(1)


def _read_on_host(data: Any, index: int) -> Any:
    return torch.tensor([ctypes.c_float.from_address(data.data_ptr()).value]).to(data.device)


def _overrun_host(data: Any, index: int) -> Any:
    """Writes a word past a heap block, as the `var` of pytorch/pytorch#85571 did."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    block = libc.malloc(_HOST_BLOCK_BYTES)
    ctypes.memset(block + _HOST_BLOCK_BYTES + 8 * index, 0, 8)
    return data[:1].clone()


def _allocate(data: Any, index: int) -> Any:
    torch.empty(index, dtype=torch.uint8, device=data.device)
    return data[:1].clone()


def _on_cpu(name: str, data: Any, index: int) -> Any:
    return data.new_zeros(1) if name.startswith("write") else data[:1].clone()


def _define(name: str, **kernels: Any) -> None:
    library.define(f"{name}(Tensor data, int index) -> Tensor")
    for key, kernel in ({"CPU": functools.partial(_on_cpu, name)} | kernels).items():
        library.impl(name, kernel, key)
    if "PrivateUse1" in kernels:  # torch 2.4 has no fallback for this key
        library.impl(name, torch.library.fallthrough_kernel, "AutogradPrivateUse1")


library = torch.library.Library("faults", "DEF")
for _name in _KERNELS:
    _define(_name, CUDA=functools.partial(_on_cuda, _name))
for _name in _KERNELS[:2]:
    library.impl(_name, functools.partial(_on_mps, _name), "MPS")
for _function in (_read_view, _write_view, _overrun_host, _allocate):
    _define(_function.__name__[1:], CUDA=_function, MPS=_function, PrivateUse1=_function)
_define("read_on_host", CPU=_read_on_host, CUDA=_read_on_host)
