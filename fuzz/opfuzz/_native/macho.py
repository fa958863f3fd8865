"""Reads the symbol table of a Mach-O library for Apple silicon, alone or in a universal file."""

import functools
import itertools
import struct
from collections.abc import Iterator

from opfuzz._native.symbol_table import ARM64, CodeSection, Library

_THIN = b"\xcf\xfa\xed\xfe"
# A universal file lists its parts: processor, variant, offset and more.
_UNIVERSAL = {
    b"\xca\xfe\xba\xbe": struct.Struct(">III8x"),
    b"\xca\xfe\xba\xbf": struct.Struct(">IIQ16x"),
}
MAGIC_NUMBERS = (_THIN, *_UNIVERSAL)
_ARM64, _ARM64E = 0x0100000C, 2
_MOST_PARTS = 16

_HEADER = struct.Struct("<4sI8xII8x")
_SEGMENT = struct.Struct("<8x16sQ32xI4x")
_SECTION = struct.Struct("<32xQQI12xI12x")
_SYMBOL = struct.Struct("<IBBHQ")
_DATA_ENTRY = struct.Struct("<I4x")
_SYMTAB, _SEGMENT_64, _UUID, _FUNCTION_STARTS, _DATA_IN_CODE = 0x2, 0x19, 0x1B, 0x26, 0x29
_HAS_INSTRUCTIONS = 0x80000400
_KIND_BITS, _DEFINED = 0xEE, 0x0E  # the mask takes in the bits of a debugger's entries


def _running_sums(encoded: bytes) -> Iterator[int]:
    """Decodes steps of 7 bits a byte, up to a step of 0."""
    total = step = shift = 0
    for byte in encoded:
        step |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            if not step:
                return
            total += step
            yield total
            step = shift = 0


class MachO(Library):
    processor = ARM64
    _NAME_PREFIX = b"_"

    def _read_headers(self) -> None:
        try:
            self._start = self._find_part()
            self._read_commands()
        except struct.error as error:
            raise ValueError(f"{self._path}: {error}") from None

    def _find_part(self) -> int:
        magic, count = struct.unpack(">4sI", self._read(0, 8))
        if (entry := _UNIVERSAL.get(magic)) is None:
            return 0
        parts = entry.iter_unpack(self._read(8, entry.size * min(count, _MOST_PARTS)))
        for processor, variant, offset in parts:
            if processor == _ARM64 and variant & 0xFF != _ARM64E:
                return int(offset)
        raise ValueError(f"{self._path}: it has no part for arm64")

    def _read_commands(self) -> None:
        magic, processor, count, size = _HEADER.unpack(self._read(self._start, _HEADER.size))
        if (magic, processor) != (_THIN, _ARM64):
            raise ValueError(f"{self._path}: not a library for arm64")
        commands, at = self._read(self._start + _HEADER.size, size), 0
        self._tables: dict[int, tuple[int, int]] = {}  # the offset and size of each
        self._base = 0
        sections: list[tuple[int, ...]] = []
        for _ in range(min(count, len(commands) // 8)):
            kind, length = struct.unpack_from("<II", commands, at)
            command, at = commands[at : at + length], at + length
            if kind == _SEGMENT_64:
                name, address, section_count = _SEGMENT.unpack_from(command)
                if name.rstrip(b"\0") == b"__TEXT":
                    self._base = address
                listed = command[_SEGMENT.size :][: section_count * _SECTION.size]
                sections += _SECTION.iter_unpack(listed)
            elif kind == _SYMTAB:
                offset, symbol_count, names = struct.unpack_from("<III", command, 8)
                self._tables[kind] = offset, symbol_count * _SYMBOL.size
                self._names = self._start + names
            elif kind in (_FUNCTION_STARTS, _DATA_IN_CODE):
                self._tables[kind] = struct.unpack_from("<II", command, 8)
            elif kind == _UUID:
                self._build_id = command[8:].hex()
        self._code = [
            CodeSection(address - self._base, size, self._start + offset)
            for address, size, offset, flags in sections
            if flags & _HAS_INSTRUCTIONS
        ]
        if any(self._start + sum(table) > self._image().size() for table in self._tables.values()):
            raise ValueError(f"{self._path}: it is cut short")

    def _table(self, kind: int) -> bytes:
        offset, size = self._tables.get(kind, (0, 0))
        return self._read(self._start + offset, size)

    @functools.cached_property
    def stripped(self) -> bool:  # type: ignore[override]
        """Whether most functions have no name. Stripping leaves those that are exported."""
        return 2 * len(self._index[0]) < sum(1 for _ in self._function_starts())

    def _function_starts(self) -> Iterator[int]:
        return _running_sums(self._table(_FUNCTION_STARTS))

    def _read_functions(self) -> dict[int, tuple[int, int]]:
        """A symbol has no size, so a function ends where the next starts, named or not."""
        image = self._image()
        names = {
            address - self._base: name
            for name, kind, _, _, address in _SYMBOL.iter_unpack(self._table(_SYMTAB))
            if kind & _KIND_BITS == _DEFINED
        }
        starts, functions = sorted({*names, *self._function_starts()}), {}
        for first, size, _ in self._code:
            inside = [start for start in starts if first <= start < first + size]
            for start, end in itertools.pairwise([*inside, first + size]):
                if name := names.get(start):
                    has_prefix = image[self._names + name : self._names + name + 1] == b"_"
                    functions[start] = end - start, name + has_prefix
        return functions

    def _data_in_code(self) -> list[int]:
        return [start for (start,) in _DATA_ENTRY.iter_unpack(self._table(_DATA_IN_CODE))]
