"""Builds flip.cu as build/mine.so, with PTX and line information. It needs no GPU."""

import os

from torch.utils.cpp_extension import load

os.environ["TORCH_CUDA_ARCH_LIST"] = "8.0+PTX"
os.makedirs("build", exist_ok=True)
load(
    "mine",
    ["flip.cu"],
    extra_cuda_cflags=["-lineinfo"],
    build_directory="build",
    is_python_module=False,
)
