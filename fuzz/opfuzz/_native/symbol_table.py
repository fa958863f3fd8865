"""The functions of a library, whatever the format of its file."""

import abc
import bisect
import functools
import hashlib
import mmap
import os
import re
from array import array
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from opfuzz._files.cache import cached
from optriage.case.codec import digest

X86_64, ARM64 = "x86-64", "arm64"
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


class CodeSection(NamedTuple):
    address: int
    size: int
    offset: int  # in the file


class Library(abc.ABC):
    """An address counts from where the library is loaded, as in the runtime's reports."""

    processor: str  # X86_64, ARM64, or empty for any other
    stripped: bool
    has_lines = False
    _build_id = ""
    _names = 0  # where they start in the file
    _code: Sequence[CodeSection]
    _NAME_PREFIX = b""  # that the format puts before the name of a C function

    def __init__(self, path: str) -> None:
        """Raises OSError or ValueError for a file that it cannot read."""
        self._path = path
        self._read_headers()
        # A stripped copy keeps its build id, so the size is part of the key.
        self.key = digest(f"{self._build_id or _content_hash(path)} {os.stat(path).st_size}")

    @abc.abstractmethod
    def _read_headers(self) -> None:
        """Sets the attributes above."""

    @abc.abstractmethod
    def _read_functions(self) -> Mapping[int, tuple[int, int]]:
        """Maps each function's address to its size, and to where its name starts."""

    @abc.abstractmethod
    def _data_in_code(self) -> list[int]:
        """Lists the addresses at which the file says that data starts, among the instructions."""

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

    def _image(self) -> mmap.mmap:
        with open(self._path, "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def _read_index(self) -> bytes:
        functions = self._read_functions()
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

    def start_of(self, address: int) -> int | None:
        """Returns where the function around an address starts."""
        addresses, sizes, _ = self._index
        index = bisect.bisect_right(addresses, address) - 1
        inside = index >= 0 and address < addresses[index] + sizes[index]
        return addresses[index] if inside else None

    def code_at(self, start: int, size: int = 0) -> bytes:
        """Returns the code that starts there: so many bytes, or else the whole function."""
        addresses, sizes, _ = self._index
        size = size or sizes[bisect.bisect_left(addresses, start)]
        section = next((s for s in self._code if 0 <= start - s.address < s.size), None)
        return self._read(section.offset + start - section.address, size) if section else b""

    @functools.cached_property
    def jump_slots(self) -> dict[int, int]:
        """Maps each pointer through which it calls a function of its own to that function."""
        return {}

    @functools.cached_property
    def _by_name(self) -> list[tuple[int, int]]:
        addresses, _, names = self._index
        return sorted(zip(names, addresses, strict=True))

    def symbols_with(self, fragments: Sequence[bytes]) -> Iterator[tuple[int, bytes]]:
        """Yields the address and mangled name of each function that has all these in its name."""
        image, by_name, base = self._image(), self._by_name, self._names
        if not by_name:
            return
        position, last = base, image.find(b"\0", base + by_name[-1][0])
        while (found := image.find(fragments[0] if fragments else b"", position, last)) >= 0:
            # A name may be stored as the end of another.
            start, end = image.rfind(b"\0", 0, found) + 1, image.find(b"\0", found)
            first, after = (bisect.bisect_left(by_name, (at - base, 0)) for at in (start, end))
            for offset, address in by_name[first:after]:
                name = image[base + offset : end]
                if all(fragment in name for fragment in fragments):
                    yield address, name
            position = end + 1

    def mentions(self, function: str) -> bool:
        """Whether any symbol has the last part of this qualified name."""
        name, image = function.rpartition("::")[2].encode(), self._image()
        spellings = (
            b"%d%s" % (len(name), name),
            b"\0%s\0" % name,
            b"\0%s%s\0" % (self._NAME_PREFIX, name),
        )
        return any(image.find(spelling, self._names) >= 0 for spelling in set(spellings))

    def functions(self, wanted: re.Pattern[bytes]) -> Iterator[tuple[int, bytes]]:
        """Yields the address and code of each function whose mangled name starts as wanted.

        The code ends where any data in it begins.
        """
        image, data = self._image(), sorted(self._data_in_code())
        for address, size, name in zip(*self._index, strict=True):
            if not wanted.match(image, self._names + name):
                continue
            if (index := bisect.bisect_left(data, address)) < len(data):
                size = min(size, data[index] - address)
            for start, length, offset in self._code:
                if start <= address < start + length:
                    first = offset + address - start
                    yield address, image[first : first + size]
