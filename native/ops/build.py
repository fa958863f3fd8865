"""Builds the planted operator library against the installed torch and prints its path."""

import os
import subprocess
import sys
from pathlib import Path

import torch

SOURCE = Path(__file__).resolve().with_name("planted.cpp")
LIBRARY = SOURCE.parents[2] / "build" / f"torch-{torch.__version__}" / "libplanted.so"


def build() -> None:
    root = Path(torch.__file__).parent
    LIBRARY.parent.mkdir(parents=True, exist_ok=True)
    command = [
        os.environ.get("CXX", "c++"), "-std=c++20", "-O1", "-shared", "-fPIC",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        f"-I{root / 'include'}", str(SOURCE), "-o", str(LIBRARY),
        f"-L{root / 'lib'}", f"-Wl,-rpath,{root / 'lib'}", "-lc10", "-ltorch_cpu",
    ]  # fmt: skip
    subprocess.run(command, check=True, stdout=sys.stderr)


if __name__ == "__main__":
    if not LIBRARY.exists() or LIBRARY.stat().st_mtime < SOURCE.stat().st_mtime:
        build()
    print(LIBRARY)
