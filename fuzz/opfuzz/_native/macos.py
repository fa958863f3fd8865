"""Asks macOS what Linux has in /proc."""

import ctypes
import functools
import os

_TASK_INFO, _USAGE_V0 = 4, 0  # PROC_PIDTASKINFO, RUSAGE_INFO_V0


class TaskInfo(ctypes.Structure):
    """struct proc_taskinfo"""

    _fields_ = (
        ("_sizes", ctypes.c_uint64 * 2),
        ("pti_total_user", ctypes.c_uint64),
        ("pti_total_system", ctypes.c_uint64),
        ("_thread_times", ctypes.c_uint64 * 2),
        ("_counts", ctypes.c_int32 * 10),
        ("pti_numrunning", ctypes.c_int32),
        ("_priority", ctypes.c_int32),
    )


class Usage(ctypes.Structure):
    """struct rusage_info_v0"""

    _fields_ = (
        ("_before", ctypes.c_uint64 * 9),
        ("ri_phys_footprint", ctypes.c_uint64),
        ("_after", ctypes.c_uint64 * 2),
    )


class Timebase(ctypes.Structure):
    """struct mach_timebase_info"""

    _fields_ = (("numer", ctypes.c_uint32), ("denom", ctypes.c_uint32))


@functools.cache
def _system() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@functools.cache
def _seconds_per_tick() -> float:
    timebase = Timebase()
    _system().mach_timebase_info(ctypes.byref(timebase))
    return float(timebase.numer / timebase.denom / 1e9)


def footprint_bytes(pid: int) -> int | None:
    """Measures the memory that a process is charged for, as Activity Monitor does."""
    usage = Usage()
    failed = _system().proc_pid_rusage(pid, _USAGE_V0, ctypes.byref(usage))
    return None if failed else usage.ri_phys_footprint


def activity(pid: int) -> tuple[bool, float] | None:
    """Returns whether a thread of the process wants a core, and the seconds that all have had."""
    info, size = TaskInfo(), ctypes.sizeof(TaskInfo)
    if _system().proc_pidinfo(pid, _TASK_INFO, ctypes.c_uint64(0), ctypes.byref(info), size) < size:
        return None
    ticks = info.pti_total_user + info.pti_total_system
    return info.pti_numrunning > 0, ticks * _seconds_per_tick()


def loaded_libraries() -> set[str]:
    """Lists this process's libraries, except Apple's, which are in no file of their own."""
    name_of = _system()._dyld_get_image_name
    name_of.restype = ctypes.c_char_p
    names = filter(None, map(name_of, range(_system()._dyld_image_count())))
    return {os.path.realpath(os.fsdecode(name)) for name in names if os.path.isfile(name)}
