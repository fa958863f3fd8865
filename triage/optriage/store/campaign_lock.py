"""Lets one campaign at a time use a database. The system frees the lock however its holder ends."""

import contextlib
import fcntl
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path

from optriage.base.errors import InputError
from optriage.base.log import trace


def _is_still_at(path: Path, fd: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(fd))
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def campaign_lock(db: Path) -> Iterator[None]:
    # Not the database itself: closing any handle of it would drop SQLite's own locks.
    path = Path(f"{db.resolve()}-campaign")
    while True:
        with path.open("a+", errors="replace") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                file.seek(0)
                holder = file.read(200).strip() or "just starting"
                raise InputError(
                    f"another campaign ({holder}) is using {db}; give this one its own --db, and "
                    "join the two with `opfuzz merge`"
                ) from None
            except OSError as error:  # some network file systems have no such locks
                trace(error)
            if not _is_still_at(path, file.fileno()):  # its last holder removed it meanwhile
                continue
            file.seek(0)
            if not re.fullmatch(r"(?:process \d+ on .*\n)?", file.read(400)):
                raise InputError(f"{path} is in the place of this campaign's lock; move it away")
            try:
                file.truncate(0)
                print(f"process {os.getpid()} on {platform.node()}", file=file, flush=True)
                yield
            finally:
                path.unlink(missing_ok=True)
            return
