"""Prepares a parent so that its children start fast."""

import ctypes
import sys
from pathlib import Path

import torch

from opfuzz._generation.pools import patterns
from opfuzz._generation.repair import read_hints
from optriage.base.log import suppressed
from optriage.case.dtypes import DTYPES
from optriage.case.parameter_roles import role_of
from optriage.case.schema import Parameter, Type
from optriage.evidence.cryptic_rules import why_cryptic
from optriage.evidence.device_reports import read_device_report

_MADV_COLLAPSE = 25
_HUGE_PAGE = 2 << 20


def use_huge_pages() -> None:
    """Moves the heap to huge pages, since a fork copies an entry for each page."""
    if sys.platform != "linux":
        return
    madvise = ctypes.CDLL(None).madvise
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, access, _, _, inode, *name = line.split()
        if access == "rw-p" and inode == "0" and name in ([], ["[heap]"]):
            start, end = (int(address, 16) for address in span.split("-"))
            # One by one, as a call stops at its first failure. Kernels before 6.1 refuse them all.
            for page in range(start + -start % _HUGE_PAGE, end - _HUGE_PAGE + 1, _HUGE_PAGE):
                madvise(ctypes.c_void_p(page), ctypes.c_size_t(_HUGE_PAGE), _MADV_COLLAPSE)


def warm_up() -> None:
    """Does the lazy set-up that every child would otherwise repeat."""
    for dtype in DTYPES:
        for flavour in ("plain", "index", "bad index", "extreme"):
            patterns(flavour, dtype)
    # These compile their patterns.
    read_hints("must be 2-d")
    why_cryptic("must be 2-d")
    read_device_report("must be 2-d")
    for is_tensor in (False, True):
        role_of(Parameter("x", Type("tensor" if is_tensor else "int")))
    # The first exception has the unwinder index every library.
    with suppressed(RuntimeError):
        torch.ops.aten.empty.memory_format([-1])
