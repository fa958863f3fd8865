"""What a call taught: which error it raised, and, for libFuzzer, that it was new."""

import ctypes
import functools
import sys
import zlib

from opfuzz.worker.process.native_detectors import keep_forever
from optriage.evidence.error_messages import mask, place_of_check

# Enough to tell checks apart; what follows tends to quote the arguments.
_ERROR_CHARACTERS = 120
_MOST_CACHED_ERRORS = 1 << 14
_WITHOUT_NUMBERS = b"0123456789-, "

_keys: dict[bytes, int] = {}


@functools.lru_cache(maxsize=1024)  # most messages of a slice have come before, to the letter
def error_key(message: str) -> int:
    """Hashes a message, so that all those of one check get the same key in every process."""
    if place := place_of_check(message):
        return zlib.crc32(place.encode())
    start = message[:_ERROR_CHARACTERS]
    rough = start.encode().translate(None, _WITHOUT_NUMBERS)[: _ERROR_CHARACTERS * 5 // 8]
    key = _keys.get(rough)
    if key is None:
        if len(_keys) > _MOST_CACHED_ERRORS:
            _keys.clear()
        key = _keys[rough] = zlib.crc32(mask(start).encode().translate(None, _WITHOUT_NUMBERS)[:56])
    return key


class NoveltyCounters:
    """Makes libFuzzer keep an input, by showing it a counter value that it has not seen.

    A block's breakpoint fires only once, so blocks cannot be libFuzzer's counters themselves. It
    scans all its counters after every input, so they are few, and each is used at all 8 levels.
    """

    _COUNT = 4096
    _LEVELS = (1, 2, 3, 4, 8, 16, 32, 128)

    def __init__(self) -> None:
        """Makes the counters. Call it inside atheris.Fuzz(), or the custom mutator is off."""
        core = ctypes.CDLL(sys.modules["atheris.core_with_libfuzzer"].__file__)
        self._counters = (ctypes.c_uint8 * self._COUNT)()
        # libFuzzer wants an address and flags for each counter.
        self._places = (ctypes.c_size_t * (2 * self._COUNT))(*[0x1000, 0] * self._COUNT)
        for name, table in (("8bit_counters", self._counters), ("pcs", self._places)):
            keep_forever(table)
            end = ctypes.byref(table, ctypes.sizeof(table))
            core[f"__sanitizer_cov_{name}_init"](table, end)
        self._raised = 0

    def raise_next(self) -> None:
        level, index = divmod(self._raised, self._COUNT)
        self._counters[index] = self._LEVELS[level % len(self._LEVELS)]
        self._raised += 1
