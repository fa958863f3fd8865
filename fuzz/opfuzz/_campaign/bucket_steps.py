"""Takes a bucket through one stage of triage, and plans the next."""

from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from opfuzz._campaign.agenda import Stage
from opfuzz._catalog.operators import Catalog
from opfuzz._jobs.job import Job
from optriage.base.errors import Unchecked
from optriage.base.log import log
from optriage.case.ordinary import why_odd
from optriage.confirm.rerun import NO_RERUNS
from optriage.explain.public_searches import PublicSearches
from optriage.finding.model import KINDS, Reruns
from optriage.oracle.judging import excuse_for
from optriage.parting import may_part
from optriage.pipeline import Triage
from optriage.shrink.minimizer import is_scriptable
from optriage.store.ranking import prospect
from optriage.store.records import Bucket, StoredFinding
from optriage.store.writer import Writer

# A reproducer is made from the best of this many. The other cases wait for lesser buckets.
_FIRST_CASES, _MOST_SCOUTED = 3, 8
_CHANCE_OF_LONGER_SEARCH = 0.7


class NewBucket(NamedTuple):
    id: str
    kind: str
    title: str


class BucketSteps:
    def __init__(
        self,
        store: Writer,
        catalog: Catalog,
        public: PublicSearches,
        triage: Callable[[Job], Triage],
        add_step: Callable[[Bucket, Stage, int], None],
        announce: Callable[[NewBucket], None],
    ) -> None:
        self._store, self._catalog, self._triage = store, catalog, triage
        self._public, self._add_step, self._announce = public, add_step, announce
        # The findings that this run is to rerun, with the reruns that they have had as suspects.
        self._unconfirmed: dict[str, Reruns] = {}
        self.unchecked: list[str] = []  # why steps could not be taken

    def take(self, bucket: str, stage: Stage, job: Job) -> None:
        steps: dict[Stage, Callable[[str, Job], None]] = {
            "scout": self._scout,
            "begin": self._begin,
            "minimize": self._minimize,
            "explain": self._explain,
            "confirm": self._confirm_others,
            "part": self._part,
        }
        steps[stage](bucket, job)

    def note_unchecked(self, error: Unchecked) -> None:
        log.warning("%s", error)
        self.unchecked.append(str(error))

    def _chance_of_public_call(self, stored: StoredFinding) -> float:
        case, public = stored.finding.case, self._catalog.public
        if case.via or self._public.found_for(stored):
            return 1
        if self._public.was_in_vain(stored):
            return 0
        has_way = public.routes(case.operator) or any(public.spellings(case))
        return _CHANCE_OF_LONGER_SEARCH if has_way else 0

    def plan(self, bucket: str, stage: Stage) -> None:
        store = self._store
        summary = store.bucket(store.resolve(bucket))
        if stage == "part" and not may_part(store, summary.id):
            return
        points = max(
            prospect(summary, s.finding.case, self._chance_of_public_call(s))
            for s in store.findings(summary.id)
        )
        self._add_step(summary, stage, points)

    def await_reruns(self, finding_id: str, bucket: str, so_far: Reruns = NO_RERUNS) -> None:
        self._unconfirmed[finding_id] = so_far
        summary = self._store.bucket(bucket)
        self.plan(bucket, "confirm" if summary.is_confirmed or summary.expected else "scout")

    def _to_confirm(self, bucket: str) -> list[StoredFinding]:
        """Lists the bucket's cases that wait for their reruns, the most promising first."""

        def promise(stored: StoredFinding) -> tuple[object, ...]:
            finding, case = stored.finding, stored.finding.case
            odd, kind = bool(why_odd(case)), KINDS.index(finding.kind)
            return -self._chance_of_public_call(stored), not is_scriptable(finding), kind, odd

        waiting = (s for s in self._store.findings(bucket) if s.id in self._unconfirmed)
        return sorted(waiting, key=promise)

    def _confirm(self, stored: StoredFinding, job: Job) -> bool:
        """Returns whether it is a confirmed bug. An expected fault is minimized only on request."""
        said = stored.finding.case.operator, stored.bucket
        log.info("Confirming a case of %s in bucket %s", *said)
        is_confirmed = False
        try:
            is_confirmed = self._triage(job).confirm(
                stored, self._unconfirmed.get(stored.id, NO_RERUNS)
            )
        except Unchecked as error:  # it stays as it is, for a run that can see it
            self.note_unchecked(error)
        self._unconfirmed.pop(stored.id, None)
        return is_confirmed and not excuse_for(stored.finding)

    def _scouted(self, cases: list[StoredFinding], job: Job) -> bool:
        """Returns whether one of them has an obvious public call."""
        runner = self._triage(job).runner
        return any(
            self._public.glance(s, runner) for s in filter(self._chance_of_public_call, cases)
        )

    def _scout(self, bucket: str, job: Job) -> None:
        self._scouted(self._to_confirm(bucket)[:_MOST_SCOUTED], job)
        self.plan(bucket, "begin")

    def _begin(self, bucket: str, job: Job) -> None:
        if self._store.bucket(bucket).cause:  # it has been joined to a finished one
            self.plan(bucket, "confirm")
            return
        waiting = self._to_confirm(bucket)
        is_enough = any(map(self._public.found_for, waiting))
        if not is_enough and (hopeful := [*filter(self._chance_of_public_call, waiting)]):
            # That takes a tenth of the time of a reproducer, and may send it far down the line.
            self._public.search(hopeful, self._triage(job).runner)
            self.plan(bucket, "begin")
            return
        confirmed = (stored for stored in waiting if self._confirm(stored, job))
        if list(islice(confirmed, 1 if is_enough else _FIRST_CASES)):
            self.plan(bucket, "minimize")
        if self._to_confirm(bucket):
            self.plan(bucket, "confirm")

    def _confirm_others(self, bucket: str, job: Job) -> None:
        triage = self._triage(job)
        had_few = len(triage.candidates(bucket)) < _FIRST_CASES
        if not (new := [s for s in self._to_confirm(bucket) if self._confirm(s, job)]):
            return
        summary = self._store.bucket(bucket := self._store.resolve(bucket))
        may_be_public = not summary.public and self._scouted(new, job)
        may_have_cause = summary.cause is None or (summary.cause == "unknown" and had_few)
        may_improve = may_be_public or may_have_cause or triage.next_to_minimize(bucket)
        self.plan(bucket, "minimize" if may_improve else "part")

    def _minimize(self, bucket: str, job: Job) -> None:
        log.info("Minimizing bucket %s", bucket)
        triage, tried = self._triage(job), set()
        while (
            stored := triage.next_to_minimize(self._store.resolve(bucket))
        ) and stored.id not in tried:
            tried.add(stored.id)
            triage.minimize(stored)
        self.plan(bucket, "explain")

    def _explain(self, bucket: str, job: Job) -> None:
        log.info("Explaining bucket %s", bucket)
        self._triage(job).explain(bucket)
        self.plan(bucket, "part")

    def _part(self, bucket: str, job: Job) -> None:
        for new in map(self._store.bucket, self._triage(job).part(bucket)):
            log.info("Bucket %s has parted from %s", new.id, bucket)
            self._announce(NewBucket(new.id, new.kind, new.title))
            self.plan(new.id, "minimize")
        # Cases may have gone to another part while they waited.
        for other in filter(self._to_confirm, self._store.other_parts(self._store.resolve(bucket))):
            self.plan(other, "confirm")
