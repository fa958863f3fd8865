"""An extension of many operators in a git checkout. It needs no header of torch's, for speed."""

import subprocess

import pytest

_HEADER = """\
#pragma once
inline long doubled(long x) { return 2 * x; }
"""
_SOURCE = """\
#include "util.h"
#define SCALE 3
extern "C" int aoti_torch_dtype_float32();
extern "C" int uses_torch() { return aoti_torch_dtype_float32(); }

namespace mine {
static float window(const float* data, long size, long width) {
  float sum = 0;
  if (width > size) return 0;
  for (long i = 0; i < width; i++) sum += data[i];
  return sum;
}
template <class T> __attribute__((noinline)) T rare(T x) { return x * x + 7; }
float spare(float x) { return x + 1; }
float obsolete(float x) { return x; }
}
#define OP extern "C" float
OP op_0(const float* data, long size, long n) { return n == 2 ? mine::window(data, size, 2) : 0; }
OP op_1(const float* data, long size, long n) { return doubled(size); }
OP op_2(const float* data, long size, long n) { return SCALE * size; }
OP op_3(const float* data, long size, long n) { return n == 987654321 ? mine::rare(size) : 0; }
OP op_4(const float* data, long size, long n) { return size == 3 ? data[size] : 0; }
"""
_SOURCE += "".join(f"OP op_{n}(float*, long size) {{ return size + {n}; }}\n" for n in range(5, 30))
_OPERATORS = """\
import ctypes, os, torch

native = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libmany.so"), os.RTLD_LAZY)
library = torch.library.Library("many", "DEF")

def define(name):
    function = getattr(native, name)
    function.restype, function.argtypes = ctypes.c_float, [ctypes.c_void_p] + [ctypes.c_long] * 2
    def kernel(x, n):
        if x.dtype != torch.float32 or x.dim() != 1:
            raise ValueError(f"{name}: x has to be a float32 vector")
        x = x.contiguous()
        return torch.tensor(function(x.data_ptr(), x.numel(), n))
    library.define(f"{name}(Tensor x, int n) -> Tensor")
    library.impl(name, kernel, "CPU")

for n in range(30):
    define(f"op_{n}")
"""


class Extension:
    def __init__(self, folder):
        self.folder, self.library = folder, folder / "libmany.so"
        files = {"util.h": _HEADER, "many.cpp": _SOURCE, "many.py": _OPERATORS}
        for name, text in files.items():
            (folder / name).write_text(text)
        self.git("init")
        self.git("add", ".")
        self.commit()

    def git(self, *words):
        identity = "-c", "user.name=a", "-c", "user.email=a@example.org"
        subprocess.run(["git", *identity, *words], cwd=self.folder, check=True, capture_output=True)

    def commit(self):
        self.git("commit", "--all", "--no-gpg-sign", "-m", "Work")

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def build(self, *flags):
        command = ["c++", "-O2", "-shared", "-fPIC", *flags, "many.cpp", "-o", self.library]
        subprocess.run(command, cwd=self.folder, check=True)


@pytest.fixture
def extension(tmp_path, monkeypatch):
    """It lies in the folder of the `opfuzz` fixture."""
    monkeypatch.chdir(tmp_path)
    return Extension(tmp_path)
