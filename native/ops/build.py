"""Builds the libraries that tests fuzz for the installed torch, and prints the main one."""

import os
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

SOURCES = Path(__file__).resolve().parent
OUTPUT = SOURCES.parents[1] / "build" / f"torch-{torch.__version__}"
# Each with its source and flags of its own.
LIBRARIES = {
    "libplanted.so": ("planted.cpp", "-O1"),
    "libcorrect.so": ("correct.cpp", "-O1"),
    # Without OpenMP, at::parallel_for runs on one thread.
    "libmistakes.so": ("mistakes.cpp", "-O1", "-fopenmp"),
    "pybound.so": ("pybound.cpp", "-g1", f"-I{sysconfig.get_path('include')}", "-ltorch_python"),
    "libsanitized.so": ("sanitized.cpp", "-g1", "-fsanitize=address"),
}


def build(name: str) -> None:
    source, *flags = LIBRARIES[name]
    root, library = Path(torch._C.__file__).parent, OUTPUT / name
    if library.exists() and library.stat().st_mtime >= (SOURCES / source).stat().st_mtime:
        return
    OUTPUT.mkdir(parents=True, exist_ok=True)
    command = [
        os.environ.get("CXX", "c++"), "-std=c++20", "-shared", "-fPIC",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        f"-I{root / 'include'}", str(SOURCES / source), "-o", str(library),
        f"-L{root / 'lib'}", f"-Wl,-rpath,{root / 'lib'}", *flags, "-lc10", "-ltorch_cpu",
    ]  # fmt: skip
    subprocess.run(command, check=True, stdout=sys.stderr)


if __name__ == "__main__":
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(build, LIBRARIES))
    print(OUTPUT / "libplanted.so")
