"""The jobs of a campaign with --against: each has a worker of either build."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from opfuzz._campaign.pool import LocalPool
from opfuzz._campaign.settings import Settings
from opfuzz._catalog.operators import Catalog
from opfuzz._catalog.other_build import OtherBuild
from opfuzz._catalog.scope import Scope
from opfuzz._files.scratch import scratch_folder
from opfuzz._jobs.against.paired_job import PairedJob
from opfuzz._jobs.job import Job
from opfuzz._jobs.local import FOR_RERUNS, LocalJob
from opfuzz._launch.interpreter import borrowing_interpreter
from opfuzz._launch.plan import plan_launch
from opfuzz._protocol.messages import Build, OwnFault
from opfuzz._protocol.options import WorkerOptions
from optriage.environment.loads import Loads


class AgainstPool(LocalPool):
    def __init__(self, python: str, code: tuple[str, ...], say: Callable[[str], None]) -> None:
        """Prepares the pool. The other build loads `code` in place of --load, if there is any."""
        super().__init__(say)
        self._python, self._code = python, code
        self._other: OtherBuild | None = None

    def describe(self, loads: Loads, device: str, harness: Path | None) -> Build:
        if self._other is not None:
            return super().describe(loads, device, harness)
        python = borrowing_interpreter(self._python, self.enter_context(scratch_folder()))
        build = super().describe(loads, device, harness)
        self._other = OtherBuild.describe(python, build, self._code, device, self._say)
        return replace(
            build, dtypes=tuple(d for d in build.dtypes if d in self._other.build.dtypes)
        )

    def narrowed(self, scope: Scope) -> Scope:
        assert self._other
        scope, notes = self._other.narrowed(scope)
        torch = self._other.build.environment.torch
        self.remarks = [f"The other build is torch {torch}, in {self._other.python.path}.", *notes]
        return scope

    def start(
        self, catalog: Catalog, settings: Settings, on_own_fault: Callable[[OwnFault], None]
    ) -> list[Job]:
        assert self._other
        theirs, scratch = self._other.catalog_beside(catalog), self.enter_context(scratch_folder())
        options = WorkerOptions(  # it only reruns cases, so nothing steers it
            without=(*settings.without, *FOR_RERUNS.without),
            memory_bytes=settings.memory_bytes,
            rules=settings.rules,
            checks_off=settings.checks_off,
            checker=settings.checker,
            large=settings.large,
        )
        launch = plan_launch(theirs.build, settings.devices[0], scratch, options, self._say)
        launch, others = launch._replace(python=self._other.python), []
        for number in range(settings.jobs):  # these load while the tested ones do
            device = settings.devices[number % len(settings.devices)]
            other = LocalJob(theirs, launch.on(device), scratch, on_own_fault)
            others.append(self.enter_context(contextlib.closing(other)))
        tested = self._start_local(catalog, settings, on_own_fault)
        missing = (note for other in others for note in other.wait_until_ready())
        self.missing += [f"{note}, in the other build" for note in dict.fromkeys(missing)]
        return [PairedJob(catalog, *pair) for pair in zip(tested, others, strict=True)]
