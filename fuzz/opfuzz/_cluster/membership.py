"""Which workers a Dask scheduler has, and which of them have been asked to take part."""

import json
import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from opfuzz._cluster import messages
from opfuzz._cluster.connection import Connection
from optriage.base.errors import CannotFuzz, InputError
from optriage.base.log import suppressed

_CONNECTING_SECONDS, _RECONNECTING_SECONDS, _SILENT_SCHEDULER_SECONDS = 10, 15, 60
_POLL_SECONDS = 0.5
# Until a Dask worker whose job was lost is asked again. It doubles with each loss.
_FIRST_RETRY_SECONDS, _MOST_RETRY_SECONDS = 5, 900


def _connect(address: str) -> Any:
    try:
        from distributed import Client
        from distributed.comm import get_address_host_port, resolve_address
    except ImportError:
        raise InputError("--cluster needs Dask: pip install 'opfuzz[cluster]'") from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # a loss is told in one line
    if address.endswith(".json") and not os.path.isfile(address):
        raise InputError(f"there is no scheduler file {address}")
    try:
        found = (
            json.loads(Path(address).read_text())["address"] if os.path.isfile(address) else address
        )
        get_address_host_port(resolve_address(found))  # a Client that fails on it hangs the exit
        return Client(found, timeout=_CONNECTING_SECONDS, set_as_default=False, name="opfuzz")
    except (ValueError, KeyError, TypeError, NotImplementedError):
        raise InputError(f"{address!r} is not like tcp://HOST:8786, nor a scheduler file") from None
    except OSError:
        raise CannotFuzz(f"no Dask scheduler answers at {address}") from None


class DaskWorker:
    """A Dask worker that has been asked to take part."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.introduced: messages.Introduced | None = None
        self.device = ""
        self.retry_time: float | None = None


class Membership:
    def __init__(self, address: str, most_members: int | None) -> None:
        self._address, self._most_members = address, most_members
        self._lock = threading.Lock()
        self._present: list[str] = []
        self._members: dict[str, DaskWorker] = {}
        self._losses: Counter[str] = Counter()
        self._last_answer = time.monotonic()
        self._ended = threading.Event()
        self.trouble = ""  # why no worker will come any more
        self.on_newcomer: Callable[[DaskWorker], object] | None = None  # must not wait
        self._client = _connect(address)
        self._call()
        threading.Thread(target=self._keep, daemon=True).start()

    def dismiss(self) -> None:
        """Ends every wait for a member."""
        self._ended.set()
        with self._lock:
            for member in self._members.values():
                member.connection.aborted = True

    def disconnect(self) -> None:
        with suppressed(Exception):  # the scheduler may be gone
            self._client.close(timeout=_CONNECTING_SECONDS)

    def at_work(self) -> list[DaskWorker]:
        with self._lock:
            return [member for member in self._members.values() if not member.connection.aborted]

    def first_members(self, seconds: float, say: Callable[[str], None]) -> list[DaskWorker]:
        deadline, told = time.monotonic() + seconds, False
        while True:
            with self._lock:
                if members := self._new_members():
                    return members
            if self.trouble or time.monotonic() > deadline:
                raise CannotFuzz(self.trouble or f"no Dask worker has joined {self._address}")
            if not told:
                told = True
                say(f"Waiting for a Dask worker to join {self._address}")
            time.sleep(_POLL_SECONDS)

    def _keep(self) -> None:
        while not self._ended.wait(_POLL_SECONDS) and not self.trouble:
            self._call()

    def _call(self) -> None:
        try:
            present = sorted(self._client.nthreads(callback_timeout=_SILENT_SCHEDULER_SECONDS))
            self._last_answer = time.monotonic()
        except Exception:  # Dask tries to reconnect
            if time.monotonic() - self._last_answer < _RECONNECTING_SECONDS:
                return
            present, self.trouble = [], f"the Dask scheduler at {self._address} is gone"
        with self._lock:
            self._present = present
            for address, member in list(self._members.items()):
                if address not in present or self._is_due_for_retry(member):
                    member.connection.broken = self.trouble or "its Dask worker is gone"
                    del self._members[address]
            if self.on_newcomer:
                for member in self._new_members():
                    self.on_newcomer(member)

    def _is_due_for_retry(self, member: DaskWorker) -> bool:
        connection, now = member.connection, time.monotonic()
        if connection.aborted and member.retry_time is None:
            pause = _FIRST_RETRY_SECONDS * 2 ** min(self._losses[connection.address], 10)
            member.retry_time = now + min(pause, _MOST_RETRY_SECONDS)
            self._losses[connection.address] += 1
        return member.retry_time is not None and now > member.retry_time

    def _new_members(self) -> list[DaskWorker]:
        """Admits the workers that have joined. The caller holds the lock."""
        fresh = [address for address in self._present if address not in self._members]
        if self._ended.is_set():
            return []
        if self._most_members:
            at_work = sum(not member.connection.aborted for member in self._members.values())
            fresh = fresh[: max(0, self._most_members - at_work)]
        self._members |= {
            address: DaskWorker(Connection(self._client, address)) for address in fresh
        }
        return [self._members[address] for address in fresh]
