"""Finds the machine code of a function that has been read from a checkout's source."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from opfuzz._aim.builder import Libraries, Site, addresses_of_lines
from opfuzz._aim.checkout import Checkout
from opfuzz._aim.cpp_source import HEADER_SUFFIXES, Definition
from opfuzz._native import x86_64
from opfuzz._native.coverage_plan import why_no_coverage
from opfuzz._native.function_names import names_of
from opfuzz._native.line_table import Row, rows_by_file
from opfuzz._native.symbol_table import X86_64, Library

# A name that more files have is too common to follow by its spelling.
_MOST_FILES, _MOST_CALLERS = 150, 400
_STUB_BYTES = 16
_CUDA_SUFFIXES = ".cu", ".cuh", ".hip"


class Located(NamedTuple):
    definition: Definition
    sites: list[Site]
    is_exact: bool  # debug lines have given every copy of it


def _plain(name: str) -> list[str]:
    return re.sub(r"\boperator\b.*", "operator", name).split("::")


def _is_within(parts: list[str], more: list[str]) -> bool:
    """Whether `more` is the same name, in namespaces that a macro or an #include has opened."""
    rest = iter(more[:-1])
    return parts[-1] == more[-1] and all(part in rest for part in parts[:-1])


def _past_stub(library: Library, target: int) -> int:
    if library.start_of(target) is not None:
        return target
    slot = x86_64.slot_of_stub(target, library.code_at(target, _STUB_BYTES))
    return library.jump_slots.get(slot or 0, target)


class Locator:
    def __init__(self, checkout: Checkout, libraries: Libraries, paths: list[str]) -> None:
        """Prepares for the functions of these files, and for their callers in any."""
        self._checkout, self._libraries = checkout, libraries
        self._rows: dict[tuple[str, str], list[Row]] = {}  # by library and file
        ends = tuple(f"/{path}" for path in paths)
        for library in (path for path, one in libraries.items() if one.has_lines):
            by_file = rows_by_file(library, lambda file: f"/{file}".endswith(ends))
            for path in paths:
                # It may have been built elsewhere, and a library's header may have the same name.
                alike = [file for file in by_file if f"/{file}".endswith(f"/{path}")]
                here = [file for file in alike if file == str(checkout.top / path)]
                if files := here or [file for file in alike if "/include/" not in file] or alike:
                    self._rows[library, path] = [row for file in files for row in by_file[file]]

    def locate(self, path: str, definition: Definition) -> Located:
        if not definition.is_function:
            return Located(definition, [], False)
        lines = definition.first_line, definition.last_line
        by_lines = [
            (name, address)
            for name, library in self._libraries.items()
            for address in addresses_of_lines(library, self._rows.get((name, path), ()), *lines)
        ]
        if by_lines:
            return Located(definition, by_lines, not definition.is_on_device)
        return Located(definition, self._by_name(path, definition.name), False)

    def _by_name(self, file: str, name: str) -> list[Site]:
        parts = _plain(name)
        words = [part.lstrip("~") for part in parts[::-1] if part not in ("operator", "std")]
        fragments = [word.encode() for word in sorted(words[:2], key=len, reverse=True)]
        exact, within = [], []
        for path, library in self._libraries.items():
            if file.endswith(_CUDA_SUFFIXES) and "/libtorch_cpu." in path:
                continue  # which has functions of the same names
            for address, symbol in library.symbols_with(fragments) if fragments else ():
                others = [*map(_plain, names_of(symbol))]
                if parts in others:
                    exact.append((path, address))
                elif any(_is_within(parts, other) for other in others):
                    within.append((path, address))
        return exact or (within if len(parts) > 1 else [])

    def stand_ins(self, path: str, inner: Located) -> list[Located]:
        """Finds the nearest callers that have code of their own, and may hold a copy of it."""
        if inner.is_exact or (inner.sites and not inner.definition.may_be_inlined):
            return []
        found, met, waiting = [], {(path, inner.definition)}, [(path, inner.definition)]
        while waiting and len(met) < _MOST_CALLERS:
            for caller in self._callers(*waiting.pop(0)):
                if caller in met:
                    continue
                met.add(caller)
                outer = self.locate(*caller)
                if not outer.sites or "__device__" in outer.definition.tokens:
                    waiting.append(caller)
                elif not self._calls(outer.sites, inner.sites):
                    found.append(outer)
        return found

    def _callers(self, path: str, callee: Definition) -> Iterator[tuple[str, Definition]]:
        is_header = path.endswith(HEADER_SUFFIXES)
        paths = self._checkout.files_mentioning(callee.word) if is_header else []
        for other in paths if 0 < len(paths) <= _MOST_FILES else [path]:
            for one in self._checkout.definitions(other):
                if one.name and one.word != callee.word and one.mentions(callee.word):
                    yield other, one

    def _calls(self, callers: list[Site], callees: list[Site]) -> bool:
        """Whether the callers' code branches to the function, which is then not inlined there."""
        for path, address in callers if callees and not why_no_coverage() else ():
            library = self._libraries[path]
            if library.processor == X86_64 and (start := library.start_of(address)) is not None:
                targets = x86_64.branch_targets(start, library.code_at(start))
                if any((path, _past_stub(library, to)) in callees for to in targets - {0, start}):
                    return True
        return False
