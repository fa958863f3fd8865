"""Turns on the native detectors in this process, and says which ones do not work."""

import ctypes
import mmap
import os

import torch

from opfuzz._native import cudasim, runtime
from opfuzz._native.coverage_plan import CoveragePlan, map_file
from optriage.evidence.outcome import Detectors

# A request for more fails at once during a call. Filling it would take longer than 100 calls.
ALLOCATION_LIMIT_BYTES = 16 << 20
_kernel_coverage = [0, 0]  # the address and size of a simulated GPU's part of the map


def keep_forever(buffer: object) -> None:
    """Keeps a buffer alive for native code, which points into it after Python has shut down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(buffer))


def start_guards(allocation_limit: int = ALLOCATION_LIMIT_BYTES) -> list[str]:
    if simulator := cudasim.loaded():
        simulator.cudasim_limit_requests(allocation_limit)
    native = runtime.loaded_for(runtime.GUARDS)
    if native is None:
        return []
    if not native.opfuzz_prepare_guards(allocation_limit):
        return ["guard pages: no address space for them (is `ulimit -v` set?)"]
    native.opfuzz_begin_case(runtime.mode_bits(Detectors()))
    guarded = native.opfuzz_is_guarded(torch.empty(1).data_ptr())
    native.opfuzz_end_call()
    return [] if guarded else ["guard pages: this torch has an allocator of its own"]


def _address(mapping: mmap.mmap) -> int:
    keep_forever(mapping)
    return ctypes.addressof(ctypes.c_char.from_buffer(mapping))


def start_coverage(plan: CoveragePlan | None) -> list[str]:
    native = runtime.loaded()
    if native is None or plan is None:
        return []
    offsets, seen = _address(map_file(plan.offsets_file)), _address(map_file(plan.seen_file))
    _kernel_coverage[:] = seen + plan.blocks - plan.kernel_bytes, plan.kernel_bytes
    return [
        f"coverage of {os.path.basename(library.path)}: its code cannot be made writable"
        for library in plan.libraries
        if not native.opfuzz_cover(
            os.fsencode(library.path),
            offsets + 4 * library.first,
            library.count,
            seen + library.first,
        )
    ]


def record_coverage(on: bool) -> None:
    if native := runtime.loaded():
        native.opfuzz_record_coverage(on)
    if simulator := cudasim.loaded():
        address, size = _kernel_coverage
        simulator.cudasim_record_coverage(address if on and size else None, size)


def report_crashes(fd: int, reader_command: list[str] | None = None) -> None:
    if native := runtime.loaded_for(runtime.CRASH_REPORTS):
        command = None
        if reader_command:
            command = (ctypes.c_char_p * (len(reader_command) + 1))(
                *map(os.fsencode, reader_command)
            )
            keep_forever(command)
        native.opfuzz_report_crashes(fd, command)
