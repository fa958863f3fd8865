"""A database that is open for writing, in its latest format."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from sqlite_utils import Database

from optriage._codec import digest, to_json
from optriage._finding import Environment
from optriage._store.file import check_writable, connect
from optriage._store.migrations import migrations
from optriage._store.reader import Reader


class Writable(Reader):
    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__(connection)
        self._db = Database(connection, execute_plugins=False)
        connection.execute("pragma foreign_keys = on")
        if migrations.pending(self._db):
            # One transaction, so that a file never exists half made or without our mark.
            with self._transaction():
                migrations.apply(self._db)
        connection.execute("pragma journal_mode = wal")  # readers work while a campaign runs
        connection.execute("pragma synchronous = normal")

    @classmethod
    def open(cls, path: Path, *, create: bool = False) -> Self:
        check_writable(path)
        return cls(connect(path, create=create))

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        # A deferred transaction fails at once, without waiting, when another writer came first.
        with self._lock:
            self._connection.execute("begin immediate")
            try:
                yield
            except BaseException:
                self._connection.rollback()
                raise
            self._connection.commit()

    def _put(self, table: str, **row: object) -> None:
        marks = ", ".join("?" * len(row))
        self._rows(
            f"insert or replace into {table} ({', '.join(row)}) values ({marks})", *row.values()
        )

    def _environment_id(self, environment: Environment) -> str:
        body = to_json(environment)
        self._rows("insert or ignore into environments values (?, ?)", digest(body), body)
        return digest(body)
