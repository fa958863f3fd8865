"""A job on each worker of a Dask cluster, for as long as that worker lasts."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from opfuzz._campaign.pool import JobPool
from opfuzz._campaign.settings import Settings
from opfuzz._catalog.build import describe_build, with_device
from opfuzz._catalog.operators import Catalog
from opfuzz._cluster import messages
from opfuzz._cluster.load_transfer import files_to_send, own_operators
from opfuzz._cluster.membership import DaskWorker, Membership
from opfuzz._cluster.remote_job import RemoteJob, SharedCoverage
from opfuzz._jobs.job import Aborted, Job, JobLost
from opfuzz._protocol.messages import Build, OwnFault
from optriage.base.errors import CannotFuzz, InputError
from optriage.base.text import type_of_device
from optriage.environment.loads import NO_LOADS, Loads
from optriage.finding.model import Environment

T = TypeVar("T")

# A batch system may take its time to start a worker, so opfuzz waits for as long as it was to fuzz.
_LEAST_WAIT_SECONDS, _UNTIMED_WAIT_SECONDS = 20, 600
_MOST_STARTS_AT_ONCE = 32


def pick_device(wanted: Sequence[str], count: int, taken: Counter[str]) -> str:
    """Picks the least used of `wanted`. A bare type stands for all `count` that a worker sees."""
    if len(wanted) == 1 and ":" not in wanted[0] and count > 1:
        wanted = [f"{wanted[0]}:{index}" for index in range(count)]
    return min(wanted, key=taken.__getitem__)


def _versions(environment: Environment) -> str:
    commit = environment.torch_commit[:10]
    return f"torch {environment.torch} ({commit}) and opfuzz {environment.opfuzz}"


class _OtherBuild(CannotFuzz):
    pass


class DaskPool(JobPool):
    def __init__(
        self, address: str, most_jobs: int | None, seconds: float | None, say: Callable[[str], None]
    ) -> None:
        super().__init__(say)
        self._patience = max(seconds or _UNTIMED_WAIT_SECONDS, _LEAST_WAIT_SECONDS)
        self._lock = threading.Lock()
        self._ready: list[Job] = []
        self._build: Build | None = None  # that every worker has to have
        self._coverage: SharedCoverage | None = None
        self._membership = Membership(address, most_jobs)
        self._starts = ThreadPoolExecutor(_MOST_STARTS_AT_ONCE)
        # Last first: the starts end only once their lines do.
        self.callback(self._membership.disconnect)
        self.callback(self._starts.shutdown, cancel_futures=True)
        self.callback(self._membership.dismiss)

    def describe(self, loads: Loads, device: str, harness: Path | None) -> Build:
        if self._build is None:
            here = describe_build(loads if harness else NO_LOADS, "cpu", harness, self._say)
            if harness:
                loads = replace(here.environment.loads, sanitizer="")
            loads, self._here = with_device(loads, device), here.environment
            parts = loads, files_to_send(loads), own_operators(), type_of_device(device)
            self._introduction = messages.Introduce(*parts)
            self._first = self._membership.first_members(self._patience, self._say)
            self._first = [*self._with_each(self._introduce)]
            for member in self._first:
                assert member.introduced
                self._build = self._build or member.introduced.build
                self._check(member, member.introduced.build)
            assert self._build
            seeds, patterns = here.harness_seeds, here.harness_patterns
            self._build = replace(self._build, harness_seeds=seeds, harness_patterns=patterns)
        return self._build

    def _with_each(self, step: Callable[[DaskWorker], T]) -> dict[DaskWorker, T]:
        """Runs a step for all the first members at once. Raises only if it fails for them all."""
        steps = {member: self._starts.submit(step, member) for member in self._first}
        results, failures = {}, {}
        for member, future in steps.items():
            try:
                results[member] = future.result()
            except CannotFuzz as error:
                failures[member] = error
        for member, failure in failures.items():
            if not results:
                raise CannotFuzz(f"{member.connection.address} cannot take part: {failure}")
            self._leave_out(member, failure)
        return results

    def _introduce(self, member: DaskWorker) -> None:
        try:
            member.introduced = member.connection.ask(self._introduction, messages.Introduced)
        except InputError as error:
            raise InputError(f"on the Dask worker {member.connection.address}: {error}") from None

    def _check(self, member: DaskWorker, build: Build) -> None:
        """Blocks, errors and frames mean something else in another build."""
        assert self._build
        theirs, ours, worker = (
            _versions(build.environment),
            _versions(self._here),
            member.connection.address,
        )
        if theirs != ours:
            raise _OtherBuild(f"builds differ: {worker} has {theirs}, and this machine {ours}")
        if build.identity != self._build.identity:
            first = self._first[0].connection.address
            raise _OtherBuild(
                f"builds differ: {worker} has other libraries than {first}, though both have {ours}"
            )

    def size(self) -> int:
        return len(self._first)

    def start(
        self, catalog: Catalog, settings: Settings, on_own_fault: Callable[[OwnFault], None]
    ) -> list[Job]:
        self._catalog, self._settings, self._on_own_fault = catalog, settings, on_own_fault
        jobs = [*self._with_each(self._start_job).values()]
        self._membership.on_newcomer = lambda member: self._starts.submit(self._recruit, member)
        return jobs

    def _start_job(self, member: DaskWorker) -> Job:
        assert member.introduced
        connection, place, count = (
            member.connection,
            member.introduced.place,
            member.introduced.build.devices,
        )
        with self._lock:
            peers = self._membership.at_work()
            taken = Counter(m.device for m in peers if m.introduced and m.introduced.place == place)
            member.device = pick_device(self._settings.devices, count, taken)
        connection.on_own_fault = self._on_own_fault
        settings = replace(self._settings, devices=(member.device,))
        started = connection.ask(messages.Start(self._catalog.build, settings), messages.Started)
        plan = started.setup.coverage
        blocks = plan.blocks if plan else 0
        with self._lock:
            if self._coverage is None:
                self._coverage = SharedCoverage(blocks)
                self.seen = self._coverage.seen if plan else None
                self.missing, self.has_runtime = started.missing, started.has_runtime
        if (blocks, started.has_runtime) != (len(self._coverage.seen), self.has_runtime):
            raise _OtherBuild("it has other detectors than the rest; compare `opfuzz doctor`")
        return RemoteJob(self._catalog, started.setup, connection, self._coverage)

    def _recruit(self, member: DaskWorker) -> None:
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

    def _leave_out(self, member: DaskWorker, error: Exception) -> None:
        member.retry_time = math.inf if isinstance(error, _OtherBuild) else None
        member.connection.close()
        self._say(f"Left out {member.connection.address}: {error}")

    def newcomers(self) -> list[Job]:
        with self._lock:
            ready, self._ready = self._ready, []
        return ready

    def wait_for_jobs(self, loss: JobLost, seconds: float, fuzzing_seconds_left: float) -> None:
        out_of_time = fuzzing_seconds_left <= 0 and seconds > _LEAST_WAIT_SECONDS
        if self._membership.trouble or out_of_time or seconds > self._patience:
            why = self._membership.trouble or "no Dask worker is left"
            raise CannotFuzz(f"{why}. Everything is saved, and the next run carries on from there")
