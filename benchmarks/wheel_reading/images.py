"""The functions and constant strings of a Mach-O or ELF library."""

import bisect
import mmap
import struct
from pathlib import Path

from elftools.elf.elffile import ELFFile

_MOST_STRING_BYTES = 1 << 14


class Image:
    """Code and constants lie at their own addresses in the file, in both formats as torch links."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self.data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.names: dict[int, str] = {}  # mangled, of functions and of the stubs of imported ones
        self.code = self.strings = range(0)
        self.is_arm = self.data[:4] == b"\xcf\xfa\xed\xfe"
        if self.is_arm:
            self._read_mach_o()
        else:
            self._read_elf(path)
        self._starts = sorted(address for address in self.names if address in self.code)

    def _name_at(self, offset: int) -> str:
        return self.data[offset : self.data.find(b"\0", offset)].decode()

    def _read_mach_o(self) -> None:
        commands, sections, at = {}, {}, 32
        for _ in range(struct.unpack_from("<I", self.data, 16)[0]):
            kind, size = struct.unpack_from("<II", self.data, at)
            commands[kind] = at
            for header in range(at + 72, at + size, 80) if kind == 0x19 else ():  # LC_SEGMENT_64
                name, start, length, first = struct.unpack_from("<16s16xQQ20xI", self.data, header)
                sections[name.rstrip(b"\0")] = range(start, start + length), first
            at += size
        self.code, self.strings = sections[b"__text"][0], sections[b"__cstring"][0]
        table, count, texts = struct.unpack_from("<III", self.data, commands[0x2] + 8)  # LC_SYMTAB
        symbols = [*struct.iter_unpack("<IB3xQ", self.data[table : table + 16 * count])]
        for text, kind, address in symbols:
            if kind & 0xEE == 0xE and address in self.code:  # defined, and not for a debugger
                self.names[address] = self._name_at(texts + text + 1)
        (indirect,) = struct.unpack_from("<I", self.data, commands[0xB] + 56)  # LC_DYSYMTAB
        stubs, first = sections[b"__stubs"]
        for number, address in enumerate(stubs[::12], first):
            (index,) = struct.unpack_from("<I", self.data, indirect + 4 * number)
            self.names[address] = self._name_at(texts + symbols[index][0] + 1)

    def _read_elf(self, path: Path) -> None:
        with path.open("rb") as file:
            sections = {
                one.name: range(one["sh_offset"], one["sh_offset"] + one["sh_size"])
                for one in ELFFile(file).iter_sections()
            }
        self.code, self.strings = sections[".text"], sections[".rodata"]

        def rows(layout: str, section: str) -> list[tuple[int, ...]]:
            span = sections[section]
            return [*struct.iter_unpack(layout, self.data[span.start : span.stop])]

        for text, info, address in rows("<IB3xQ8x", ".symtab"):
            if info & 0xF == 2 and address in self.code:  # STT_FUNC
                self.names[address] = self._name_at(sections[".strtab"].start + text)
        imported = rows("<I20x", ".dynsym")
        for stub, (index,) in zip(
            sections[".plt"][16::16], rows("<12xI8x", ".rela.plt"), strict=True
        ):
            self.names[stub] = self._name_at(sections[".dynstr"].start + imported[index][0])

    def function_around(self, address: int) -> range:
        index = bisect.bisect_right(self._starts, address)
        end = self._starts[index] if index < len(self._starts) else self.code.stop
        return range(self._starts[index - 1], end)

    def string_at(self, address: object) -> str | None:
        if not isinstance(address, int) or address not in self.strings:
            return None
        raw = self.data[address : address + _MOST_STRING_BYTES].partition(b"\0")[0]
        text = raw.decode(errors="replace")
        return text if raw.isascii() and "".join(text.split()).isprintable() else None

    def all_strings(self) -> list[str]:
        raw = self.data[self.strings.start : self.strings.stop]
        return [one.decode() for one in raw.split(b"\0") if one.isascii()]
