"""How much of the C heap this process holds."""

import ctypes
import functools
from collections.abc import Callable

from opfuzz._native import runtime


class _GlibcHeap(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_uint * 10),)


class _DarwinHeap(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 5),)


@functools.cache
def _allocator_meter() -> Callable[[], int]:
    libc = ctypes.PyDLL(None)
    if hasattr(libc, "mallinfo"):
        libc.mallinfo.restype = _GlibcHeap
        return lambda: sum(libc.mallinfo().counts[4:8:3])  # hblkhd and uordblks
    if hasattr(libc, "mstats"):
        libc.mstats.restype = _DarwinHeap
        return lambda: int(libc.mstats().counts[2])  # bytes_used
    return lambda: 0


def heap_bytes() -> int:
    """What is allocated and not yet freed; 0 where the allocator does not tell."""
    native = runtime.loaded()
    return _allocator_meter()() + (native.opfuzz_guarded_bytes() if native else 0)
