"""Opens a database file, having made sure that it is ours and not from a newer version."""

import os
import sqlite3
from pathlib import Path

from optriage.base.errors import CannotFuzz, InputError

APPLICATION_ID = int.from_bytes(b"opfz")
SCHEMA_VERSION = 2
BUSY_SECONDS = 30
OLDEST_SQLITE = (3, 26)  # that of RHEL 8

_SQLITE_MAGIC = b"SQLite format 3\0"


def database_error(doing: str, error: sqlite3.Error) -> InputError | CannotFuzz:
    """Makes the error to raise. A full or failing disk is no mistake of the user's."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    is_the_disk = code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
    return (CannotFuzz if is_the_disk else InputError)(f"{doing}: {error}")


def check_file(path: Path) -> bool:
    """Whether there is a database at `path` already. Reads the header only, so nothing changes."""
    try:
        with path.open("rb") as file:
            header = file.read(100)
    except FileNotFoundError:
        return False
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if not header:
        return False
    if not header.startswith(_SQLITE_MAGIC) or int.from_bytes(header[68:72]) != APPLICATION_ID:
        raise InputError(f"{path} is not an opfuzz database")
    _refuse_newer(path, int.from_bytes(header[60:64]))
    return True


def check_writable(path: Path) -> None:
    exists, folder = check_file(path), path.absolute().parent
    if not folder.is_dir():
        raise InputError(f"cannot create {path}: there is no folder {folder}")
    if not os.access(folder, os.W_OK) or (exists and not os.access(path, os.W_OK)):
        raise InputError(f"cannot write to {path}: permission denied")


def _refuse_newer(path: Path, version: int) -> None:
    if version > SCHEMA_VERSION:
        raise InputError(
            f"{path} is from a newer opfuzz (format {version}; this one reads up to "
            f"{SCHEMA_VERSION}); upgrade opfuzz"
        )


def _refuse_programs(path: Path, connection: sqlite3.Connection) -> None:
    """Refuses triggers, views and virtual tables, which would run a stranger's code."""
    connection.execute("pragma trusted_schema = off")
    sql = "select type, name from sqlite_master where coalesce(rootpage, 0) = 0"
    for kind, name in connection.execute(sql).fetchall():
        connection.close()
        kind = "virtual table" if kind == "table" else kind
        raise InputError(f"{path} holds the {kind} {name!r}, which opfuzz never makes; drop it")


def _refuse_old_sqlite() -> None:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise CannotFuzz(
            f"this Python has SQLite {sqlite3.sqlite_version}, and opfuzz needs "
            f"{'.'.join(map(str, OLDEST_SQLITE))} or later; use a Python from conda-forge or uv"
        )


def connect(path: Path, *, create: bool) -> sqlite3.Connection:
    _refuse_old_sqlite()
    if not check_file(path) and not create:
        raise InputError(f"no database at {path}; `opfuzz run` makes one, and --db names another")
    location = path.absolute()
    # SQLite cannot make its side files in a read-only folder, where nobody can be writing either.
    frozen = not create and not os.access(location.parent, os.W_OK) and not _has_log(location)
    try:
        connection = sqlite3.connect(
            location.as_uri() + ("?immutable=1" if frozen else ""),
            uri=True,
            timeout=BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        # The header lags behind a write-ahead log.
        _refuse_newer(path, connection.execute("pragma user_version").fetchone()[0])
        _refuse_programs(path, connection)
    except sqlite3.Error as error:
        raise database_error(f"cannot open {path}", error) from None
    return connection


def _has_log(path: Path) -> bool:
    return path.with_name(path.name + "-wal").exists()
