"""Where a campaign's jobs come from."""

import abc
import contextlib
import mmap
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

from opfuzz._campaign.settings import Settings
from opfuzz._catalog.build import describe_build
from opfuzz._catalog.operators import Catalog
from opfuzz._catalog.scope import Scope
from opfuzz._files.scratch import scratch_folder
from opfuzz._jobs.job import Job, JobLost
from opfuzz._jobs.local import LocalJob
from opfuzz._launch.plan import plan_launch
from opfuzz._native.coverage_plan import map_file
from opfuzz._protocol.messages import Build, OwnFault
from optriage.environment.loads import Loads
from optriage.store.learning import joined_coverage


class JobPool(contextlib.ExitStack, abc.ABC):
    """Leaving it ends every job."""

    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__()
        self._say = say
        # Known once it has started.
        self.seen: mmap.mmap | bytearray | None = None  # a byte for each block
        self.missing: list[str] = []
        self.has_runtime = False
        self.remarks: list[str] = []  # on what `narrowed` has left out

    @abc.abstractmethod
    def describe(self, loads: Loads, device: str, harness: Path | None) -> Build: ...

    @abc.abstractmethod
    def start(
        self, catalog: Catalog, settings: Settings, on_own_fault: Callable[[OwnFault], None]
    ) -> list[Job]:
        """Returns the first jobs, ready for work."""

    def narrowed(self, scope: Scope) -> Scope:
        """Leaves out what its jobs cannot fuzz."""
        return scope

    def size(self) -> int | None:
        """Says how many jobs there will be at first, unless that is the caller's choice."""
        return None

    def newcomers(self) -> list[Job]:
        """Jobs that have become ready since."""
        return []

    def wait_for_jobs(self, loss: JobLost, seconds: float, fuzzing_seconds_left: float) -> None:
        """Raises unless another job may still come, after `seconds` without any."""
        raise loss

    def add_coverage(self, seen: bytes) -> None:
        """Marks blocks as already seen. Call it before any job fuzzes."""
        if self.seen is not None and len(seen) == len(self.seen):
            self.seen[:] = joined_coverage(self.seen[:], seen)


class LocalPool(JobPool):
    def describe(self, loads: Loads, device: str, harness: Path | None) -> Build:
        return describe_build(loads, device, harness, self._say)

    def start(
        self, catalog: Catalog, settings: Settings, on_own_fault: Callable[[OwnFault], None]
    ) -> list[Job]:
        return [*self._start_local(catalog, settings, on_own_fault)]

    def _start_local(
        self, catalog: Catalog, settings: Settings, on_own_fault: Callable[[OwnFault], None]
    ) -> list[LocalJob]:
        scratch = self.enter_context(scratch_folder())
        launch = plan_launch(catalog.build, settings.devices[0], scratch, settings, self._say)
        jobs = []
        for device in islice(cycle(settings.devices), settings.jobs):
            job = LocalJob(catalog, launch.on(device), scratch, on_own_fault)
            jobs.append(self.enter_context(contextlib.closing(job)))
        missing = [note for job in jobs for note in job.wait_until_ready()]
        self.missing = list(dict.fromkeys(launch.missing + missing))
        self.has_runtime = launch.preload
        if plan := launch.setup.coverage:
            self.seen = map_file(plan.seen_file)
        return jobs
