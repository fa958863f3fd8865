"""Lets a campaign outlast another program's lock on its database."""

import contextlib
import sqlite3
from collections.abc import Callable, Iterator

from optriage.base.errors import CannotFuzz
from optriage.store.database import Database

# Until a word of it, and until giving up.
_QUIET_SECONDS, _MOST_SECONDS = 3, 3600


@contextlib.contextmanager
def writing_patiently(
    database: Database, note: Callable[[str], None], is_stopping: Callable[[], bool]
) -> Iterator[None]:
    is_noted = False

    def while_locked(seconds: float) -> None:
        nonlocal is_noted
        if seconds >= _QUIET_SECONDS and (is_stopping() or seconds > _MOST_SECONDS):
            raise sqlite3.OperationalError("another program keeps it locked")
        if seconds >= _QUIET_SECONDS and not is_noted:
            note(f"Waiting: another program has locked {database.file}")
        is_noted = seconds >= _QUIET_SECONDS

    usual, database.while_locked = database.while_locked, while_locked
    try:
        yield
    except sqlite3.Error as error:
        raise CannotFuzz(
            f"cannot write to {database.file}: {error}. It keeps every bucket that was "
            "shown, and the next run carries on from there"
        ) from None
    finally:
        database.while_locked = usual
