"""What a backend tells the supervisor about its device, as plain data."""

from typing import Literal

import msgspec

from optriage.environment.devices import DeviceProfile, profile_of


class Checker(msgspec.Struct, frozen=True):
    """A tool of the device's own that a process can be started under."""

    command: tuple[str, ...] = ()  # goes before the interpreter
    environment: dict[str, str] = {}
    missing: str = ""  # why it cannot be used on this machine
    guards_heap: bool = False  # under it, a bad access that kills the process is an overrun


class DeviceTraits(msgspec.Struct, frozen=True):
    type: str = "cpu"
    # Dispatch keys: those of its own kernels, and those whose kernels it can run as well.
    own_keys: tuple[str, ...] = ()
    borrowed_keys: tuple[str, ...] = ()
    layouts: tuple[str, ...] = ()  # beside dense
    dtypes: tuple[str, ...] = ()  # to draw from; all, if none
    has_values: bool = True
    # False where torch's composite operators hold no code for it, and only pass its faults on.
    owns_composites: bool = True
    start: Literal["fork", "spawn"] = "fork"  # a fork is made before the device starts
    keeps_spare: bool = False  # starting the device is slow
    environment: dict[str, str | None] = {}  # for its processes; None takes a variable away
    checkers: dict[str, Checker] = {}
    confirming_checker: str = ""
    # False where the driver needs more address space and heap than a worker's caps would allow.
    caps_host: bool = True
    guards_host: bool = True  # whether host memory is guarded during its calls
    sanitized: bool = False  # AddressSanitizer owns the heap, in place of guard pages
    grace_seconds: float = 0.0  # on top of any time limit, for kernels that compile on first use
    default_jobs: int | None = None  # for each device
    without_kernels: str = ""  # why a simulated GPU does not run torch's
    unfit_libraries: tuple[str, ...] = ()  # what a simulated GPU lacks of a user's, and the remedy

    @property
    def profile(self) -> DeviceProfile:
        return profile_of(self.type)

    @property
    def restarts_slowly(self) -> bool:
        """Whether a new process has to import torch or start a driver, which takes seconds."""
        return self.start == "spawn" or (self.keeps_spare and not self.caps_host)

    @property
    def is_cpu(self) -> bool:
        return self.type == "cpu"
