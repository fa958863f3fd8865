"""Shared memory in which a child process says what it is about to do, for when it dies doing it."""

import contextlib
import ctypes
import hashlib
import itertools
import mmap
import os
from collections.abc import Iterator

import msgspec

from opfuzz._generation.breeder import NO_MOVE
from opfuzz._native import cudasim
from opfuzz._protocol.aim import MOST_MARKS
from opfuzz._protocol.messages import Note, OwnFault
from optriage.base.log import suppressed
from optriage.case.codec import pack
from optriage.case.model import Case
from optriage.evidence.outcome import Detectors

# Heap damage and caches make some faults depend on earlier calls.
HISTORY = 64
# Fuzzing keeps well under this, which leaves room for minimizing to spell an alias out.
SLOT_BYTES = 32 << 10
_NOTE_BYTES = 4 << 20
_COUNTER_BYTES = 64 << 10  # a whole page on any system

_MOST_CHECKS = 64
# Indices into Journal.counters.
CALLS, ACCEPTED, PHASE, SIDE, DETECTORS, FIRST_MOVE, LAST_MOVE, CPU_REJECTED = range(8)
PID, THREAD = 8, 9  # that make the calls
# REPEATS are those of the CALLS that only looked for a leak.
# ATTEMPTS are calls of the operator or a reference, of which one case may take several.
# IMPORTING is the last of those that has imported a module.
REPEATS, ATTEMPTS, IMPORTING, _CLOCK, _NOTES_END, _DROPPED, _VARIANT_LENGTH = range(10, 17)
# The parent clears these for each order. Each observer has its place after RAN and after UNJUDGED.
LARGE_CALLS, UNBUILT, REACHING, DISTINCT, SKIPPED, RAN = range(17, 23)
UNJUDGED, _LENGTHS = RAN + _MOST_CHECKS, RAN + 2 * _MOST_CHECKS
PHASES = ("idle", "build", "call", "backward", "use")
IDLE, BUILD, CALL, BACKWARD, USE = range(5)
SIDES = ("subject", "cpu", "check")
SUBJECT, CPU, CHECK = range(3)

# A kernel whose 32-bit index wraps around writes within gigabytes of its tensor.
_remote_addresses = itertools.count(0x2000_0000_0000, 16 << 20)
_decode_variant = msgspec.msgpack.Decoder(tuple[Case, Detectors]).decode
_decode_note = msgspec.msgpack.Decoder(Note).decode


def _map_remotely(file: int, size: int) -> memoryview:
    """Maps a file far from all else, with a hint that Python's own mmap cannot give."""
    function = ctypes.CDLL(None, use_errno=True).mmap
    function.restype = ctypes.c_ssize_t
    function.argtypes = [ctypes.c_size_t] * 2 + [ctypes.c_int] * 3 + [ctypes.c_int64]
    flags = mmap.MAP_SHARED | (mmap.MAP_ANONYMOUS if file < 0 else 0)
    access = mmap.PROT_READ | mmap.PROT_WRITE
    if (address := function(next(_remote_addresses), size, access, flags, file, 0)) == -1:
        raise OSError(ctypes.get_errno(), "cannot map a journal")
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")


def stand_in(packed_case: bytes) -> bytes:
    """Returns what is journalled for a case that does not fit. Its sender can put it back."""
    return b"\xc1" + hashlib.sha256(packed_case).digest()  # no MessagePack starts so


class Journal:
    def __init__(self, file: int = -1) -> None:
        """Maps the journal. Without a `file`, only forks share it."""
        case_bytes = (HISTORY + 1) * SLOT_BYTES  # the last slot is for a variant
        size = _COUNTER_BYTES + case_bytes + _NOTE_BYTES
        if file >= 0:
            os.ftruncate(file, size)
        memory = _map_remotely(file, size)
        counter_bytes = 8 * (_LENGTHS + HISTORY)
        counters = memory[: counter_bytes + ctypes.sizeof(cudasim.Status)]
        self.simulator = cudasim.Status.from_buffer(counters, counter_bytes)
        self.counters = counters.cast("q")
        self.clock = counters.cast("d")[_CLOCK : _CLOCK + 1]  # when the last call of a slice ended
        self.marks = memory[_COUNTER_BYTES - MOST_MARKS : _COUNTER_BYTES]  # of the latest call
        self._cases = memory[_COUNTER_BYTES : _COUNTER_BYTES + case_bytes]
        self._notes = memory[_COUNTER_BYTES + case_bytes :]

    def clear(self, start: int = 0, end: int | None = None) -> None:
        counters = self.counters[start:end].cast("B")
        counters[:] = bytes(len(counters))

    def clear_counts(self) -> None:
        self.clear(LARGE_CALLS, _LENGTHS)

    @contextlib.contextmanager
    def running_variant(self, case: Case, detectors: Detectors) -> Iterator[bool]:
        """Notes the case that a check runs in the last one's place. False if it is too long."""
        packed, start = pack((case, detectors)), HISTORY * SLOT_BYTES
        if fits := len(packed) <= SLOT_BYTES:
            self._cases[start : start + len(packed)] = packed
            self.counters[_VARIANT_LENGTH] = len(packed)
        try:
            yield fits
        finally:
            self.counters[_VARIANT_LENGTH], self.counters[SIDE] = 0, CHECK

    def variant(self) -> tuple[Case, Detectors] | None:
        packed = self._cases[HISTORY * SLOT_BYTES :][: self.counters[_VARIANT_LENGTH]]
        with suppressed(msgspec.DecodeError):  # an operator's stray write can reach it
            return _decode_variant(packed) if packed else None
        return None

    @contextlib.contextmanager
    def noting_if_it_dies(self, note: Note) -> Iterator[None]:
        end = self.counters[_NOTES_END]
        self.note(note)
        try:
            yield
        finally:
            self.counters[_NOTES_END] = end

    def begin(self, packed_case: bytes) -> None:
        counters = self.counters
        if len(packed_case) > SLOT_BYTES:
            packed_case = stand_in(packed_case)
        slot = counters[CALLS] % HISTORY
        start = slot * SLOT_BYTES
        self._cases[start : start + len(packed_case)] = packed_case
        counters[_LENGTHS + slot] = len(packed_case)
        counters[CALLS] += 1

    def recent_cases(self, most: int = HISTORY) -> list[bytes]:
        """Returns the latest cases, oldest first."""
        calls = self.counters[CALLS]
        slots = (call % HISTORY for call in range(max(0, calls - most), calls))
        lengths = self.counters[_LENGTHS:]
        return [bytes(self._cases[slot * SLOT_BYTES :][: lengths[slot]]) for slot in slots]

    def moves(self) -> tuple[int, ...]:
        return tuple({self.counters[FIRST_MOVE], self.counters[LAST_MOVE]} - {NO_MOVE})

    def note(self, note: Note) -> None:
        data, start = pack(note), self.counters[_NOTES_END]
        end = start + 4 + len(data)
        if end <= _NOTE_BYTES:
            self._notes[start:end] = len(data).to_bytes(4) + data
            self.counters[_NOTES_END] = end
        else:
            self.counters[_DROPPED] += 1

    @property
    def half_full(self) -> bool:
        return self.counters[_NOTES_END] > _NOTE_BYTES // 2

    def take_notes(self) -> Iterator[Note]:
        position, end = 0, min(self.counters[_NOTES_END], _NOTE_BYTES)
        self.counters[_NOTES_END] = 0
        if dropped := self.counters[_DROPPED]:
            self.counters[_DROPPED] = 0
            yield OwnFault("a worker's journal had no room for a note", f"{dropped} were dropped")
        while position < end:
            start = position + 4
            position = start + int.from_bytes(self._notes[position:start])
            try:
                yield _decode_note(self._notes[start:position])
            except msgspec.DecodeError as error:  # an operator's stray write can reach it
                yield OwnFault("a worker's notes were overwritten", str(error))
                return
