"""A job on each worker of a Dask cluster, for as long as that worker lasts."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from opfuzz._build import describe_build, with_device
from opfuzz._campaign.crew import Crew
from opfuzz._campaign.job import Aborted, Job, JobLost
from opfuzz._campaign.settings import Settings
from opfuzz._catalog import Catalog
from opfuzz._cluster import messages
from opfuzz._cluster.parcels import own_operators, parcels_of
from opfuzz._cluster.remote_job import RemoteJob, SharedCoverage
from opfuzz._cluster.roll import Member, Roll
from opfuzz._protocol import Build, OwnFault
from optriage._errors import CannotFuzz, InputError
from optriage._finding import Environment
from optriage._loads import is_sanitizer
from optriage._text import type_of_device

T = TypeVar("T")

# A batch system may take its time to start a worker, so opfuzz waits for as long as it was to fuzz.
_LEAST_WAIT_SECONDS, _UNTIMED_WAIT_SECONDS = 20, 600
_MOST_STARTS_AT_ONCE = 32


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


class ClusterCrew(Crew):
    def __init__(
        self, address: str, most_jobs: int | None, seconds: float | None, say: Callable[[str], None]
    ) -> None:
        super().__init__(say)
        self._patience = max(seconds or _UNTIMED_WAIT_SECONDS, _LEAST_WAIT_SECONDS)
        self._lock = threading.Lock()
        self._ready: list[Job] = []
        self._build: Build | None = None  # that every worker has to have
        self._coverage: SharedCoverage | None = None
        self._roll = Roll(address, most_jobs)
        self._starts = ThreadPoolExecutor(_MOST_STARTS_AT_ONCE)
        # Last first: the starts end only once their lines do.
        self.callback(self._roll.disconnect)
        self.callback(self._starts.shutdown, cancel_futures=True)
        self.callback(self._roll.dismiss)

    def describe(self, loads: tuple[str, ...], device: str, harness: Path | None) -> Build:
        if self._build is None:
            here = describe_build(loads if harness else (), "cpu", harness, self._say)
            if harness:
                loads = tuple(load for load in here.environment.loads if not is_sanitizer(load))
            loads, self._here = with_device(loads, device), here.environment
            parts = loads, parcels_of(loads), own_operators(), type_of_device(device)
            self._introduction = messages.Introduce(*parts)
            self._first = self._roll.first_members(self._patience, self._say)
            self._first = [*self._with_each(self._introduce)]
            for member in self._first:
                assert member.introduced
                self._build = self._build or member.introduced.build
                self._check(member, member.introduced.build)
            assert self._build
            seeds, patterns = here.harness_seeds, here.harness_patterns
            self._build = replace(self._build, harness_seeds=seeds, harness_patterns=patterns)
        return self._build

    def _with_each(self, step: Callable[[Member], T]) -> dict[Member, T]:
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

    def _introduce(self, member: Member) -> None:
        try:
            member.introduced = member.line.ask(self._introduction, messages.Introduced)
        except InputError as error:
            raise InputError(f"on the Dask worker {member.line.address}: {error}") from None

    def _check(self, member: Member, build: Build) -> None:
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
        self._roll.on_newcomer = lambda member: self._starts.submit(self._recruit, member)
        return jobs

    def _start_job(self, member: Member) -> Job:
        assert member.introduced
        line, place, count = member.line, member.introduced.place, member.introduced.build.devices
        with self._lock:
            peers = self._roll.at_work()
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

    def _recruit(self, member: Member) -> None:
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

    def _leave_out(self, member: Member, error: Exception) -> None:
        member.retry_time = math.inf if isinstance(error, _OtherBuild) else None
        member.line.close()
        self._say(f"Left out {member.line.address}: {error}")

    def newcomers(self) -> list[Job]:
        with self._lock:
            ready, self._ready = self._ready, []
        return ready

    def wait_for_jobs(self, loss: JobLost, seconds: float, fuzzing_seconds_left: float) -> None:
        out_of_time = fuzzing_seconds_left <= 0 and seconds > _LEAST_WAIT_SECONDS
        if self._roll.trouble or out_of_time or seconds > self._patience:
            why = self._roll.trouble or "no Dask worker is left"
            raise CannotFuzz(f"{why}. Everything is saved, and the next run carries on from there")
