"""Operators that are sound on the CPU and faulty on a device, for `opfuzz doctor`.

Each takes a float32 vector and an index that the CPU ignores and the device trusts.
"""

import ctypes
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch

_HERE = Path(__file__).resolve().parent
_NVCC = shutil.which("nvcc", path=f"{os.environ.get('PATH', '')}:/usr/local/cuda/bin")
_KERNELS = ("read_at", "write_at", "assert_on", "read_unset", "race")


def compile_cuda(folder: Path, architecture: str = "native") -> Path:
    if _NVCC is None:
        raise RuntimeError("this kernel needs nvcc, which is not on the PATH")
    library = folder / "libopfuzz_faults.so"
    if not library.exists():
        partial = folder / f"faults.{os.getpid()}.so"
        command = [_NVCC, f"-arch={architecture}", "-shared", "-Xcompiler", "-fPIC"]
        subprocess.run([*command, str(_HERE / "faults.cu"), "-o", str(partial)], check=True)
        partial.replace(library)
    return library


@functools.cache
def _cuda_kernels() -> ctypes.CDLL:
    # A worker's children share its temporary folder, so only the first of them compiles.
    return ctypes.CDLL(str(compile_cuda(Path(tempfile.gettempdir()))))


def _on_simulator(name: str, data: Any, index: int) -> Any:
    """From PTX of our own, so that no compiler is needed."""
    driver, module, kernel = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    driver.cuModuleLoadData(ctypes.byref(module), (_HERE / "faults.ptx").read_bytes())
    driver.cuModuleGetFunction(ctypes.byref(kernel), module, name.encode())
    result = torch.zeros(1).to(data.device)
    values = [ctypes.c_int64(value) for value in (result.data_ptr(), data.data_ptr(), index)]
    arguments = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    driver.cuLaunchKernel(kernel, *[1] * 6, 0, None, arguments, None)
    return result


def _read_on_host(data: Any, index: int) -> Any:
    return torch.tensor([ctypes.c_float.from_address(data.data_ptr()).value]).to(data.device)


def _on_cuda(name: str, data: Any, index: int) -> Any:
    if torch.cuda.get_device_name().startswith("cudasim"):
        return _on_simulator(name, data, index)
    if _NVCC is None and name in _KERNELS[:2]:
        return _on_any_device(name, data, index)
    result = data.new_empty(1) if name == "read_unset" else data.new_zeros(1)
    pointers = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (result, data))
    torch.cuda.synchronize()
    getattr(_cuda_kernels(), f"launch_{name}")(*pointers, ctypes.c_longlong(index))
    return result


@functools.cache
def _metal_kernels() -> Any:
    return torch.mps.compile_shader((_HERE / "faults.metal").read_text())


def _on_mps(name: str, data: Any, index: int) -> Any:
    result = data.new_zeros(1)
    getattr(_metal_kernels(), name)(result, data, index)
    return result


def _overrun_host(data: Any, index: int) -> Any:
    """Writes one word past a heap block, as the `var` of #85571 did."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    ctypes.c_int64.from_address(libc.malloc(24) + 16 + 8 * index).value = 0
    return data[:1].clone()


def _on_any_device(name: str, data: Any, index: int) -> Any:
    """Through a view, so it strays only as far as the storage goes."""
    last = data.untyped_storage().nbytes() // data.element_size() - 1
    element = data.as_strided([1], [1], min(data.storage_offset() + index, last))
    if name == "read_at":
        return element.clone()
    if data.storage_offset() + index <= last:
        element.zero_()
    return data.new_zeros(1)


def _on_cpu(name: str, data: Any, index: int) -> Any:
    return data.new_zeros(1) if name == "write_at" else data[:1].clone()


library = torch.library.Library("faults", "DEF")
for _name in _KERNELS:
    library.define(f"{_name}(Tensor data, int index) -> Tensor")
    library.impl(_name, functools.partial(_on_cpu, _name), "CPU")
    library.impl(_name, functools.partial(_on_cuda, _name), "CUDA")
for _name in _KERNELS[:2]:
    library.impl(_name, functools.partial(_on_mps, _name), "MPS")
    library.impl(_name, functools.partial(_on_any_device, _name), "PrivateUse1")
    # torch 2.4 has no fallback for this key.
    library.impl(_name, torch.library.fallthrough_kernel, "AutogradPrivateUse1")
library.define("read_on_host(Tensor data, int index) -> Tensor")
for _key in ("CPU", "CUDA"):
    library.impl("read_on_host", _read_on_host, _key)
library.define("overrun_host(Tensor data, int index) -> Tensor")
library.impl("overrun_host", functools.partial(_on_cpu, "overrun_host"), "CPU")
library.impl("overrun_host", _overrun_host, "MPS")
