"""Where a campaign's jobs come from."""

import abc
import contextlib
import mmap
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

from opfuzz._build import describe_build
from opfuzz._campaign.job import Job, JobLost
from opfuzz._campaign.local_job import LocalJob
from opfuzz._campaign.settings import Settings
from opfuzz._catalog import Catalog
from opfuzz._equipment import Equipment, equip
from opfuzz._native.blocks import map_file
from opfuzz._protocol import Build, OwnFault
from opfuzz._scratch import scratch_folder
from optriage._store.learning import joined_coverage


class Crew(contextlib.ExitStack, abc.ABC):
    """Leaving it ends every job."""

    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__()
        self._say = say
        # Known once it has started.
        self.seen: mmap.mmap | bytearray | None = None  # a byte for each block
        self.missing: list[str] = []
        self.has_runtime = False

    @abc.abstractmethod
    def describe(self, loads: tuple[str, ...], device: str, harness: Path | None) -> Build: ...

    @abc.abstractmethod
    def start(
        self, catalog: Catalog, settings: Settings, on_own_fault: Callable[[OwnFault], None]
    ) -> list[Job]:
        """The first jobs, ready for work."""

    def size(self) -> int | None:
        """How many jobs there will be at first, unless that is the caller's choice."""
        return None

    def newcomers(self) -> list[Job]:
        """Jobs that have become ready since."""
        return []

    def wait_for_jobs(self, loss: JobLost, seconds: float, fuzzing_seconds_left: float) -> None:
        """No job has been left for so many `seconds`. Raises unless there is hope of another."""
        raise loss

    def add_coverage(self, seen: bytes) -> None:
        """Before any job fuzzes."""
        if self.seen is not None and len(seen) == len(self.seen):
            self.seen[:] = joined_coverage(self.seen[:], seen)


def equip_for(
    build: Build, settings: Settings, scratch: Path, say: Callable[[str], None]
) -> Equipment:
    return equip(
        build,
        settings.devices[0],
        scratch,
        settings.without,
        say,
        settings.seed,
        settings.memory_bytes,
        rules=settings.rules,
        checker=settings.checker,
        large=settings.large,
        repeatable=settings.repeatable,
    )


class LocalCrew(Crew):
    def describe(self, loads: tuple[str, ...], device: str, harness: Path | None) -> Build:
        return describe_build(loads, device, harness, self._say)

    def start(
        self, catalog: Catalog, settings: Settings, on_own_fault: Callable[[OwnFault], None]
    ) -> list[Job]:
        scratch = self.enter_context(scratch_folder())
        equipment = equip_for(catalog.build, settings, scratch, self._say)
        jobs = []
        for device in islice(cycle(settings.devices), settings.jobs):
            job = LocalJob(catalog, equipment.on(device), scratch, on_own_fault)
            jobs.append(self.enter_context(contextlib.closing(job)))
        missing = [note for job in jobs for note in job.wait_until_ready()]
        self.missing = list(dict.fromkeys(equipment.missing + missing))
        self.has_runtime = equipment.preload
        if plan := equipment.setup.coverage:
            self.seen = map_file(plan.seen_file)
        return [*jobs]
