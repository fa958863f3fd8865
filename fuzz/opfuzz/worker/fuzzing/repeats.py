"""Remembers which cases a worker has run, so that it does not pay for one twice."""

import mmap

from opfuzz.worker.process.journal import DISTINCT, SKIPPED

# An entry has 16 bits of a case's hash, and a bit for each choice of detectors that it has had.
_ENTRIES, _CHOICES = 1 << 23, 0xFFFF
# An operator's entries lie together, so that a slice touches few pages.
_ENTRIES_PER_OPERATOR, _PROBES = 1 << 15, 4
# An operator may have few cases in all, and a leak or a cache shows only over many calls.
_MOST_SKIPS_IN_A_ROW = 3


class Repeats:
    """A table of fixed size, which forks share. Where it is full, it forgets old cases."""

    def __init__(self) -> None:
        self._skips = 0
        self.forget()

    def forget(self) -> None:
        self._entries = memoryview(mmap.mmap(-1, 4 * (_ENTRIES + _PROBES))).cast("I")

    def admit(
        self, operator: str, packed: bytes, choice: int, may_skip: bool, counters: memoryview
    ) -> bool:
        """Notes and counts a case with its choice of detectors. False if it should not run."""
        entries, code, bit = self._entries, hash(packed), 1 << choice
        first = (hash(operator) + code % _ENTRIES_PER_OPERATOR) % _ENTRIES
        mark = code >> 16 & _CHOICES << 16
        for place in range(first, first + _PROBES):
            entry = entries[place]
            if not entry or entry & ~_CHOICES == mark:
                break
        else:
            entry = 0
        if entry & bit and may_skip and self._skips < _MOST_SKIPS_IN_A_ROW:
            self._skips += 1
            counters[SKIPPED] += 1
            return False
        entries[place], self._skips = mark | entry | bit, 0
        if not entry:
            counters[DISTINCT] += 1
        return True
