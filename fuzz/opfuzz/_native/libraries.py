"""Opens a library with the reader for its format."""

import functools

from opfuzz._native.elf import Elf
from opfuzz._native.macho import MAGIC_NUMBERS, MachO
from opfuzz._native.symbol_table import Library
from optriage.base.log import trace


@functools.cache
def library_at(path: str) -> Library | None:
    try:
        with open(path, "rb") as file:
            reader = MachO if file.read(4) in MAGIC_NUMBERS else Elf
        return reader(path)
    except (OSError, ValueError) as error:
        trace(error)
        return None
