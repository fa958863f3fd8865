"""A database that is open for writing, in its latest format."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sqlite_utils

from optriage.base.errors import InputError
from optriage.case.codec import digest, to_json
from optriage.finding.model import Environment
from optriage.store.file import BUSY_SECONDS
from optriage.store.migrations import migrations
from optriage.store.reader import Reader

# SQLite heeds no signal while it waits, so it waits in short steps.
_WAIT_MILLISECONDS = 500
_MOST_IDLE_LOG_BYTES = 8 << 20


def _give_up_in_time(seconds: float) -> None:
    if seconds > BUSY_SECONDS:
        raise InputError(f"another program has kept the database locked for {seconds:.0f} s")


class Database:
    """The connection that every part of a Writer changes the file through."""

    def __init__(self, reader: Reader) -> None:
        self._connection, self._lock, self.rows = reader.connection, reader.lock, reader.rows
        # Told how long a change has waited for another writer. It ends the wait by raising.
        self.while_locked: Callable[[float], None] = _give_up_in_time
        self._db = sqlite_utils.Database(self._connection, execute_plugins=False)
        self.table = self._db.table
        self.file: str = self.rows("pragma database_list")[0][2]

    def prepare(self, after_upgrade: Callable[[], object]) -> None:
        """Brings the file to the latest format, in one transaction, so it is never half made."""
        self.rows("pragma foreign_keys = on")
        if migrations.pending(self._db):
            with self.transaction():
                migrations.apply(self._db)
                after_upgrade()
        self.rows("pragma journal_mode = wal")  # readers work while a campaign runs
        self.rows("pragma synchronous = normal")
        self.rows(f"pragma journal_size_limit = {_MOST_IDLE_LOG_BYTES}")
        self.rows(f"pragma busy_timeout = {_WAIT_MILLISECONDS}")

    @contextmanager
    def transaction(self) -> Iterator[None]:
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

    def put(self, table: str, **row: object) -> None:
        self.put_all(table, [row])

    def put_all(self, table: str, rows: Iterable[dict[str, Any]]) -> None:
        with self.transaction():
            self.table(table).insert_all(rows, replace=True)

    def run_each(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        with self.transaction():
            self._connection.executemany(sql, rows)

    def environment_id(self, environment: Environment) -> str:
        id_ = digest(body := to_json(environment))
        self.rows("insert or ignore into environments (id, body) values (?, ?)", id_, body)
        return id_
