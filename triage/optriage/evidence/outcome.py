"""What running a case did, as a small core with typed observations, and under which detectors."""

from typing import Any, ClassVar, Literal, TypeAlias, TypeVar

import msgspec
from msgspec import field
from msgspec.structs import replace

from optriage.case.model import Case

Placement: TypeAlias = Literal["off", "end", "start", "freed"]
DeviceFault: TypeAlias = Literal[
    "bad-access", "freed", "uninitialized", "race", "assert", "failure",
    "unwritten", "barrier", "mask", "stream", "device", "launch",
]  # fmt: skip
# How a call on the simulated GPU differs from the usual: the current stream is not the default
# one, its tensors are not on the current device, or large ones are only reserved.
Setting: TypeAlias = Literal["", "side-stream", "other-device", "reserved"]

# Fields and small indices are reached at small offsets from a null pointer.
_NULL_PAGE_BYTES = 1 << 16


class _Record(msgspec.Struct, frozen=True, omit_defaults=True):
    pass


class Detectors(_Record, frozen=True):
    guard: Placement = "end"  # which side of a block is protected; "freed" is "end", and once freed
    aligned: bool = False  # keep torch's 64-byte alignment, and watch the padding
    poison: int = 0xBE  # the byte that new guarded memory is filled with
    inspect: bool = False  # the checks that take further calls, or read every tensor, run too
    checker: str = ""  # the device's own, such as memcheck, that the process runs under
    repeated: bool = False  # the checks that repeat the call many times run too
    check: str = ""  # the only check that observes, in a rerun of its finding
    audit: bool = False  # the checks that compute the result in other ways run too
    rule: str = ""  # the only rule of an audit that is tried, in a rerun of its finding
    setting: Setting = ""

    def for_variant(self) -> "Detectors":
        """Keeps only what watches the call itself."""
        return replace(self, inspect=False, repeated=False, audit=False, check="", rule="")

    def guarding(self, side: Placement) -> "Detectors":
        """Moves the guard to another side, unless there is none."""
        return self if self.guard == "off" else replace(self, guard=side)

    def with_other_poison(self) -> "Detectors":
        """Swaps the poison for zero, which code that forgets to clear memory expects."""
        return replace(self, poison=0 if self.poison else 0x3F)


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


class KernelAccess(_Record, frozen=True):
    """What a simulated GPU knows of a bad access, beside where it went."""

    space: str  # global, shared, local, constant or parameter
    misaligned: bool = False
    used: bool | None = None  # whether a load's value decided a store, an address or a branch
    thread: str = ""


class KernelSite(_Record, frozen=True):
    """Where in a launch a fault is. Any part may be unknown."""

    source: str = ""  # file:line
    thread: str = ""  # with its block
    launch: str = ""  # the grid, block and shared memory
    relation: str = ""  # of the other party, such as "against a write" or "used"
    other_source: str = ""
    other_thread: str = ""


class Product(_Record, frozen=True):
    """One thing that a call gives: a result, an argument that it writes, or a gradient."""

    of: Literal["result", "argument", "gradient"]
    # An argument's path. For a result, its place among all leaves, or nothing if it is alone.
    path: tuple[str | int, ...]


class Relation(_Record, frozen=True):
    """The rule of an audit that a difference breaks, with what its script has to know."""

    name: str
    arguments: tuple[tuple[str | int, ...], ...] = ()  # the paths that it is about
    numbers: tuple[int, ...] = ()
    dtype: str = ""
    operator: str = ""  # the other form, and the `names` of its parameters
    names: tuple[str, ...] = ()
    function: str = ""
    wrong: Literal["", "actual", "expected"] = ""  # where a third `opinion` can tell
    opinion: str = ""
    origin: str = ""  # the operator inside this one that breaks the rule by itself


class _Observation(_Record, frozen=True, tag=True):
    """A field that has another `name` is stored under that."""


class Death(_Observation, frozen=True):
    """How the process ended, or where it was when it was stopped."""

    signal: str | None = None
    exit_status: int | None = None
    stack_overflow: bool = False
    frames: tuple[Frame, ...] = ()


class Access(_Observation, frozen=True):
    """The memory access that faulted, on the host or in a simulated kernel."""

    kind: Literal["read", "write", "call", "free"] | None = field(default=None, name="access")
    size: int | None = field(default=None, name="access_bytes")
    address: int | None = None
    overrun: Overrun | None = None
    in_guard_pool: bool = False  # without guard pages, the address might have been mapped
    needs_alignment: bool = False  # the instruction faults on an unaligned address
    kernel: KernelAccess | None = field(default=None, name="kernel_access")

    @property
    def is_null(self) -> bool:
        return self.address is not None and self.address < _NULL_PAGE_BYTES

    @property
    def is_unused_load(self) -> bool:
        """Whether it is a kernel's load whose value is not used, which a GPU may drop."""
        return self.kernel is not None and self.kernel.used is False


class DeviceState(_Observation, frozen=True):
    """How a device took the call."""

    late: bool = False  # the error came when the device was waited for
    lost: bool = field(default=False, name="poisoned")  # it refuses all further work
    borrowed: bool = False  # the operator is a composite of torch's, with no code for this device
    recovered: bool = False  # a simulated GPU goes on after the fault that it has reported
    voided: str = ""  # why the call could not be simulated. It is then neither a fault nor a pass.
    skipped_kernels: bool = False  # so nothing is known of the values that they would write


class DeviceReport(_Observation, frozen=True):
    """What a driver, kernel, checker or sanitizer said about a fault."""

    tool: str
    fault: DeviceFault
    site: str  # the kernel or assert, with nothing that varies; empty where it names none
    text: str
    access: Literal["read", "write"] | None = None
    kernel: str = ""
    location: str = ""  # the file and line of an assert
    at: KernelSite | None = None
    product: Product | None = None  # that an undefined value has reached


class RefusedLaunch(_Observation, frozen=True):
    kernel: str
    text: str  # its grid, block and shared memory
    source: str = ""  # where the kernel starts


class Reference(_Observation, frozen=True):
    """How the same call ended on the CPU, or in a user's own function."""

    error: str | None = None
    # False where the two need not agree: the arguments are on two devices, or overlap, or the
    # CPU's error depends on values that the device does not have.
    binding: bool = True
    function: str = ""  # the user's, by its name in a script


class Traces(_Observation, frozen=True):
    """What a call left behind, for telling whether two runs of it did the same."""

    digests: tuple[str, ...] = ()  # of the results, when they were inspected
    damaged_padding: bool = False


class Blame(_Observation, frozen=True):
    """Whose code is behind a failure."""

    # The innermost Python code that its error came through. A wrapper calls torch.ops or an
    # extension, so the error may be from native code of the user's.
    raised_in: Literal["", "users-raise", "users-code", "torch", "wrapper"] = ""
    # The operator has only passed its arguments on, and torch is at fault for these.
    passed_on: Literal["", "exotic", "wording"] = ""
    inside: str = ""  # the composite operator that made this call, and passes its fault on


class InnerCalls(_Observation, frozen=True):
    """The calls that a traced one has made of other operators."""

    cases: tuple[Case, ...] = ()


class Flaw(_Observation, frozen=True):
    """Something wrong with what a call returned, or left behind."""

    rule: str = field(name="what")
    result: int = 0  # which of the returned tensors, counting through lists
    results: int = 0  # how many there are; 0 for a plain number
    argument: tuple[str | int, ...] = ()  # the path of the tensor that was changed or overrun
    check: str = ""


class Difference(_Observation, frozen=True):
    """Where a call gives something else than another that it has to agree with."""

    # With "rejects" and "accepts", `actual` or `expected` is the error of the side that raises.
    rule: Literal[
        "count", "shape", "dtype", "value", "nan", "stride", "memory", "rejects", "accepts"
    ] = field(name="what")
    product: Product
    actual: str
    expected: str
    tolerance: float = 0.0  # absolute
    index: tuple[int, ...] = ()  # of the first element that differs
    made_dense: Literal["", "to_dense", "to_padded_tensor", "dequantize"] = ""  # by this method
    check: str = ""
    relation: Relation | None = None


class Growth(_Observation, frozen=True):
    leaked: int  # bytes that every repeat of the call leaves allocated
    check: str = ""
    of_views: bool = False  # on a device, torch's operator keeps nothing of contiguous arguments


class Unjudged(_Observation, frozen=True):
    """A check has looked at the call, and cannot tell whether its rule holds."""

    reason: str
    check: str = ""


class Contrast(_Observation, frozen=True):
    """Marks the outcome of one of two builds, where the other does not do the same."""

    tested: str  # the version of torch in the build under test
    other: str
    is_fix: bool = False  # the outcome is the other build's
    fault: str = ""  # the check that this outcome fails by itself
    instead: str = ""  # the error of the build without that fault, unless it returns
    other_loads: tuple[str, ...] = ()


NOT_APPLICABLE = "the rule says nothing about this call"

# What a check's observer answers with. The executor fills `check` in.
Sign: TypeAlias = Flaw | Difference | Growth | Unjudged
Observation: TypeAlias = (
    Death
    | Access
    | DeviceState
    | DeviceReport
    | RefusedLaunch
    | Reference
    | Traces
    | Blame
    | Contrast
    | Sign
    | InnerCalls
)
_T = TypeVar("_T", bound=_Observation)


def _first(kind: type[_T], default: _T | None = None) -> Any:
    """Makes a property that gives an outcome's first observation of this kind."""

    def first(outcome: "Outcome") -> _T | None:
        for one in outcome.observations:  # a generator takes three times as long
            if type(one) is kind:
                return one
        return default

    return property(first)


class Outcome(_Record, frozen=True):
    ending: Literal["returned", "raised", "died", "timed-out", "not-run"]
    observations: tuple[Observation, ...] = ()
    # Where the worker was. In "use", it read a result whose storage cannot be looked at.
    phase: Literal["idle", "build", "call", "backward", "use"] = "call"
    # Whose code ran: the device's under test, the CPU's beside it, or a check's own.
    side: Literal["subject", "cpu", "check"] = "subject"
    message: str = ""  # the exception, or the last output of a worker that died
    allocation_failed: bool = False

    # These are empty where nothing of the kind was observed.
    death: ClassVar[Death] = _first(Death, Death())
    access: ClassVar[Access] = _first(Access, Access())
    device: ClassVar[DeviceState] = _first(DeviceState, DeviceState())
    traces: ClassVar[Traces] = _first(Traces, Traces())
    blame: ClassVar[Blame] = _first(Blame, Blame())
    inner_calls: ClassVar[InnerCalls] = _first(InnerCalls, InnerCalls())
    report: ClassVar[DeviceReport | None] = _first(DeviceReport)
    refused_launch: ClassVar[RefusedLaunch | None] = _first(RefusedLaunch)
    reference: ClassVar[Reference | None] = _first(Reference)
    flaw: ClassVar[Flaw | None] = _first(Flaw)
    difference: ClassVar[Difference | None] = _first(Difference)
    growth: ClassVar[Growth | None] = _first(Growth)
    contrast: ClassVar[Contrast | None] = _first(Contrast)
    unjudged: ClassVar[Unjudged | None] = _first(Unjudged)

    @classmethod
    def not_run(cls, reason: str) -> "Outcome":
        return cls("not-run", phase="idle", message=reason)

    def having(self, *observations: Observation | None) -> "Outcome":
        """Returns a copy in which these replace any of their kinds."""
        new = {type(one): one for one in observations if one}
        kept = (one for one in self.observations if type(one) not in new)
        return replace(self, observations=(*kept, *new.values()))

    def seen_by(self, check: str) -> "Outcome":
        """Returns a copy without the signs that other checks have seen."""
        kept = (one for one in self.observations if getattr(one, "check", check) == check)
        return replace(self, observations=tuple(kept))

    @property
    def died_in_host_code(self) -> bool:
        return self.ending == "died" and self.report is None

    @property
    def is_from_sanitizer(self) -> bool:
        return self.report is not None and self.report.tool == "AddressSanitizer"

    @property
    def has_device_fault(self) -> bool:
        return self.device.lost or (self.report is not None and not self.is_from_sanitizer)

    @property
    def is_the_operators_doing(self) -> bool:
        return self.phase not in ("idle", "build")

    @property
    def ends_the_process(self) -> bool:
        reported = self.report is not None and not self.device.recovered
        return self.ending in ("died", "timed-out") or self.device.lost or reported
