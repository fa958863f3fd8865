"""A job on each worker of a Dask cluster, for as long as that worker lasts."""

import contextlib
import json
import logging
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from opfuzz._build import describe_build, with_device
from opfuzz._campaign.crew import Crew
from opfuzz._campaign.job import Aborted, Job, JobLost
from opfuzz._campaign.settings import Settings
from opfuzz._catalog import Catalog
from opfuzz._cluster import messages
from opfuzz._cluster.line import Line
from opfuzz._cluster.parcels import own_operators, parcels_of
from opfuzz._cluster.remote_job import RemoteJob, SharedCoverage
from opfuzz._protocol import Build, OwnFault
from optriage._errors import CannotFuzz, InputError
from optriage._finding import Environment
from optriage._loads import is_sanitizer
from optriage._text import type_of_device

T = TypeVar("T")

_CONNECTING_SECONDS, _RECONNECTING_SECONDS, _SILENT_SCHEDULER_SECONDS = 10, 15, 60
_ROLL_CALL_SECONDS = 0.5
# A batch system may take its time to start a worker, so opfuzz waits for as long as it was to fuzz.
_LEAST_WAIT_SECONDS, _UNTIMED_WAIT_SECONDS = 20, 600
_MOST_STARTS_AT_ONCE = 32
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


def pick_device(wanted: Sequence[str], count: int, taken: Counter[str]) -> str:
    """The least used of those `wanted`. A bare type stands for all `count` that a worker sees."""
    if len(wanted) == 1 and ":" not in wanted[0] and count > 1:
        wanted = [f"{wanted[0]}:{index}" for index in range(count)]
    return min(wanted, key=taken.__getitem__)


def _versions(environment: Environment) -> str:
    commit = environment.torch_commit[:10]
    return f"torch {environment.torch} ({commit}) and opfuzz {environment.opfuzz}"


class _OtherBuild(CannotFuzz):
    pass


class _Member:
    """A Dask worker that has been asked to take part."""

    def __init__(self, line: Line) -> None:
        self.line = line
        self.introduced: messages.Introduced | None = None
        self.device = ""
        self.retry_time: float | None = None


class ClusterCrew(Crew):
    def __init__(
        self, address: str, most_jobs: int | None, seconds: float | None, say: Callable[[str], None]
    ) -> None:
        super().__init__(say)
        self._address, self._most_jobs = address, most_jobs
        self._patience = max(seconds or _UNTIMED_WAIT_SECONDS, _LEAST_WAIT_SECONDS)
        self._lock = threading.Lock()
        self._present: list[str] = []
        self._members: dict[str, _Member] = {}
        self._losses: Counter[str] = Counter()
        self._last_roll = time.monotonic()
        self._ready: list[Job] = []
        self._build: Build | None = None  # that every worker has to have
        self._coverage: SharedCoverage | None = None
        self._recruiting, self._trouble = False, ""
        self._client = _connect(address)
        self._starts = ThreadPoolExecutor(_MOST_STARTS_AT_ONCE)
        self._ended = threading.Event()
        self.callback(self._disband)
        self._call_roll()
        threading.Thread(target=self._keep_roll, daemon=True).start()

    def _disband(self) -> None:
        self._ended.set()
        with self._lock:
            for member in self._members.values():
                member.line.aborted = True
        self._starts.shutdown(cancel_futures=True)
        with contextlib.suppress(Exception):  # the scheduler may be gone
            self._client.close(timeout=_CONNECTING_SECONDS)

    def _keep_roll(self) -> None:
        while not self._ended.wait(_ROLL_CALL_SECONDS) and not self._trouble:
            self._call_roll()

    def _call_roll(self) -> None:
        try:
            present = sorted(self._client.nthreads(callback_timeout=_SILENT_SCHEDULER_SECONDS))
            self._last_roll = time.monotonic()
        except Exception:  # Dask tries to reconnect
            if time.monotonic() - self._last_roll < _RECONNECTING_SECONDS:
                return
            present, self._trouble = [], f"the Dask scheduler at {self._address} is gone"
        with self._lock:
            self._present = present
            for address, member in list(self._members.items()):
                if address not in present or self._is_due_for_retry(member):
                    member.line.broken = self._trouble or "its Dask worker is gone"
                    del self._members[address]
            for member in self._new_members() if self._recruiting else ():
                self._starts.submit(self._recruit, member)

    def _is_due_for_retry(self, member: _Member) -> bool:
        line, now = member.line, time.monotonic()
        if line.aborted and member.retry_time is None:
            pause = _FIRST_RETRY_SECONDS * 2 ** min(self._losses[line.address], 10)
            member.retry_time = now + min(pause, _MOST_RETRY_SECONDS)
            self._losses[line.address] += 1
        return member.retry_time is not None and now > member.retry_time

    def _new_members(self) -> list[_Member]:
        """Under the lock."""
        fresh = [address for address in self._present if address not in self._members]
        if self._ended.is_set():
            return []
        if self._most_jobs:
            at_work = sum(not member.line.aborted for member in self._members.values())
            fresh = fresh[: max(0, self._most_jobs - at_work)]
        self._members |= {address: _Member(Line(self._client, address)) for address in fresh}
        return [self._members[address] for address in fresh]

    def describe(self, loads: tuple[str, ...], device: str, harness: Path | None) -> Build:
        if self._build is None:
            here = describe_build(loads if harness else (), "cpu", harness, self._say)
            if harness:
                loads = tuple(load for load in here.environment.loads if not is_sanitizer(load))
            loads, self._here = with_device(loads, device), here.environment
            parts = loads, parcels_of(loads), own_operators(), type_of_device(device)
            self._introduction = messages.Introduce(*parts)
            self._first = self._first_members()
            self._first = [*self._with_each(self._introduce)]
            for member in self._first:
                assert member.introduced
                self._build = self._build or member.introduced.build
                self._check(member, member.introduced.build)
            assert self._build
            seeds, patterns = here.harness_seeds, here.harness_patterns
            self._build = replace(self._build, harness_seeds=seeds, harness_patterns=patterns)
        return self._build

    def _first_members(self) -> list[_Member]:
        deadline, told = time.monotonic() + self._patience, False
        while True:
            with self._lock:
                if members := self._new_members():
                    return members
            if self._trouble or time.monotonic() > deadline:
                raise CannotFuzz(self._trouble or f"no Dask worker has joined {self._address}")
            if not told:
                told = True
                self._say(f"Waiting for a Dask worker to join {self._address}")
            time.sleep(_ROLL_CALL_SECONDS)

    def _with_each(self, step: Callable[[_Member], T]) -> dict[_Member, T]:
        """For the first members, all at once. Raises only if it fails for them all."""
        steps = {member: self._starts.submit(step, member) for member in self._first}
        results, failures = {}, {}
        for member, future in steps.items():
            try:
                results[member] = future.result()
            except CannotFuzz as error:
                failures[member] = error
        for member, failure in failures.items():
            if not results:
                raise CannotFuzz(f"{member.line.address} cannot take part: {failure}")
            self._leave_out(member, failure)
        return results

    def _introduce(self, member: _Member) -> None:
        try:
            member.introduced = member.line.ask(self._introduction, messages.Introduced)
        except InputError as error:
            raise InputError(f"on the Dask worker {member.line.address}: {error}") from None

    def _check(self, member: _Member, build: Build) -> None:
        """Blocks, errors and frames mean something else in another build."""
        assert self._build
        theirs, ours, worker = (
            _versions(build.environment),
            _versions(self._here),
            member.line.address,
        )
        if theirs != ours:
            raise _OtherBuild(f"builds differ: {worker} has {theirs}, and this machine {ours}")
        if build.identity != self._build.identity:
            raise _OtherBuild(
                f"builds differ: {worker} has other libraries than {self._first[0].line.address}, "
                f"though both have {ours}"
            )

    def size(self) -> int:
        return len(self._first)

    def start(
        self, catalog: Catalog, settings: Settings, on_own_fault: Callable[[OwnFault], None]
    ) -> list[Job]:
        self._catalog, self._settings, self._on_own_fault = catalog, settings, on_own_fault
        jobs = [*self._with_each(self._start_job).values()]
        self._recruiting = True
        return jobs

    def _start_job(self, member: _Member) -> Job:
        assert member.introduced
        line, place, count = member.line, member.introduced.place, member.introduced.build.devices
        with self._lock:
            peers = (m for m in self._members.values() if m.introduced and not m.line.aborted)
            taken = Counter(m.device for m in peers if m.introduced and m.introduced.place == place)
            member.device = pick_device(self._settings.devices, count, taken)
        line.on_own_fault = self._on_own_fault
        settings = replace(self._settings, devices=(member.device,))
        started = line.ask(messages.Start(self._catalog.build, settings), messages.Started)
        plan = started.setup.coverage
        blocks = plan.blocks if plan else 0
        with self._lock:
            if self._coverage is None:
                self._coverage = SharedCoverage(blocks)
                self.seen = self._coverage.seen if plan else None
                self.missing, self.has_runtime = started.missing, started.has_runtime
        if (blocks, started.has_runtime) != (len(self._coverage.seen), self.has_runtime):
            raise _OtherBuild("it has other detectors than the rest; compare `opfuzz doctor`")
        return RemoteJob(self._catalog, started.setup, line, self._coverage)

    def _recruit(self, member: _Member) -> None:
        try:
            self._introduce(member)
            assert member.introduced
            self._check(member, member.introduced.build)
            job = self._start_job(member)
        except (InputError, CannotFuzz) as error:
            self._leave_out(member, error)
        except Aborted:
            pass
        else:
            self._say(f"Added {job.name}")
            with self._lock:
                self._ready.append(job)

    def _leave_out(self, member: _Member, error: Exception) -> None:
        member.retry_time = math.inf if isinstance(error, _OtherBuild) else None
        member.line.close()
        self._say(f"Left out {member.line.address}: {error}")

    def newcomers(self) -> list[Job]:
        with self._lock:
            ready, self._ready = self._ready, []
        return ready

    def wait_for_jobs(self, loss: JobLost, seconds: float, fuzzing_seconds_left: float) -> None:
        out_of_time = fuzzing_seconds_left <= 0 and seconds > _LEAST_WAIT_SECONDS
        if self._trouble or out_of_time or seconds > self._patience:
            raise CannotFuzz(
                f"{self._trouble or 'no Dask worker is left'}. Everything is saved, and the next "
                "run carries on from there"
            )
