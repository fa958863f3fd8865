"""Workers for the commands that run cases outside a campaign, each started when first needed."""

import contextlib
import shlex
import time
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple, cast

from msgspec.structs import replace

from opfuzz._campaign.against_pool import AgainstPool
from opfuzz._campaign.settings import Settings
from opfuzz._campaign.triage_queue import TriageQueue
from opfuzz._catalog.build import describe_build
from opfuzz._catalog.operators import Catalog
from opfuzz._catalog.references import with_references_tied_from
from opfuzz._catalog.target_schemas import stored_examples, with_examples
from opfuzz._jobs.job import Job
from opfuzz._jobs.local import FOR_RERUNS, lone_job
from opfuzz._protocol.messages import OwnFault
from opfuzz._protocol.options import usual_memory
from optriage.base.errors import CannotFuzz, InputError
from optriage.case.model import Case
from optriage.case.tree import total_elements
from optriage.confirm.recheck import missing_target
from optriage.environment.loads import NO_LOADS, Loads
from optriage.evidence.cryptic_rules import Rules
from optriage.finding.visibility import AGAINST, Needs, why_undetectable
from optriage.oracle.judging import needs_of
from optriage.store.records import StoredFinding
from optriage.store.writer import Writer

_MOST_USUAL_ELEMENTS = 1 << 22  # only a run with --large makes more


def is_large(case: Case) -> bool:
    return total_elements(case) > _MOST_USUAL_ELEMENTS


class DeviceJob(NamedTuple):
    catalog: Catalog
    job: Job
    queue: TriageQueue


class LazyJobs(contextlib.ExitStack):
    def __init__(
        self,
        store: Writer,
        loads: Loads,
        rules: Rules,
        say: Callable[[str], None],
        against: str = "",
        against_loads: tuple[str, ...] = (),
    ) -> None:
        """Prepares the jobs. Only a difference between two builds is run `against` another."""
        super().__init__()
        self.store, self.rules, self._say = store, rules, say
        self._against, self._against_loads = against, against_loads
        self.loads = with_references_tied_from(store, loads)
        self._started: dict[object, DeviceJob | CannotFuzz] = {}

    def on(self, device: str, large: bool = False, more_loads: Loads = NO_LOADS) -> DeviceJob:
        """Raises CannotFuzz where the device is not at hand."""
        loads = self.loads | more_loads
        key = device, large, loads
        if key not in self._started:
            try:
                build = describe_build(loads, device, say=self._say)
                catalog = Catalog(with_examples(build, stored_examples(self.store, build)))
                memory = usual_memory(large)
                options = replace(FOR_RERUNS, rules=self.rules, large=large, memory_bytes=memory)
                started = lone_job(catalog, device, self._complain, options)
                job, _ = self.enter_context(started)
                self._started[key] = DeviceJob(
                    catalog, job, TriageQueue(self.store, catalog, self._complain)
                )
            except CannotFuzz as error:
                self._started[key] = error
        if isinstance(device_job := self._started[key], CannotFuzz):
            raise device_job
        return device_job

    def _paired(self, device: str) -> DeviceJob:
        if not self._against:
            raise InputError("it is a difference between two builds, and needs its --against")
        if (key := (AGAINST, device)) not in self._started:
            pool = self.enter_context(AgainstPool(self._against, self._against_loads, self._say))
            build = pool.describe(self.loads, device, None)
            catalog = Catalog(with_examples(build, stored_examples(self.store, build)))
            settings = Settings(devices=(device,), without=FOR_RERUNS.without, rules=self.rules)
            (job,) = pool.start(catalog, settings, self._complain)
            queue = TriageQueue(self.store, catalog, self._complain)
            self._started[key] = DeviceJob(catalog, job, queue)
        return cast(DeviceJob, self._started[key])

    def for_finding(self, stored: StoredFinding) -> DeviceJob:
        """Raises InputError where the operator is missing, and CannotFuzz where the device is."""
        finding = stored.finding
        # A database is data: what it names is never loaded unasked.
        used = self.store.environment(stored.environment).loads
        flags = shlex.join(chain(*(flag for flag in used.flags if flag not in self.loads.flags)))
        hint = f"; it was found with {flags}" if flags else ""
        try:
            needs_room = any(map(is_large, finding.cases)) and not finding.detectors.setting
            device = finding.device_type
            device_job = self._paired(device) if finding.change else self.on(device, needs_room)
        except CannotFuzz as error:
            raise CannotFuzz(f"{error}{hint}") from None
        if finding.case.operator not in device_job.catalog.operators:
            raise InputError(f"this torch has no operator {finding.case.operator}{hint}")
        reference = Needs(reference=needs_of(finding).reference)
        missing = missing_target(finding, self.store.operator, self.loads)
        if missing := missing or why_undetectable(reference, device_job.job.capabilities):
            raise InputError(f"{missing}{hint}")
        return device_job

    def finish_triage(self, seconds: float) -> float:
        """Returns the time that it took. A later `opfuzz run` takes up whatever is left."""
        started = time.monotonic()
        for device_job in self._started.values():
            if isinstance(device_job, DeviceJob):
                device_job.queue.work_off(device_job.job, started + seconds - time.monotonic())
        return time.monotonic() - started

    def _complain(self, error: OwnFault) -> None:
        self._say(f"opfuzz failed: {error.logged()}")
