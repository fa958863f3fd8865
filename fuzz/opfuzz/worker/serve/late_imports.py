"""Modules that an operator written in Python, or a part of torch, imports on its first call.

That takes seconds, which would count as a hang, and again after every restart. So a child names
the module in a file and ends, and its parent imports it for all later children.
"""

import importlib
import os
import sys
from pathlib import Path

from optriage.base.log import log, suppressed


class LateImports:
    def __init__(self, folder: Path) -> None:
        self._file = os.open(folder / "late-imports", os.O_RDWR | os.O_CREAT | os.O_APPEND)
        self._tried: set[str] = set()

    def watch(self) -> None:
        """Has a child note the modules that it imports."""
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name not in self._tried and name.isprintable():
            os.write(self._file, f"{name}\n".encode())
            os._exit(0)

    def catch_up(self) -> bool:
        """Imports what children have imported. Returns True if any of that was new here."""
        text = os.pread(self._file, os.fstat(self._file).st_size, 0).decode()
        names = [name for name in text.splitlines() if name not in self._tried]
        self._tried.update(names)
        for name in names:
            log.debug("Importing %s for later calls", name)
            with suppressed(Exception, SystemExit):  # the operator may do without it
                importlib.import_module(name)
        return bool(names)
