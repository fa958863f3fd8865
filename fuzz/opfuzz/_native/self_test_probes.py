"""Takes `PROBE [ARGUMENT]...`, tries that part of the runtime, and prints "ok" or why not.

It runs as a bare script, which starts in milliseconds, and may die of what it tries.
"""

import ctypes
import os
import resource
import sys

_ON_MAC = sys.platform == "darwin"
_GUARD_HEAP, _PR_SET_DUMPABLE = 2, 4
_SIGBUS, _SIGSEGV = 10 if _ON_MAC else 7, 11  # importing `signal` would double the time
_POINTER, _SIZE = ctypes.c_void_p, ctypes.c_size_t
_process = ctypes.CDLL(None)


def _allocate(size: int, library: ctypes.CDLL = _process, function: str = "malloc") -> int:
    allocate = library[function]
    allocate.restype = _POINTER
    return int(allocate(_SIZE(size)) or 0)


def _is_true(function: str, *arguments: object) -> bool:
    call = _process[function]
    call.restype = ctypes.c_bool
    return bool(call(*arguments))


def _is_readable(address: int) -> bool:
    return bool(_process.write(os.pipe()[1], _POINTER(address), _SIZE(1)) == 1)


def preloading() -> str:
    return "" if hasattr(_process, "opfuzz_begin_case") else "this Python does not preload it"


def guards() -> str:
    cpp = ctypes.CDLL("/usr/lib/libc++.1.dylib") if _ON_MAC else None
    if not _is_true("opfuzz_prepare_guards", _SIZE(1 << 20)):
        return "no address space for them (is `ulimit -v` set?)"
    _process.opfuzz_begin_case(_GUARD_HEAP)
    _process.opfuzz_begin_call()
    blocks = [_allocate(24), *([_allocate(24, cpp, "_Znwm")] if cpp else [])]  # operator new
    _process.opfuzz_end_call()
    size_of = _process["malloc_size" if _ON_MAC else "malloc_usable_size"]
    for block in blocks:
        if not _is_true("opfuzz_is_guarded", _POINTER(block)):
            return "allocations do not come to the runtime"
        if not _is_readable(block + 23) or _is_readable(block + 24):
            return "a block does not end at a protected page"
        if size_of(_POINTER(block)) != 24:
            return "the system does not know a guarded block"
        _process.free(_POINTER(block))
    if not (child := os.fork()):  # where macOS calls into each zone
        os._exit(0)
    return "a fork dies of them" if os.waitpid(child, 0)[1] else ""


def crash() -> str:
    """Writes to a protected page, and leaves the verdict to whoever reads the report."""
    for number in (
        _SIGBUS,
        _SIGSEGV,
    ):  # after the report, so that the system logs no crash
        _process.signal(number, _process._exit)
    if not _is_true("opfuzz_report_crashes", 1, None):
        return "no signal handler can be set"
    _process.mmap.restype, private_anonymous = _POINTER, 0x1002 if _ON_MAC else 0x22
    page = _process.mmap(None, _SIZE(1), 0, private_anonymous, -1, _SIZE(0))
    _process.opfuzz_sample(_POINTER(page))
    return "a bad write goes unnoticed"


def coverage(path: str, *blocks: str) -> str:
    count, target = len(blocks), ctypes.c_int32()
    offsets, seen = (ctypes.c_uint32 * count)(*map(int, blocks)), (ctypes.c_ubyte * count)()
    if not _is_true("opfuzz_cover", os.fsencode(path), offsets, _SIZE(count), seen):
        return "this system does not let code be changed"
    _process.opfuzz_record_coverage(True)
    _process.opfuzz_sample(None)
    _process.opfuzz_sample(ctypes.byref(target))
    return "" if all(seen) and target.value == 1 else "breakpoints do not work"


def memory_cap() -> str:
    room = 64 << 20
    if _ON_MAC:
        _process.opfuzz_cap_footprint(_SIZE(room))
    else:
        with open("/proc/self/statm") as statm:
            most = int(statm.read().split()[0]) * resource.getpagesize() + room
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
    _process.opfuzz_begin_case(0)
    works = _allocate(room // 4) and not _allocate(room * 4)
    return "" if works else "this system does not enforce one"


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if not _ON_MAC:  # a core handler behind a pipe ignores the limit
        _process.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    print(globals()[sys.argv[1]](*sys.argv[2:]) or "ok", flush=True)
    os._exit(0)
