"""Saves a restart: the thread that met a fault is parked, and another goes on.

Such a process serves for fuzzing and for experiments. What it shows is confirmed in fresh ones.
"""

import ctypes
import os
import signal
import threading
from collections.abc import Callable

from opfuzz._native import cudasim, runtime
from opfuzz._protocol.device_traits import DeviceTraits
from opfuzz._protocol.messages import Incident, Rerun, Slice

PARKED = b"p"  # as native/runtime/park.c writes it
_STACK_BYTES = 8 << 20  # as much as a main thread has
# A thread that is stopped in these may hold a lock of the heap, or be waiting for a parked one.
_LOCKING_LIBRARIES = ("libc.", "libpthread", "libsystem_", "libopfuzz_runtime", "ld-linux", "dyld")


class Successor:
    """A thread that waits to take over from the one that made it."""

    def __init__(self, parent: int, take_over: Callable[[bool], object]) -> None:
        """Has a fault park the calling thread, tell the file `parent`, and start `take_over`.

        That is told whether there was a fault.
        """
        native = runtime.loaded()
        assert native
        woken, self._wake = os.pipe()
        # A signal that asks where a call is stuck must not go to a thread that only waits.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGXCPU])

        def succeed() -> None:
            reason = os.read(woken, 1)
            os.close(woken)
            os.close(self._wake)
            native.opfuzz_end_call()
            native.opfuzz_find_stack_end()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            take_over(reason == PARKED)

        threading.stack_size(_STACK_BYTES)
        threading.Thread(target=succeed, daemon=True).start()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        native.opfuzz_park_on_fault(parent, self._wake, ctypes.pythonapi.PyGILState_Check)

    def hand_over(self) -> None:
        """Starts it with no fault. The calling thread must make no further call."""
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGXCPU])
        os.write(self._wake, b"h")


def may_carry_on(death: Incident, order: Slice | Rerun, traits: DeviceTraits) -> bool:
    """Whether a process with a parked thread is likely to be sound."""
    outcome = death.outcome
    # An audit may have changed a setting of the whole process, which it will now never put back.
    is_in_check = outcome.side == "check" or order.audits != death.detectors.audit
    if is_in_check or outcome.phase == "idle" or outcome.report:
        return False
    if any(frame.library == cudasim.FILE_NAME for frame in outcome.death.frames):
        return False  # it holds the simulator's lock
    if outcome.ending == "timed-out":
        frames = outcome.death.frames
        is_device_idle = traits.is_cpu or outcome.side == "cpu"
        return (
            is_device_idle and bool(frames) and not frames[0].library.startswith(_LOCKING_LIBRARIES)
        )
    access = outcome.access
    is_stopped_in_time = access.is_null or access.in_guard_pool
    may_have_written = access.kind != "read" and access.address is not None
    # Damage would give fuzzing false crashes to confirm, and an experiment only a wrong guess.
    is_worth_the_risk = isinstance(order, Rerun) and traits.restarts_slowly
    return is_worth_the_risk or is_stopped_in_time or not may_have_written
