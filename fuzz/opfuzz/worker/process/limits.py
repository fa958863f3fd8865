"""What keeps a process that runs operators from harming the machine."""

import contextlib
import ctypes
import mmap
import os
import resource
import signal
import sys
from collections.abc import Iterator

from opfuzz._native import macos, runtime
from optriage.base.log import suppressed, trace

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE = 1, 4
_MOST_FILE_BYTES = 64 << 20
_MOST_LOADING_FILE_BYTES = 2 << 30  # a load may compile itself
_MOST_STACK_BYTES = 8 << 20


def _on_parents_death(number: signal.Signals) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number, 0, 0, 0)


def die_with_parent() -> None:
    _on_parents_death(signal.SIGKILL)


def outlive_parent() -> None:
    """Has this process woken when its parent dies, so that even a stopped one cleans up."""
    _on_parents_death(signal.SIGCONT)


def _lower(limit: int, to: int) -> None:
    soft, hard = resource.getrlimit(limit)
    if soft == resource.RLIM_INFINITY or soft > to:
        with suppressed(ValueError, OSError):  # macOS refuses some
            resource.setrlimit(limit, (to, hard))


def forbid_core_dumps() -> None:
    _lower(resource.RLIMIT_CORE, 0)
    if sys.platform == "linux":  # a core handler behind a pipe ignores the limit
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


def cap_loading() -> None:
    runtime.keep_from_other_programs()
    _lower(resource.RLIMIT_FSIZE, _MOST_LOADING_FILE_BYTES)


def mapped_bytes(pid: int | None = None) -> int | None:
    """Measures what the cap counts. On macOS, where any process maps 400 GB, that is its use."""
    if sys.platform == "darwin":
        return macos.footprint_bytes(pid or os.getpid())
    try:
        with open(f"/proc/{pid or 'self'}/statm") as statm:
            return int(statm.read().split()[0]) * mmap.PAGESIZE
    except OSError as error:
        trace(error)
        return None


def cap_resources(extra_memory_bytes: int | None) -> bool:
    """Caps memory above the gigabytes that torch maps. Returns False where it cannot."""
    _lower(resource.RLIMIT_FSIZE, _MOST_FILE_BYTES)
    _lower(resource.RLIMIT_STACK, _MOST_STACK_BYTES)
    mapped = mapped_bytes()
    if mapped is None or extra_memory_bytes is None:
        return False
    if sys.platform == "darwin":  # without the runtime's cap, it is for the parent to watch
        native = runtime.loaded_for(runtime.MEMORY_CAP)
        return not native or bool(native.opfuzz_cap_footprint(extra_memory_bytes))
    _lower(resource.RLIMIT_AS, mapped + extra_memory_bytes)
    return True


@contextlib.contextmanager
def outside_the_cap() -> Iterator[None]:
    """Lifts the cap on address space meanwhile, and then raises it by what has been mapped."""
    (soft, hard), before = resource.getrlimit(resource.RLIMIT_AS), mapped_bytes()
    if soft == hard or before is None:
        yield
        return
    resource.setrlimit(resource.RLIMIT_AS, (hard, hard))
    try:
        yield
    finally:
        _lower(resource.RLIMIT_AS, soft + max(0, (mapped_bytes() or 0) - before))
