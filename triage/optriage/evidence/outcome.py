"""What running a case did, and the detectors it ran under."""

from typing import Literal, TypeAlias

import msgspec

Placement: TypeAlias = Literal["off", "end", "start", "freed"]
DeviceFault: TypeAlias = Literal[
    "bad-access", "freed", "uninitialized", "race", "assert", "failure"
]

# Fields and small indices are reached at small offsets from a null pointer.
_NULL_PAGE_BYTES = 1 << 16
# On each side of a device's tensor. A multiple of any alignment that a kernel may count on.
MARGIN_BYTES = 512
# As a float the first is ordinary, and the second is NaN.
MARGIN_POISONS = (0x3F, 0xFF)


class _Record(msgspec.Struct, frozen=True, omit_defaults=True):
    pass


class Detectors(_Record, frozen=True):
    guard: Placement = "end"  # which side of a block is protected; "freed" is "end", and once freed
    aligned: bool = False  # keep torch's 64-byte alignment, and watch the padding
    poison: int = 0xBE  # the byte that new guarded memory is filled with
    # Look closer, which takes more calls: with another poison, with contiguous copies of strided
    # arguments, or on a device with the arguments inside poisoned margins.
    inspect: bool = False
    checker: str = ""  # the device's own, such as memcheck, that the process runs under
    repeated: bool = False  # the call is repeated, and the memory that stays allocated is measured


NO_DETECTORS = Detectors(guard="off")


class Frame(_Record, frozen=True):
    function: str  # without template arguments or parameters; empty where unnamed
    library: str
    offset: int = 0
    # Generic loops are instantiated with a kernel's lambda; these functions defined those lambdas.
    lambda_owners: tuple[str, ...] = ()
    source: str = ""  # file:line, where the library has debug information


class Overrun(_Record, frozen=True):
    """An access beside a block, or to one that is not there to be accessed."""

    # The last two are inside a live block: on the device, or in host memory for a kernel.
    place: Literal["after", "before", "freed", "device", "host"]
    distance: int  # bytes from the block's end, to its start, or into it
    block_bytes: int
    owner: Literal["argument", "tensor", "heap"]
    argument: tuple[str | int, ...] = ()  # the path of the tensor, when the owner is an argument


class Flaw(_Record, frozen=True):
    """Something wrong with what a call returned, or left behind."""

    what: Literal["uninitialized", "outside-storage", "stray-read", "stray-write", "changed-input"]
    result: int = 0  # which of the returned tensors, counting through lists
    results: int = 0  # how many there are; 0 for a plain number
    argument: tuple[str | int, ...] = ()  # the path of the tensor that was changed or overrun


class Product(_Record, frozen=True):
    """One thing that a call gives: a result, an argument that it writes, or a gradient."""

    of: Literal["result", "argument", "gradient"]
    # An argument's path. For a result, its place among all leaves, or nothing if it is alone.
    path: tuple[str | int, ...]


class Difference(_Record, frozen=True):
    what: Literal["count", "shape", "dtype", "value", "nan"]
    product: Product
    actual: str
    expected: str
    tolerance: float = 0.0  # absolute
    index: tuple[int, ...] = ()  # of the first element that differs
    made_dense: Literal["", "to_dense", "to_padded_tensor", "dequantize"] = ""  # by this method


class Reference(_Record, frozen=True):
    """What the same call did on the CPU, with contiguous copies, or in a user's own function."""

    against: Literal["cpu", "contiguous", "function"]
    error: str | None = None
    # False where the two need not agree: the arguments are on two devices, or overlap, or the
    # CPU's error depends on values that the device does not have.
    binding: bool = True
    difference: Difference | None = None
    function: str = ""  # its name in a script


class DeviceReport(_Record, frozen=True):
    """What a driver, kernel, checker or sanitizer said about a fault."""

    tool: str
    fault: DeviceFault
    site: str  # the kernel or check, with nothing that varies; empty where it names none
    text: str
    access: Literal["read", "write"] | None = None
    kernel: str = ""
    location: str = ""  # the file and line of an assert


class KernelAccess(_Record, frozen=True):
    """What a simulated GPU knows of a bad access, beside where it went."""

    space: str  # global, shared, local, constant or parameter
    misaligned: bool = False
    used: bool | None = None  # whether a load's value decided a store, an address or a branch
    thread: str = ""


class RefusedLaunch(_Record, frozen=True):
    kernel: str
    text: str  # its grid, block and shared memory


class Outcome(_Record, frozen=True):
    ending: Literal["returned", "raised", "died", "timed-out", "not-run"]
    # Where the worker was. In "use", it read a result whose storage cannot be looked at.
    phase: Literal["idle", "build", "call", "backward", "use"] = "call"
    # Whose call it was. A variant has changed arguments, so it says nothing about the case.
    side: Literal["subject", "reference", "variant"] = "subject"
    message: str = ""  # the exception, or the last output of a worker that died
    signal: str | None = None
    exit_status: int | None = None
    access: Literal["read", "write", "call", "free"] | None = None
    access_bytes: int | None = None
    address: int | None = None
    overrun: Overrun | None = None
    in_guard_pool: bool = False  # without guard pages, the address might have been mapped
    needs_alignment: bool = False  # the instruction faults on an unaligned address
    stack_overflow: bool = False
    allocation_failed: bool = False
    frames: tuple[Frame, ...] = ()
    damaged_padding: bool = False
    digests: tuple[str, ...] = ()  # of the results, when they were inspected
    flaw: Flaw | None = None
    leaked: int = 0  # bytes that every repeat of the call leaves allocated
    reference: Reference | None = None
    report: DeviceReport | None = None
    late: bool = False  # the error came when the device was waited for
    poisoned: bool = False  # the device refuses all further work in that process
    # The operator is a composite of torch's, with no code for this device.
    borrowed: bool = False
    uncompared: str = ""  # why its values, which are not the reference's, could not be judged
    # For a user's operator, the innermost Python code that its error came through. A wrapper
    # calls torch.ops or an extension, so the error may be from native code of the user's.
    raised_in: Literal["", "users-raise", "users-code", "torch", "wrapper"] = ""
    # A user's operator has only passed its arguments on, and torch is at fault for these.
    passed_on: Literal["", "exotic", "wording"] = ""
    # The rest is from a simulated GPU.
    kernel_access: KernelAccess | None = None
    refused_launch: RefusedLaunch | None = None
    recovered: bool = False  # the process goes on after the fault in `report`
    voided: str = ""  # why the call could not be simulated. It is then neither a fault nor a pass.
    skipped_kernels: bool = False  # so nothing is known of the values that they would write

    @classmethod
    def not_run(cls, reason: str) -> "Outcome":
        return cls("not-run", "idle", message=reason)

    @property
    def difference(self) -> Difference | None:
        return self.reference.difference if self.reference else None

    @property
    def died_in_host_code(self) -> bool:
        """And not after a fault on the device."""
        return self.ending == "died" and self.report is None

    @property
    def is_from_sanitizer(self) -> bool:
        return self.report is not None and self.report.tool == "AddressSanitizer"

    @property
    def is_the_operators_doing(self) -> bool:
        return self.phase not in ("idle", "build")

    @property
    def ends_the_process(self) -> bool:
        reported = self.report is not None and not self.recovered
        return self.ending in ("died", "timed-out") or self.poisoned or reported

    @property
    def loads_in_vain(self) -> bool:
        """Whether its fault is a load whose value is not used, which a GPU may drop."""
        return self.kernel_access is not None and self.kernel_access.used is False

    @property
    def null_access(self) -> bool:
        return self.address is not None and self.address < _NULL_PAGE_BYTES
