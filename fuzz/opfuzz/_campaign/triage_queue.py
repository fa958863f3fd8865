"""Records findings, and holds the triage that remains to be done on them."""

import math
import sqlite3
import threading
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable, Container
from functools import partial
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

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
from optriage.finding.model import MILD_KINDS, SLOW_KINDS, Finding, Kind
from optriage.finding.runner import Trial
from optriage.finding.visibility import Capabilities, why_undetectable
from optriage.oracle.judging import excuse_for, needs_of, title
from optriage.oracle.signature import signature
from optriage.pipeline import Triage
from optriage.store.ranking import prospect
from optriage.store.records import StoredFinding
from optriage.store.writer import Recorded, Writer

Task: TypeAlias = Callable[[Job], None]

# An operator that was slow or grew this often, without a hang or leak, is not rerun for a while.
_MOST_CLEARED_SUSPECTS, _CLEARED_SECONDS = 2, 3600


class NewBucket(NamedTuple):
    id: str
    kind: str
    title: str


class _Queue:
    def __init__(self) -> None:
        self.to_confirm: deque[str] = deque()
        # Buckets, each with its prospect. A minimized one is explained before another is begun.
        self.to_minimize: dict[str, int] = {}
        self.to_explain: dict[str, int] = {}


class TriageQueue:
    """Safe to use from every job's thread."""

    def __init__(
        self, store: Writer, catalog: Catalog, on_own_fault: Callable[[OwnFault], None]
    ) -> None:
        self._store, self._catalog, self._on_own_fault = store, catalog, on_own_fault
        catalog.public.learn(store.learning.routes())
        self._lock = threading.RLock()
        # Those of the graver kinds, those of the mild ones, and the CPU's in a device's campaign.
        self._queues = _Queue(), _Queue(), _Queue()
        self._suspects: deque[Finding] = deque()
        self._in_hand: set[str] = set()  # buckets that a job is at work on
        self._interrupted: deque[Task] = deque()  # their jobs were lost
        self._suspicions: Counter[tuple[str, Kind]] = Counter()
        self._suspicions_since = time.monotonic()
        self._proven: set[tuple[str, str]] = set()  # signatures of slow kinds, with the operator
        self._running = 0
        self.done = 0
        self.unchecked: list[str] = []  # why steps could not be taken
        self.new_buckets: list[NewBucket] = []
        self.last_bucket_time: float | None = None

    def is_aside(self, device: str) -> bool:
        """Whether a fault there is not what this campaign is for."""
        return device == "cpu" and not self._catalog.build.traits.is_cpu

    def _queue(self, kind: Kind, device: str) -> _Queue:
        # On the CPU a mismatch is an audit's, and those are few.
        is_mild = kind in MILD_KINDS and (kind, device) != ("mismatch", "cpu")
        return self._queues[2 if self.is_aside(device) else is_mild]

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
                self._queue(stored.finding.kind, stored.finding.device).to_confirm.append(
                    finding_id
                )
        self._suspects += [
            suspect
            for suspect in self._store.suspects()
            if suspect.case.operator in operators and suspect.device_type in devices
        ]
        for bucket in self._store.buckets():
            wanted = bucket.is_confirmed and bucket.cause is None and not bucket.expected
            if wanted and comparable(self._store.lead(bucket.id)):
                queue = self._queue(bucket.kind, bucket.devices[-1])
                waiting = queue.to_explain if bucket.minimized else queue.to_minimize
                waiting[bucket.id] = self._prospect(bucket.id)

    def _prospect(self, bucket: str) -> int:
        summary = self._store.bucket(self._store.resolve(bucket))
        spellings = self._catalog.public.spellings
        cases = (stored.finding.case for stored in self._store.findings(summary.id))
        return prospect(summary, any(next(spellings(case), None) for case in cases))

    @property
    def remaining(self) -> int:
        with self._lock:
            queued = sum(
                len(q.to_confirm) + len(q.to_minimize) + len(q.to_explain) for q in self._queues
            )
            return queued + len(self._suspects) + len(self._interrupted) + self._running

    def ask_for_reproducer(self, bucket: str) -> None:
        """Queues a bucket whose reproducer is mended, while another of its cases still fails."""
        finding = self._store.lead(bucket).finding
        with self._lock:
            self._queue(finding.kind, finding.device).to_minimize[bucket] = self._prospect(bucket)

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

    def record(self, finding: Finding) -> Recorded:
        catalog = self._catalog
        with self._lock:
            environment = catalog.build.environment
            recorded = self._store.record(finding, environment, catalog.operators.__getitem__)
            if recorded.finding:
                said = recorded.bucket, finding.case.operator, signature(finding)
                log.info("Bucket %s has a new case of %s: %s", *said)
                self._queue(finding.kind, finding.device).to_confirm.append(recorded.finding)
            if recorded.new_bucket and not excuse_for(finding):
                self.new_buckets.append(NewBucket(recorded.bucket, finding.kind, title(finding)))
                self.last_bucket_time = time.monotonic()
        return recorded

    def take(self) -> Task | None:
        """Returns the most urgent task, which the caller has to run."""
        with self._lock:
            task = self._interrupted.popleft() if self._interrupted else None
            task = task or self._take_from(self._queues[0]) or self._take_from(self._queues[1])
            if task is None and self._suspects:
                task = partial(self._examine, self._suspects.popleft())
            task = task or self._take_from(self._queues[2])
            self._running += task is not None
            return task and partial(self._run, task)

    def _take_from(self, queue: _Queue) -> Task | None:
        if queue.to_confirm:
            return partial(self._confirm, queue.to_confirm.popleft())
        for waiting, step in (
            (queue.to_explain, self._explain),
            (queue.to_minimize, self._minimize),
        ):
            free = (bucket for bucket in waiting if bucket not in self._in_hand)
            if bucket := max(free, key=waiting.__getitem__, default=None):
                del waiting[bucket]
                self._in_hand.add(bucket)
                return partial(self._work_on, bucket, step)
        return None

    def _work_on(self, bucket: str, step: Callable[[str, Job], None], job: Job) -> None:
        with self._lock:
            self._in_hand.add(bucket)  # once more, if it was interrupted
        try:
            step(self._store.resolve(bucket), job)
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
            log.warning("%s", error)
            self.unchecked.append(str(error))
        except (Aborted, CannotFuzz, sqlite3.Error, OSError):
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

        return Triage(self._store, job, add_other, self._likely_valid_calls)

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

    def _confirm(self, finding_id: str, job: Job) -> None:
        stored = self._store.finding(finding_id)
        log.info(
            "Confirming a case of %s in bucket %s", stored.finding.case.operator, stored.bucket
        )
        # Nobody has to fix an expected fault, so it is minimized only on request.
        if self.triage(job).confirm(stored) and not excuse_for(stored.finding):
            with self._lock:
                kind, device = stored.finding.kind, stored.finding.device
                self._queue(kind, device).to_minimize[stored.bucket] = self._prospect(stored.bucket)

    def _minimize(self, bucket: str, job: Job) -> None:
        log.info("Minimizing bucket %s", bucket)
        triage, tried = self.triage(job), set()
        while (stored := triage.next_to_minimize(bucket)) and stored.id not in tried:
            tried.add(stored.id)
            triage.minimize(stored)
        summary = self._store.bucket(self._store.resolve(bucket))
        with self._lock:
            queue = self._queue(summary.kind, summary.devices[-1])
            queue.to_explain[summary.id] = self._prospect(summary.id)

    def _explain(self, bucket: str, job: Job) -> None:
        log.info("Explaining bucket %s", bucket)
        self.triage(job).explain(bucket)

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
            self.record(found)
            if found.kind in SLOW_KINDS:
                with self._lock:
                    self._proven.add((signature(found), found.case.operator))
        if (signature(suspect), suspect.case.operator) in self._proven:
            with self._lock:
                self._suspicions[suspect.case.operator, suspect.kind] -= 1
        self._store.drop_suspect(suspect)
