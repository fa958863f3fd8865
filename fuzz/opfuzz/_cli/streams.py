"""Standard output and error that do not change how a command ends."""

import io
import os
import sys
from typing import Any, TextIO

from optriage.base.log import trace


class _Stream(io.FileIO):
    """After its first failure it drops what it is given."""

    def __init__(self, fd: int, harmless: type[OSError]) -> None:
        super().__init__(fd, "w", closefd=False)
        self._harmless, self._has_failed = harmless, False

    def write(self, data: Any) -> int:
        try:
            return len(data) if self._has_failed else super().write(data)
        except OSError as error:
            self._has_failed = True
            if not isinstance(error, self._harmless):
                raise OSError(error.errno, error.strerror, "standard output") from None
            trace(error)
            return len(data)


def _reopened(fd: int, old: TextIO | None, harmless: type[OSError]) -> TextIO:
    if old is None:  # it was closed, and the next file to be opened would take its number
        os.dup2(os.open(os.devnull, os.O_WRONLY), fd)
    encoding = old.encoding if old else None
    buffer = io.BufferedWriter(_Stream(fd, harmless))
    return io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=True)


def forgive_streams() -> None:
    """Keeps a reader that has left, or a character that the encoding lacks, from being an error."""
    sys.stdout = _reopened(1, sys.stdout, BrokenPipeError)
    sys.stderr = _reopened(2, sys.stderr, OSError)  # a campaign is worth more than its progress
