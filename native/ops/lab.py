"""Registers the device `lab`, building it on first use. It needs only torch and a C++ compiler."""

import ctypes
import hashlib
import os
import re
import subprocess
import sys
import types
from pathlib import Path

import torch

_SOURCE = Path(__file__).resolve().with_name("lab.cpp")


def _mark_of(library: Path) -> Path:
    """A file that is there for each whole build."""
    return library.with_name(hashlib.sha256(library.read_bytes()).hexdigest())


def _library() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("OPFUZZ_CACHE") or caches / "opfuzz").absolute()
    root = Path(torch._C.__file__).parent  # an editable build may keep its Python elsewhere
    key = hashlib.sha256(f"{torch.__version__} {root}".encode() + _SOURCE.read_bytes()).hexdigest()
    library = folder / f"lab-{key[:16]}" / "liblab.so"
    # A library that is cut short would kill the process that loads it.
    if library.exists() and _mark_of(library).exists():
        return library
    library.parent.mkdir(parents=True, exist_ok=True)
    partial = library.with_suffix(f".{os.getpid()}")
    command = [
        os.environ.get("CXX", "c++"), "-std=c++20", "-O0", "-shared", "-fPIC",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        f"-I{root / 'include'}", _SOURCE.name, "-o", str(partial),
        f"-L{root / 'lib'}", f"-Wl,-rpath,{root / 'lib'}", "-lc10", "-ltorch_cpu",
    ]  # fmt: skip
    built = subprocess.run(command, cwd=_SOURCE.parent, capture_output=True, text=True)
    if built.returncode:
        errors = [line for line in built.stderr.splitlines() if "error" in line]
        raise RuntimeError(f"lab does not compile: {(errors or [built.stderr])[0]}")
    _mark_of(partial).touch()
    return partial.replace(library)


def _check_defects() -> None:
    known = sorted(
        set(re.findall(r'(?:defect\(|placed\(.*?, \*?\w+, )"(\w+)"', _SOURCE.read_text()))
    )
    for name in filter(None, os.environ.get("OPFUZZ_LAB_DEFECTS", "").split(",")):
        if name not in known and os.environ["OPFUZZ_LAB_DEFECTS"] != "all":
            raise ValueError(
                f"OPFUZZ_LAB_DEFECTS has no {name!r}; it takes all, or {','.join(known)}"
            )


def _register() -> None:
    _check_defects()
    library = _library()
    torch.ops.load_library(str(library))
    wait = ctypes.CDLL(str(library)).lab_synchronize
    wait.restype = ctypes.c_char_p

    def synchronize(device: object = None) -> None:
        if error := wait():
            raise RuntimeError(error.decode())

    module = types.ModuleType("torch.lab")
    vars(module).update(
        synchronize=synchronize,
        is_available=lambda: True,
        is_initialized=lambda: True,
        current_device=lambda: 0,
        device_count=lambda: 1,
        manual_seed_all=lambda seed: None,
        _is_in_bad_fork=lambda: False,
        opfuzz={"runs_on_host": True, "checkers": {"validation": {"OPFUZZ_LAB_VALIDATION": "1"}}},
    )
    torch.utils.rename_privateuse1_backend("lab")
    torch._register_device_module("lab", module)


if "torch.lab" not in sys.modules:
    _register()
