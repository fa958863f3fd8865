"""Reads the symbol table of a 64-bit little-endian ELF library."""

import functools
import struct
from collections.abc import Iterator

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from opfuzz._native.symbol_table import ARM64, X86_64, CodeSection, Library

# pyelftools takes minutes over torch's half a million symbols, so it only finds the tables.
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATION = struct.Struct("<QIIq")
_FUNCTION_TYPE = 2
_PROCESSORS = {"EM_X86_64": X86_64, "EM_AARCH64": ARM64}


class Elf(Library):
    def _read_headers(self) -> None:
        with open(self._path, "rb") as file:
            try:
                self._read_sections(ELFFile(file))
            except ELFError as error:
                raise ValueError(f"{self._path}: {error}") from None

    def _read_sections(self, elf: ELFFile) -> None:
        if elf.elfclass != 64 or not elf.little_endian:
            raise ELFError("not a 64-bit little-endian library")
        self.processor = _PROCESSORS.get(elf["e_machine"], "")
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
            CodeSection(header["sh_addr"], header["sh_size"], header["sh_offset"])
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
    def jump_slots(self) -> dict[int, int]:
        with open(self._path, "rb") as file:
            elf = ELFFile(file)
            slots, table = map(elf.get_section_by_name, (".rela.plt", ".dynsym"))
            if slots is None or table is None:
                return {}
            addresses = [symbol[4] for symbol in _SYMBOL.iter_unpack(table.data())]
            return {at: addresses[n] for at, _, n, _ in _RELOCATION.iter_unpack(slots.data())}

    def _symbols(self) -> Iterator[tuple[int, ...]]:
        return _SYMBOL.iter_unpack(self._read(*self._table))

    def _read_functions(self) -> dict[int, tuple[int, int]]:
        return {
            address: (size, name)
            for name, info, _, section, address, size in self._symbols()
            if info & 0xF == _FUNCTION_TYPE and section and size
        }

    def _data_in_code(self) -> list[int]:
        if self.processor != ARM64:
            return []
        image, names = self._image(), self._names
        return [
            address
            for name, info, _, _, address, _ in self._symbols()
            if not info and image[names + name : names + name + 3] in (b"$d\0", b"$d.")
        ]
