"""Carries what a worker and its children log to the supervisor's log, by way of a file."""

import logging
import os
from pathlib import Path

from optriage.base.log import log

_VARIABLE = "OPFUZZ_LOG_RELAY"
_END = "\0"  # of a record, which may have several lines


class LogRelay:
    def __init__(self, folder: Path) -> None:
        self._path, self._name = folder / "records", folder.name
        self._is_wanted = log.isEnabledFor(logging.INFO)

    @property
    def environment(self) -> dict[str, str]:
        return {_VARIABLE: (f"{log.getEffectiveLevel()} {self._path}" if self._is_wanted else "")}

    def pass_on(self) -> None:
        if not self._is_wanted or not self._path.exists():
            return
        records = self._path.read_text(encoding="utf-8", errors="replace").split(_END)
        os.truncate(self._path, 0)
        for level, _, text in (record.partition(" ") for record in records):
            if level.isdecimal():
                log.log(int(level), "%s: %s", self._name, text)


def log_to_relay() -> None:
    """Sends a worker's log to the supervisor, since its output is read as an operator's."""
    log.propagate = False
    level, _, path = os.environ.get(_VARIABLE, "").partition(" ")
    if path:
        logging.raiseExceptions = False
        handler = logging.FileHandler(path, encoding="utf-8", errors="replace")
        handler.terminator = _END
        handler.setFormatter(logging.Formatter("%(levelno)d %(message)s"))
        log.addHandler(handler)
        log.setLevel(int(level))
