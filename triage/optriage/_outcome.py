"""What running a case did, and the detectors it ran under."""

from typing import Literal, TypeAlias

import msgspec

Placement: TypeAlias = Literal["off", "end", "start", "freed"]

# Fields and small indices are reached at small offsets from a null pointer.
_NULL_PAGE_BYTES = 1 << 16


class _Record(msgspec.Struct, frozen=True, omit_defaults=True):
    pass


class Detectors(_Record, frozen=True):
    guard: Placement = "end"  # which side of a block is protected; "freed" is "end", and once freed
    heap: bool = True  # guard malloc blocks made during the call, not only tensors
    aligned: bool = False  # keep torch's 64-byte alignment, and watch the padding
    poison: int = 0xBE  # the byte that new guarded memory is filled with
    inspect: bool = False  # look at the results, which takes a second call with another poison


NO_DETECTORS = Detectors(guard="off", heap=False)


class Frame(_Record, frozen=True):
    function: str  # without template arguments or parameters; empty where unnamed
    library: str
    offset: int = 0
    # Generic loops are instantiated with a kernel's lambda; these functions defined those lambdas.
    lambda_owners: tuple[str, ...] = ()


class Overrun(_Record, frozen=True):
    """An access to the protected memory around a guarded block."""

    place: Literal["after", "before", "freed"]
    distance: int  # bytes from the block's end, to its start, or into it
    block_bytes: int
    owner: Literal["argument", "tensor", "heap"]
    argument: tuple[str | int, ...] = ()  # the path of the tensor, when the owner is an argument


class Flaw(_Record, frozen=True):
    """Something wrong with what a call returned."""

    what: Literal["uninitialized", "outside-storage"]
    result: int  # which of the returned tensors, counting through lists
    results: int  # how many there are; 0 for a plain number


class Outcome(_Record, frozen=True):
    ending: Literal["returned", "raised", "died", "timed-out"]
    # Where the worker was. Only "call" and "backward" are the operator's doing.
    phase: Literal["idle", "build", "call", "backward"] = "call"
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

    @property
    def null_access(self) -> bool:
        return self.address is not None and self.address < _NULL_PAGE_BYTES
