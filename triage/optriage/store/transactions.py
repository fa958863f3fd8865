"""A database that is open for writing, in its latest format."""

import os
import platform
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from sqlite_utils import Database

from optriage.base.errors import InputError
from optriage.case.codec import digest, to_json
from optriage.finding.model import Environment
from optriage.store.file import BUSY_SECONDS, check_writable, connect
from optriage.store.migrations import migrations
from optriage.store.reader import Reader

# SQLite heeds no signal while it waits, so it waits in short steps.
_WAIT_MILLISECONDS = 500
_MOST_IDLE_LOG_BYTES = 8 << 20


def _give_up_in_time(seconds: float) -> None:
    if seconds > BUSY_SECONDS:
        raise InputError(f"another program has kept the database locked for {seconds:.0f} s")


class Writable(Reader):
    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__(connection)
        # Told how long a change has waited for another writer. It ends the wait by raising.
        self.while_locked: Callable[[float], None] = _give_up_in_time
        self._db = Database(connection, execute_plugins=False)
        connection.execute("pragma foreign_keys = on")
        self._was_upgraded = False
        if migrations.pending(self._db):
            self._was_upgraded = connection.execute("pragma user_version").fetchone()[0] > 0
            # One transaction, so that a file never exists half made or without our mark.
            with self._transaction():
                migrations.apply(self._db)
        connection.execute("pragma journal_mode = wal")  # readers work while a campaign runs
        connection.execute("pragma synchronous = normal")
        connection.execute(f"pragma journal_size_limit = {_MOST_IDLE_LOG_BYTES}")
        connection.execute(f"pragma busy_timeout = {_WAIT_MILLISECONDS}")
        self.file: str = connection.execute("pragma database_list").fetchone()[2]
        # A copy of the file counts under another name, so that merging can add the two up.
        inode = self.file and os.stat(self.file).st_ino
        self._counter = digest(ascii((platform.node(), self.file, inode)), 8)

    @classmethod
    def open(cls, path: Path, *, create: bool = False) -> Self:
        check_writable(path)
        return cls(connect(path, create=create))

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            try:
                self._begin()
                yield
                self._connection.commit()
            except BaseException:
                self._connection.rollback()
                raise

    all_at_once = _transaction  # around several changes that only make sense together

    def _begin(self) -> None:
        started = time.monotonic()
        while True:
            try:
                # A deferred one fails at once, without waiting, when another writer came first.
                self._connection.execute("begin immediate")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
            self.while_locked(time.monotonic() - started)

    def _put(self, table: str, **row: object) -> None:
        marks = ", ".join("?" * len(row))
        self._rows(
            f"insert or replace into {table} ({', '.join(row)}) values ({marks})", *row.values()
        )

    def _environment_id(self, environment: Environment) -> str:
        body = to_json(environment)
        self._rows("insert or ignore into environments values (?, ?)", digest(body), body)
        return digest(body)
