"""Collects the goals of an aim, their marks, and the addresses to watch."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeAlias

from opfuzz._native.line_table import Row
from opfuzz._native.symbol_table import Library
from opfuzz._protocol.aim import MOST_MARKS, Aim, Goal, Mark
from optriage.base.errors import InputError

Site: TypeAlias = tuple[str, int]  # a library's path, and an address in it
Libraries: TypeAlias = dict[str, Library]  # by path


class AimBuilder:
    def __init__(self) -> None:
        self.goals: list[Goal] = []
        self.remarks: list[str] = []
        self._marks: list[Mark] = []
        self._sites: dict[str, set[tuple[int, int]]] = defaultdict(set)

    def mark(
        self, name: str, sites: Iterable[Site], is_caller: bool = False, kernels: str = ""
    ) -> None:
        """Adds a mark to the last goal."""
        if len(self._marks) == MOST_MARKS:
            raise InputError(f"over {MOST_MARKS:,} functions would be watched; choose fewer")
        for path, address in sites:
            self._sites[path].add((address, len(self._marks)))
        self._marks.append(Mark(len(self.goals) - 1, name, is_caller, kernels))

    def aim(self) -> Aim:
        sites = {path: sorted(places) for path, places in self._sites.items()}
        return Aim(tuple(self.goals), tuple(self._marks), sites, tuple(self.remarks))


def addresses_of_lines(library: Library, rows: Iterable[Row], first: int, last: int) -> list[int]:
    """Picks addresses of which one runs whenever the function on these lines does."""
    by_start = defaultdict(list)
    for row in rows:
        if first <= row.line <= last and (start := library.start_of(row.address)) is not None:
            by_start[start].append(row)
    addresses = []
    for start, inside in by_start.items():
        if any(row.address == start for row in inside):
            addresses.append(start)
        else:  # it is inlined there, and may be entered anywhere
            addresses += {row.address for row in [r for r in inside if r.has_code] or inside}
    return addresses
