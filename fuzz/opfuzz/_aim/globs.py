"""Finds the functions that a glob of `--reaching` names."""

import difflib
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from opfuzz._aim.builder import AimBuilder, Libraries, Site, addresses_of_lines
from opfuzz._aim.cpp_source import definitions_in
from opfuzz._native.function_names import fragments_of, is_named_by, names_matching
from opfuzz._native.line_table import Row, rows_by_file
from opfuzz._native.lines import is_others_header
from opfuzz._protocol.aim import Goal
from optriage.base.errors import InputError
from optriage.base.log import suppressed
from optriage.evidence.cpp_names import leading_name

_MOST_SYMBOLS = 40_000  # each takes up to a millisecond to demangle
_MOST_NAMES = 500  # that are told apart
_MOST_NEAR_SYMBOLS = 3000


class Globs:
    def __init__(self, libraries: Libraries, on_simulator: bool, has_python: bool) -> None:
        self._libraries, self._on_simulator = libraries, on_simulator
        self._stripped = [Path(path).name for path, one in libraries.items() if one.stripped]
        self._has_unlisted_kernels = on_simulator and (has_python or bool(self._stripped))
        self._rows: dict[str, dict[str, list[Row]]] = {}

    def add(self, glob: str, builder: AimBuilder) -> None:
        sites: dict[str, list[Site]] = defaultdict(list)
        for name, site in (*self._symbols(glob), *self._inlined(glob)):
            sites[name].append(site)
        if not sites:
            complaint = f"no native function matches {glob!r}{self._hint(glob)}"
            if not self._has_unlisted_kernels:
                raise InputError(complaint)
            builder.remarks.append(f"Only a kernel with no symbol can be reached, as {complaint}.")
        builder.goals.append(Goal(glob))
        if not 0 < len(sites) <= _MOST_NAMES:
            every = (site for group in sites.values() for site in group)
            builder.mark("", every, kernels=glob if self._on_simulator else "")
            return
        for name in sorted(sites):
            is_plain = is_named_by(glob, name)  # or it has chosen among a template's instances
            kernels = (f"::{name}" if is_plain else glob) if self._on_simulator else ""
            builder.mark(name, sites[name], kernels=kernels)
        if self._on_simulator:  # for those that are compiled when they are needed
            builder.mark("", (), kernels=glob)

    def _symbols(self, glob: str) -> Iterator[tuple[str, Site]]:
        for path, library in self._libraries.items():
            symbols = [*islice(library.symbols_with(fragments_of(glob)), _MOST_SYMBOLS + 1)]
            if len(symbols) > _MOST_SYMBOLS:
                raise InputError(
                    f"{glob!r} is too broad: it may match over {_MOST_SYMBOLS:,} symbols of "
                    f"{Path(path).name}"
                )
            for address, symbol in symbols:
                yield from ((name, (path, address)) for name in names_matching(glob, symbol))

    def _inlined(self, glob: str) -> Iterator[tuple[str, Site]]:
        """Goes by the debug lines of the user's own files, and by what those files define."""
        for path, library in self._libraries.items():
            if not library.has_lines or Path(path).name.startswith(("libtorch", "libc10")):
                continue
            if path not in self._rows:
                self._rows[path] = rows_by_file(path, lambda file: not is_others_header(file))
            for file, rows in self._rows[path].items():
                source = ""
                with suppressed(OSError):
                    source = Path(file).read_text(errors="replace")
                for one in definitions_in(source):
                    if one.is_function and is_named_by(glob, one.name):
                        found = addresses_of_lines(library, rows, one.first_line, one.last_line)
                        yield from ((one.name, (path, address)) for address in found)

    def _hint(self, glob: str) -> str:
        if near := self._near_names(glob):
            return f"; did you mean {', '.join(near)}?"
        if self._stripped:
            return f"; {self._stripped[0]} is stripped of its names"
        return "; if it is inlined, build with -g or name its caller (is a --load missing?)"

    def _near_names(self, glob: str) -> list[str]:
        words = [word.decode() for word in fragments_of(glob.rpartition("::")[2])]
        word, names = "".join(words[:1]), set()
        third = max(3, len(word) // 3)  # one slip of the hand leaves another third whole
        pieces = {word[:third], word[third:][:third] or word, word[-third:]}
        for library in self._libraries.values():
            for piece in (word, *pieces) if word else ():
                for _, symbol in islice(library.symbols_with([piece.encode()]), _MOST_NEAR_SYMBOLS):
                    text = symbol.decode(errors="replace").partition(".")[0]
                    name = leading_name(text) if text.startswith("_Z") else text
                    names.add(name.rpartition("::")[2])
        longer = sorted(
            (name for name in names if word in name), key=lambda name: (len(name), name)
        )
        return [*dict.fromkeys([*longer[:2], *difflib.get_close_matches(word, names, 3, 0.7)])][:3]
