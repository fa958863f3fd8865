"""Decodes as much of Arm code as is needed: its branches, and its loads and stores."""

import re
from typing import Literal, NamedTuple

# By an instruction's top byte: the lowest bit and the width of its distance, which counts words.
_CONDITIONAL = {
    **dict.fromkeys(b"\x54\x34\x35\xb4\xb5", (5, 19)),  # b.cond, cbz, cbnz
    **dict.fromkeys(b"\x36\x37\xb6\xb7", (5, 14)),  # tbz, tbnz
}
_JUMPS = dict.fromkeys(b"\x14\x15\x16\x17", (0, 26))
_LITERAL_LOADS = dict.fromkeys(b"\x18\x58\x98\x1c\x5c\x9c", (5, 19))
_DISTANCES = _CONDITIONAL | _JUMPS | _LITERAL_LOADS
_HAS_DISTANCE = re.compile(b"[%s]" % re.escape(bytes(_DISTANCES)))
# The registers that ld1 to ld4 fill, by bits 12 to 15.
_VECTOR_REGISTERS = {0b0000: 4, 0b0010: 4, 0b0100: 3, 0b0110: 3, 0b0111: 1, 0b1000: 2, 0b1010: 2}


def _bits(word: int, lowest: int, width: int = 1) -> int:
    return word >> lowest & (1 << width) - 1


def block_starts(address: int, code: bytes) -> set[int]:
    words = memoryview(code)[: len(code) & ~3].cast("I")
    found, end = {0}, len(words)
    for match in _HAS_DISTANCE.finditer(code[3::4]):
        index = match.start()
        if index >= end:
            break
        top = words[index] >> 24
        lowest, width = _DISTANCES[top]
        distance = _bits(words[index], lowest, width)
        target = index + distance - (distance >> width - 1 << width)
        if top not in _LITERAL_LOADS:
            found.update((target, index + 1) if top in _CONDITIONAL else (target,))
        elif target >= 0:  # a breakpoint on data would change it
            end = min(end, target)
    return {address + 4 * index for index in found if 0 <= index < end}


class Transfer(NamedTuple):
    kind: Literal["read", "write"] | None = None
    size: int | None = None


def access_of(word: int) -> Transfer:
    """Says what an instruction does to memory. SVE's sizes depend on the machine, and are None."""
    size, is_vector = _bits(word, 30, 2), _bits(word, 26)
    kind: Literal["read", "write"] = "read" if _bits(word, 22) else "write"
    if word & 0x3B200C00 == 0x38200000 and not is_vector:  # atomics, and ldapr
        return Transfer("read" if _bits(word, 12, 4) == 0b1100 else "write", 1 << size)
    if word & 0x3A000000 == 0x38000000:  # one register
        if is_vector:
            return Transfer(kind, 16 if _bits(word, 23) else 1 << size)
        return Transfer("read" if _bits(word, 22, 2) else "write", 1 << size)
    if word & 0x3A000000 == 0x28000000:  # a pair
        return Transfer(kind, 8 << (size if is_vector else size >> 1))
    if word & 0x3F000000 == 0x08000000:  # exclusive, ordered, or compare and swap
        if not _bits(word, 21):
            return Transfer(kind, 1 << size)
        return Transfer("write", 1 << size) if _bits(word, 23) else Transfer()
    if word & 0xBF200000 == 0x0C000000:  # whole vectors
        return Transfer(kind, _VECTOR_REGISTERS.get(_bits(word, 12, 4), 0) * (8 << size) or None)
    if word & 0xBF000000 == 0x0D000000:  # one lane of each vector, or one value for all lanes
        scale, registers = _bits(word, 14, 2), 1 + 2 * _bits(word, 13) + _bits(word, 21)
        scale = _bits(word, 10, 2) if scale == 3 else scale + (scale == 2 and _bits(word, 10))
        return Transfer(kind, registers << scale)
    if word & 0x9E000000 == 0x84000000:  # SVE
        return Transfer("write" if _bits(word, 29, 2) == 0b11 else "read")
    return Transfer()
