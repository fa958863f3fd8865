"""The functions of an ELF library, from its symbol table."""

import bisect
import ctypes
import functools
import hashlib
import mmap
import os
import re
import struct
from array import array
from collections.abc import Iterator
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from opfuzz._files.cache import cached
from optriage.base.log import trace
from optriage.case.codec import digest
from optriage.evidence.cpp_names import leading_name

# pyelftools takes minutes over torch's half a million symbols, so it only finds the tables.
_SYMBOL = struct.Struct("<IBBHQQ")
_FUNCTION_TYPE = 2
_MOST_NAME_BYTES = 1 << 16
_SLOW_TO_HASH_BYTES = 64 << 20


def _content_hash(path: str) -> str:
    def compute() -> bytes:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest().encode()

    status = os.stat(path)
    if status.st_size < _SLOW_TO_HASH_BYTES:
        return compute().decode()
    stamp = digest(ascii((path, status.st_size, status.st_ctime_ns)))
    return cached(f"hash-1-{stamp}", compute).decode()


class Library:
    def __init__(self, path: str) -> None:
        """Raises OSError or ValueError for anything but a 64-bit little-endian ELF file."""
        self._path = path
        with open(path, "rb") as file:
            try:
                self._read_headers(ELFFile(file))
            except ELFError as error:
                raise ValueError(f"{path}: {error}") from None
        # A stripped copy keeps its build id, so the size is part of the key.
        self.key = digest(f"{self._build_id or _content_hash(path)} {os.stat(path).st_size}")

    def _read_headers(self, elf: ELFFile) -> None:
        if elf.elfclass != 64 or not elf.little_endian:
            raise ELFError("not a 64-bit little-endian library")
        # By header, since making a section object reads its whole hash table.
        headers = [elf._get_section_header(index) for index in range(elf.num_sections())]
        by_type = {header["sh_type"]: header for header in headers}
        self.stripped = "SHT_SYMTAB" not in by_type
        table = by_type.get("SHT_SYMTAB") or by_type.get("SHT_DYNSYM")
        self._table = (table["sh_offset"], table["sh_size"]) if table else (0, 0)
        self._names = headers[table["sh_link"]]["sh_offset"] if table else 0
        names = headers[elf.get_shstrndx()]
        self.has_lines = b"debug_line\0" in self._read(names["sh_offset"], names["sh_size"])
        self._code = [
            (header["sh_addr"], header["sh_size"], header["sh_offset"])
            for header in headers
            if header["sh_flags"] & 4  # SHF_EXECINSTR
        ]
        notes = (
            note
            for index, header in enumerate(headers)
            if header["sh_type"] == "SHT_NOTE" and header["sh_flags"] & 2  # SHF_ALLOC
            for note in elf.get_section(index).iter_notes()  # type: ignore[attr-defined]
        )
        self._build_id = next((n["n_desc"] for n in notes if n["n_type"] == "NT_GNU_BUILD_ID"), "")

    @functools.cached_property
    def _index(self) -> tuple[memoryview, memoryview, memoryview]:
        """Addresses in order, with each function's size and where its name starts."""
        columns = memoryview(cached(f"symbols-1-{self.key}", self._read_index)).cast("Q")
        count = len(columns) // 3
        return columns[:count], columns[count : 2 * count], columns[2 * count :]

    def _read(self, start: int, length: int) -> bytes:
        """Reads bytes of the library, which a worker has no room to map a second time."""
        with open(self._path, "rb") as file:
            return os.pread(file.fileno(), length, start)

    def _read_index(self) -> bytes:
        start, length = self._table
        symbols = _SYMBOL.iter_unpack(self._read(start, length))
        functions = {
            address: (size, name)
            for name, info, _, section, address, size in symbols
            if info & 0xF == _FUNCTION_TYPE and section and size
        }
        addresses = sorted(functions)
        sizes, names = ([functions[at][column] for at in addresses] for column in (0, 1))
        return array("Q", addresses + sizes + names).tobytes()

    def _name(self, offset: int) -> bytes:
        return self._read(self._names + offset, _MOST_NAME_BYTES).partition(b"\0")[0]

    def name_at(self, address: int) -> bytes | None:
        """Returns the mangled name of the function around an address in the library."""
        addresses, sizes, names = self._index
        index = bisect.bisect_right(addresses, address) - 1
        inside = index >= 0 and address < addresses[index] + sizes[index]
        return self._name(names[index]) if inside else None

    def mentions(self, function: str) -> bool:
        """Whether any symbol has the last part of this qualified name."""
        name = function.rpartition("::")[2].encode()
        with open(self._path, "rb") as file:
            image = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        spellings = b"%d%s" % (len(name), name), b"\0%s\0" % name
        return any(image.find(spelling, self._names) >= 0 for spelling in spellings)

    def functions(self, wanted: re.Pattern[bytes]) -> Iterator[tuple[int, bytes]]:
        """Yields the address and code of each function whose mangled name starts as wanted."""
        with open(self._path, "rb") as file:
            image = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        for address, size, name in zip(*self._index, strict=True):
            if not wanted.match(image, self._names + name):
                continue
            for start, length, offset in self._code:
                if start <= address < start + length:
                    first = offset + address - start
                    yield address, image[first : first + size]


@functools.cache
def library_at(path: str) -> Library | None:
    try:
        return Library(path)
    except (OSError, ValueError) as error:
        trace(error)
        return None


@functools.cache
def _demangler() -> Any:
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except OSError as error:
        trace(error)
        return None
    function.restype = ctypes.c_void_p
    return function


def demangle(mangled: bytes) -> str:
    if not mangled.startswith(b"_Z"):
        return mangled.decode(errors="replace").partition(".")[0]
    demangler = _demangler()
    if result := demangler and demangler(mangled, None, None, None):
        text = ctypes.string_at(result)
        ctypes.CDLL(None).free(ctypes.c_void_p(result))
        return text.decode(errors="replace")
    return leading_name(mangled.decode(errors="replace"))  # libstdc++ refuses very long symbols
