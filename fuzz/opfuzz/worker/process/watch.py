"""Tells which marks of an aimed campaign each call reaches."""

import ctypes
import functools
import os
from array import array
from collections.abc import Collection
from itertools import chain

from opfuzz._native import cudasim, runtime
from opfuzz._native.function_names import names_matching
from opfuzz._protocol.aim import Aim
from opfuzz.worker.process.journal import Journal
from optriage.base.errors import CannotFuzz

_aim: Aim | None = None


def start_watching(aim: Aim, loaded: Collection[str]) -> None:
    """Sets the breakpoints, before those of the coverage. `loaded` has the libraries' paths."""
    global _aim
    native, by_name = runtime.loaded(), {os.path.basename(path): path for path in loaded}
    assert native, "the launch has made sure"
    for path, sites in aim.sites.items():
        name, places = os.path.basename(path), array("Q", chain.from_iterable(sites))
        here = path if path in loaded else by_name.get(name, path)  # a cluster has other folders
        if not native.opfuzz_watch_places(os.fsencode(here), places.buffer_info()[0], len(sites)):
            raise CannotFuzz(f"cannot watch {name}: its code cannot be made writable")
    _aim = aim


@functools.cache
def _marks_of_kernel(kernel: bytes) -> list[int]:
    marks = enumerate(_aim.marks if _aim else ())
    return [n for n, mark in marks if mark.kernels and names_matching(mark.kernels, kernel)]


@functools.lru_cache(1 << 10)
def marks_in(flags: bytes) -> tuple[int, ...]:
    return tuple(number for number, is_set in enumerate(flags) if is_set)


class Watch:
    """It writes to the journal, so that a call which dies has told what it reached."""

    def __init__(self, journal: Journal, aim: Aim) -> None:
        native = runtime.loaded()
        assert native
        self._flags, self._blank = journal.marks[: len(aim.marks)], bytes(len(aim.marks))
        self._address = ctypes.addressof(ctypes.c_char.from_buffer(self._flags))
        self._watch_into, self._simulator = native.opfuzz_watch_into, cudasim.loaded()

    def begin(self) -> None:
        self._flags[:] = self._blank
        self.resume()

    def resume(self) -> None:
        if self._simulator:
            self._simulator.cudasim_take_launches()  # those were not the operator's
        self._watch_into(self._address)

    def pause(self) -> tuple[int, ...]:
        """Returns the marks that the call has reached so far."""
        self._watch_into(None)
        for kernel in self._simulator.cudasim_take_launches().split() if self._simulator else ():
            for number in _marks_of_kernel(kernel):
                self._flags[number] = 1
        return marks_in(bytes(self._flags))


def watch_for(journal: Journal) -> Watch | None:
    return Watch(journal, _aim) if _aim else None
