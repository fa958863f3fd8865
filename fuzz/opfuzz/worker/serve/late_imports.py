"""Modules that an operator written in Python, or a part of torch, imports on its first call.

That takes seconds, which would count as a hang, and again after every restart. So a forked child
names the module in a file and ends, and its parent imports it for all later children. A spawned
child is too dear to end: it is given time for the import, and later spares make it as they start.
"""

import importlib
import os
import sys
from pathlib import Path

from opfuzz._native import runtime
from opfuzz.worker.process.journal import ATTEMPTS, CHECK, IMPORTING, SIDE, Journal
from opfuzz.worker.process.limits import outside_the_cap
from optriage.base.log import log, suppressed


class LateImports:
    def __init__(self, folder: Path, spawned: Journal | None = None) -> None:
        """Shares a file in `folder`. A child that was `spawned` gives its journal."""
        self._file = os.open(folder / "late-imports", os.O_RDWR | os.O_CREAT | os.O_APPEND)
        self._journal = spawned
        self._tried: set[str] = set()

    def watch(self) -> None:
        """Has a child note the modules that it imports."""
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self._tried or not name.isprintable():
            return
        if self._journal is None:
            os.write(self._file, f"{name}\n".encode())
            os._exit(0)
        self._tried.add(name)  # or one that is not there would be waited for in every call
        counters = self._journal.counters
        if counters[IMPORTING] != counters[ATTEMPTS]:
            counters[IMPORTING] = counters[ATTEMPTS]
            if native := runtime.loaded():  # a module would take up every guarded slot
                native.opfuzz_set_in_call(False)
            if counters[SIDE] != CHECK:  # few children will need what a check does
                os.write(self._file, f"{name}\n".encode())

    def catch_up(self) -> bool:
        """Imports what children have imported. Returns True if any of that was new here."""
        text = os.pread(self._file, os.fstat(self._file).st_size, 0).decode()
        names = [name for name in dict.fromkeys(text.splitlines()) if name not in self._tried]
        self._tried.update(names)
        for name in names:
            log.debug("Importing %s for later calls", name)
            # The operator may do without it. Triton alone maps hundreds of megabytes.
            with suppressed(Exception, SystemExit), outside_the_cap():
                importlib.import_module(name)
        return bool(names)
