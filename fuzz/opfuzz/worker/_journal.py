"""Shared memory in which a child process says what it is about to do, for when it dies doing it."""

import ctypes
import mmap
import os
from collections.abc import Iterator

import msgspec

from opfuzz._generation.breeder import NO_MOVE
from opfuzz._native import cudasim
from opfuzz._protocol import Note
from optriage._codec import pack
from optriage._log import trace

# Heap damage and caches make some faults depend on earlier calls.
HISTORY = 64
# A case is kept well under this, which leaves room for minimizing to spell an alias out.
SLOT_BYTES = 32 << 10
_NOTE_BYTES = 4 << 20
_COUNTER_BYTES = 64 << 10  # a whole page on any system

# Indices into Journal.counters.
CALLS, ACCEPTED, PHASE, SIDE, DETECTORS, FIRST_MOVE, LAST_MOVE = range(7)
# REPEATS are those of the CALLS that only looked for a leak.
CPU_REJECTED, PID, REPEATS, _CLOCK, _NOTES_END, _LENGTHS = range(7, 13)
PHASES = ("idle", "build", "call", "backward", "use")
IDLE, BUILD, CALL, BACKWARD, USE = range(5)
SIDES = ("subject", "reference", "variant")
SUBJECT, REFERENCE, VARIANT = range(3)

_decode_note = msgspec.msgpack.Decoder(Note).decode


class Journal:
    def __init__(self, file: int = -1) -> None:
        """Without a `file`, only forks share it."""
        case_bytes = HISTORY * SLOT_BYTES
        if file >= 0:
            os.ftruncate(file, _COUNTER_BYTES + case_bytes + _NOTE_BYTES)
        counter_bytes = 8 * (_LENGTHS + HISTORY)
        counters = memoryview(mmap.mmap(file, counter_bytes + ctypes.sizeof(cudasim.Status)))
        self.simulator = cudasim.Status.from_buffer(counters, counter_bytes)
        self.counters = counters.cast("q")
        self.clock = counters.cast("d")[_CLOCK : _CLOCK + 1]  # when the last call of a slice ended
        self._cases = mmap.mmap(file, case_bytes, offset=_COUNTER_BYTES * (file >= 0))
        self._notes = mmap.mmap(
            file, _NOTE_BYTES, offset=(_COUNTER_BYTES + case_bytes) * (file >= 0)
        )

    def clear(self) -> None:
        for index in range(len(self.counters)):
            self.counters[index] = 0

    def begin(self, packed_case: bytes) -> None:
        counters = self.counters
        slot = counters[CALLS] % HISTORY
        start = slot * SLOT_BYTES
        self._cases[start : start + len(packed_case)] = packed_case
        counters[_LENGTHS + slot] = len(packed_case)
        counters[CALLS] += 1

    def recent_cases(self, most: int = HISTORY) -> list[bytes]:
        """Oldest first."""
        calls = self.counters[CALLS]
        slots = (call % HISTORY for call in range(max(0, calls - most), calls))
        return [
            self._cases[slot * SLOT_BYTES : slot * SLOT_BYTES + self.counters[_LENGTHS + slot]]
            for slot in slots
        ]

    def moves(self) -> tuple[int, ...]:
        return tuple({self.counters[FIRST_MOVE], self.counters[LAST_MOVE]} - {NO_MOVE})

    def note(self, note: Note) -> None:
        data, start = pack(note), self.counters[_NOTES_END]
        end = start + 4 + len(data)
        if end <= _NOTE_BYTES:
            self._notes[start:end] = len(data).to_bytes(4) + data
            self.counters[_NOTES_END] = end

    @property
    def half_full(self) -> bool:
        return self.counters[_NOTES_END] > _NOTE_BYTES // 2

    def take_notes(self) -> Iterator[Note]:
        position, end = 0, min(self.counters[_NOTES_END], _NOTE_BYTES)
        self.counters[_NOTES_END] = 0
        while position < end:
            start = position + 4
            position = start + int.from_bytes(self._notes[position:start])
            try:
                yield _decode_note(self._notes[start:position])
            except (
                msgspec.DecodeError
            ) as error:  # an operator's stray write can reach this memory too
                trace(error)
                return
