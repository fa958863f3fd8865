"""Records findings, and holds the triage that remains to be done on them."""

import math
import sqlite3
import threading
import time
import traceback
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Container
from functools import partial
from typing import TypeAlias

from msgspec.structs import replace

from opfuzz._campaign.agenda import BEST_FINISHED_FIRST, Agenda, Stage
from opfuzz._campaign.bucket_steps import BucketSteps, NewBucket
from opfuzz._catalog.operators import Catalog
from opfuzz._catalog.seeds import shipped_seeds_of, suits
from opfuzz._generation.relatives import carry
from opfuzz._generation.rng import Rng
from opfuzz._jobs.job import Aborted, Job, JobLost
from opfuzz._protocol.messages import OwnFault
from optriage.base.errors import CannotFuzz, Unchecked
from optriage.base.log import log
from optriage.case.model import Case
from optriage.case.schema import base_name
from optriage.confirm.memo import Memo, MemoRunner
from optriage.confirm.rerun import NO_RERUNS
from optriage.explain.public_searches import PublicSearches
from optriage.finding.model import MILD_KINDS, SLOW_KINDS, Finding, Kind, Reruns
from optriage.finding.runner import Trial
from optriage.finding.visibility import Capabilities, why_undetectable
from optriage.oracle.judging import excuse_for, needs_of, title
from optriage.oracle.signature import signature
from optriage.parting import may_part
from optriage.pipeline import Triage
from optriage.store.records import Bucket, StoredFinding
from optriage.store.writer import Recorded, Writer

Task: TypeAlias = Callable[[Job], None]

# An operator that was slow or grew this often, without a hang or leak, is not rerun for a while.
_MOST_CLEARED_SUSPECTS, _CLEARED_SECONDS = 2, 3600


class TriageQueue:
    """Safe to use from every job's thread."""

    stages: tuple[Stage, ...] = BEST_FINISHED_FIRST

    def __init__(
        self, store: Writer, catalog: Catalog, on_own_fault: Callable[[OwnFault], None]
    ) -> None:
        self._store, self._catalog, self._on_own_fault = store, catalog, on_own_fault
        catalog.public.learn(store.learning.routes())
        self._lock = threading.RLock()
        # Those of the graver kinds, those of the mild ones, and the CPU's in a device's campaign.
        self._agendas = Agenda(), Agenda(), Agenda()
        self._suspects: deque[Finding] = deque()
        self._in_hand: set[str] = set()  # buckets that a job is at work on
        self._interrupted: deque[Task] = deque()  # their jobs were lost
        self._suspicions: Counter[tuple[str, Kind]] = Counter()
        self._suspicions_since = time.monotonic()
        self._proven: set[tuple[str, str]] = set()  # signatures of slow kinds, with the operator
        self._running, self._was_aborted = 0, False
        self.done = 0
        self._public = PublicSearches()
        # By device and guard pages, in which the jobs of a campaign may differ.
        self._memos: dict[tuple[str, bool], Memo] = defaultdict(Memo)
        self._steps = BucketSteps(
            store, catalog, self._public, self.triage, self._add_step, self._announce
        )
        self.unchecked = self._steps.unchecked
        self.new_buckets: list[NewBucket] = []
        self.last_bucket_time: float | None = None

    def is_aside(self, device: str) -> bool:
        """Whether a fault there is not what this campaign is for."""
        return device == "cpu" and not self._catalog.build.traits.is_cpu

    def _agenda(self, kind: Kind, device: str) -> Agenda:
        # On the CPU a mismatch is an audit's, and those are few.
        is_mild = kind in MILD_KINDS and (kind, device) != ("mismatch", "cpu")
        return self._agendas[2 if self.is_aside(device) else is_mild]

    def resume(
        self, operators: Container[str], has_runtime: bool, capabilities: Capabilities
    ) -> None:
        """Takes up what earlier runs left undone, where this one is able to see the same fault."""
        devices = "cpu", self._catalog.build.traits.type

        def comparable(stored: StoredFinding) -> bool:
            then, now = self._store.environment(stored.environment), self._catalog.build.environment
            return (
                stored.finding.case.operator in operators
                and stored.finding.device_type in devices
                and then.torch == now.torch
                and (then.hardware == now.hardware or stored.finding.device == "cpu")
                and has_runtime >= (stored.finding.detectors.guard != "off")
                and not why_undetectable(needs_of(stored.finding), capabilities)
            )

        for finding_id in self._store.unconfirmed_findings():
            if comparable(stored := self._store.finding(finding_id)):
                self._steps.await_reruns(finding_id, stored.bucket)
        self._suspects += [
            suspect
            for suspect in self._store.suspects()
            if suspect.case.operator in operators and suspect.device_type in devices
        ]
        for bucket in self._store.buckets():
            if not bucket.is_confirmed or bucket.expected:
                continue
            if bucket.cause is None and comparable(self._store.lead(bucket.id)):
                self._steps.plan(bucket.id, "explain" if bucket.minimized else "minimize")
            elif may_part(self._store, bucket.id) and comparable(self._store.lead(bucket.id)):
                self._steps.plan(bucket.id, "part")

    @property
    def remaining(self) -> int:
        with self._lock:
            queued = sum(map(len, self._agendas))
            return queued + len(self._suspects) + len(self._interrupted) + self._running

    @property
    def is_cut_short(self) -> bool:
        return self._was_aborted or self.remaining > 0

    def ask_for_reproducer(self, bucket: str) -> None:
        """Queues a bucket whose reproducer is mended, while another of its cases still fails."""
        self._steps.plan(bucket, "minimize")

    def add(self, finding: Finding) -> Recorded | None:
        """Records a finding. One of a slow kind stays a suspect until a rerun shows it again."""
        if finding.kind not in SLOW_KINDS:
            return self.record(finding)
        operator = finding.case.operator
        with self._lock:
            if (signature(finding), operator) in self._proven:
                return self.record(finding)
            if time.monotonic() - self._suspicions_since > _CLEARED_SECONDS and not self._suspects:
                self._suspicions, self._suspicions_since = Counter(), time.monotonic()
            if self._suspicions[operator, finding.kind] < _MOST_CLEARED_SUSPECTS:
                self._suspicions[operator, finding.kind] += 1
                alone = replace(finding, cases=finding.cases[-1:])
                self._store.add_suspect(alone)
                self._suspects.append(alone)
        return None

    def record(self, finding: Finding, so_far: Reruns = NO_RERUNS) -> Recorded:
        catalog = self._catalog
        with self._lock:
            environment = catalog.build.environment
            recorded = self._store.record(finding, environment, catalog.operators.__getitem__)
            if recorded.finding:
                said = recorded.bucket, finding.case.operator, signature(finding)
                log.info("Bucket %s has a new case of %s: %s", *said)
                self._steps.await_reruns(recorded.finding, recorded.bucket, so_far)
            if recorded.new_bucket and not excuse_for(finding):
                self._announce(NewBucket(recorded.bucket, finding.kind, title(finding)))
        return recorded

    def _announce(self, bucket: NewBucket) -> None:
        self.new_buckets.append(bucket)
        self.last_bucket_time = time.monotonic()

    def _add_step(self, bucket: Bucket, stage: Stage, prospect: int) -> None:
        with self._lock:
            self._agenda(bucket.kind, bucket.devices[-1]).add(bucket.id, stage, prospect)

    def take(self) -> Task | None:
        """Returns the most urgent task, which the caller has to run."""
        with self._lock:
            task = self._interrupted.popleft() if self._interrupted else None
            task = task or self._take_from(self._agendas[0])
            if task is None and self._suspects:  # a hang takes long, and must not be left for last
                task = partial(self._examine, self._suspects.popleft())
            task = task or self._take_from(self._agendas[1]) or self._take_from(self._agendas[2])
            self._running += task is not None
            return task and partial(self._run, task)

    def _take_from(self, agenda: Agenda) -> Task | None:
        if (due := agenda.take(self.stages, self._in_hand)) is None:
            return None
        self._in_hand.add(due.bucket)
        return partial(self._work_on, *due)

    def _work_on(self, bucket: str, stage: Stage, job: Job) -> None:
        with self._lock:
            self._in_hand.add(bucket)  # once more, if it was interrupted
        try:
            self._steps.take(self._store.resolve(bucket), stage, job)
        finally:
            with self._lock:
                self._in_hand.discard(bucket)

    def work_off(self, job: Job, seconds: float = math.inf) -> None:
        """Runs tasks outside a campaign. One that has begun is finished."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and (task := self.take()):
            task(job)

    def _run(self, task: Task, job: Job) -> None:
        try:
            task(job)
        except JobLost:
            with self._lock:
                self._interrupted.append(task)
            raise
        except Unchecked as error:  # it stays as it is, for a run that can see it
            self._steps.note_unchecked(error)
        except Aborted:
            self._was_aborted = True
            raise
        except (CannotFuzz, sqlite3.Error, OSError):
            raise
        except Exception as error:  # one bucket's trouble must not end the campaign
            self._on_own_fault(OwnFault(f"triage failed: {error!r}", traceback.format_exc()))
        finally:
            with self._lock:
                self._running -= 1
        self.done += 1

    def triage(self, job: Job) -> Triage:
        def add_other(finding: Finding) -> None:
            if finding.kind != "hang":  # a trial's short time limit says nothing
                self.add(finding)

        runner = MemoRunner(job, self._memos[job.setup.device, job.setup.guards], job.run_together)
        return Triage(self._store, runner, add_other, self._likely_valid_calls, self._public)

    def valid_calls(self, operator: str) -> list[Case]:
        known = [*shipped_seeds_of(operator), *self._accepted_calls(operator)]
        return [case for case in known if suits(case, self._catalog)]

    def _accepted_calls(self, operator: str) -> list[Case]:
        return self._store.accepted_calls(operator)

    def _likely_valid_calls(self, name: str) -> list[Case]:
        """Lists valid calls, its other overloads' too, with the arguments they lack made up."""
        catalog = self._catalog
        rng, operator = Rng(0, catalog.build.dtypes), catalog.operators[name]
        others = (o for o in catalog.operators if o != name and base_name(o) == base_name(name))
        carried = [carry(rng, case, operator) for o in others for case in self.valid_calls(o)]
        return self.valid_calls(name) + carried

    def _rerun_suspect(self, suspect: Finding, job: Job) -> Finding | None:
        trial = Trial(suspect.cases, suspect.detectors, on_cpu=suspect.device == "cpu")
        outcome = (verdict := job.run(trial)).outcome
        if outcome.ending == "not-run":
            raise Unchecked(f"{suspect.case.operator} cannot be checked here: {outcome.message}")
        return verdict.finding

    def _examine(self, suspect: Finding, job: Job) -> None:
        log.info("Examining a suspected %s of %s", suspect.kind, suspect.case.operator)
        if (signature(suspect), suspect.case.operator) in self._proven:
            self.record(suspect)
        elif found := self._rerun_suspect(suspect, job):
            is_alike = signature(found) == signature(suspect)
            self.record(found, Reruns(1, 1, False) if is_alike else NO_RERUNS)
            if found.kind in SLOW_KINDS:
                with self._lock:
                    self._proven.add((signature(found), found.case.operator))
        if (signature(suspect), suspect.case.operator) in self._proven:
            with self._lock:
                self._suspicions[suspect.case.operator, suspect.kind] -= 1
        self._store.drop_suspect(suspect)
