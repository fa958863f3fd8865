"""Reads which instructions come from which lines of source, in a library with debug lines."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from elftools.common.exceptions import DWARFError, ELFError
from elftools.elf.elffile import ELFFile

from optriage.base.log import trace

# The reader is written in Python, and takes about two seconds for each megabyte.
_MOST_TABLE_BYTES = 32 << 20


class Row(NamedTuple):
    line: int
    address: int
    has_code: bool  # or it only marks where a statement starts


def _file_names(program: Any, unit: Any) -> dict[int, str]:
    built_in = unit.get_top_DIE().attributes.get("DW_AT_comp_dir")
    base, first = built_in.value if built_in else b"", int(program["version"] < 5)
    folders = [b""] * first + list(program["include_directory"])
    return {
        number: os.fsdecode(os.path.normpath(os.path.join(base, folders[e.dir_index], e.name)))
        for number, e in enumerate(program["file_entry"], first)
    }


def _rows(program: Any) -> Iterator[tuple[int, Row]]:
    """Yields each row with the number of its file."""
    sequence = []
    for state in filter(None, (entry.state for entry in program.get_entries())):
        sequence.append(state)
        if not state.end_sequence:
            continue
        if 1 < sequence[0].address < 2**32 - 2:  # or the linker has dropped that code
            for row, following in pairwise(sequence):
                if row.address < state.address:
                    yield row.file, Row(row.line, row.address, following.address > row.address)
        sequence = []


def rows_by_file(path: str, is_wanted: Callable[[str], bool]) -> dict[str, list[Row]]:
    """Reads the rows of the wanted files. There are none if the table is too large or damaged."""
    rows = defaultdict(list)
    try:
        with open(path, "rb") as file:
            elf = ELFFile(file)
            table = elf.get_section_by_name(".debug_line")
            if table is None or table.data_size > _MOST_TABLE_BYTES:
                return {}
            dwarf = elf.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
            for unit in dwarf.iter_CUs():
                program = dwarf.line_program_for_CU(unit)
                names = _file_names(program, unit) if program else {}
                wanted = {number: name for number, name in names.items() if is_wanted(name)}
                for number, row in _rows(program) if wanted else ():
                    if number in wanted:
                        rows[wanted[number]].append(row)
    except (OSError, ELFError, DWARFError, LookupError) as error:
        trace(error)
        return {}
    return rows
