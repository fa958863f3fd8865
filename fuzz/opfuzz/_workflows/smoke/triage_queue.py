"""A triage queue that spends no triage on what cannot fail the smoke."""

from collections import defaultdict
from collections.abc import Collection

from opfuzz._campaign.triage_queue import TriageQueue
from opfuzz._catalog.operators import Catalog
from opfuzz._jobs.job import Job
from optriage.case.model import Case
from optriage.case.schema import family
from optriage.finding.model import CRASH_KINDS, MILD_KINDS, SLOW_KINDS, Finding, Kind
from optriage.oracle.judging import excuse_for
from optriage.oracle.signature import baseline_signatures, signature
from optriage.store.writer import Recorded, Writer


class SmokeQueue(TriageQueue):
    """Its findings go to an `empty` store, so that nothing in the `users` one can hide them."""

    def __init__(
        self, empty: Writer, users: Writer, catalog: Catalog, fail_on: Collection[Kind]
    ) -> None:
        super().__init__(
            empty, catalog, lambda e: users.campaign_log.record_own_fault(e.summary, e.detail)
        )
        self._users, self._fail_on = users, set(fail_on)
        if self._fail_on & set(CRASH_KINDS):
            self._fail_on |= set(CRASH_KINDS)
        self.known_to_fail: set[str] = set()  # signatures in the baseline
        self._parked: dict[str, dict[str, Finding]] = defaultdict(dict)  # by family
        self._suspect_families: set[str] = set()
        self.faults_of_the_cpu: set[str] = set()
        self.passed_on: set[str] = set()  # signatures of torch's faults beneath users' operators

    def add(self, finding: Finding) -> Recorded | None:
        with self._lock:
            return super().add(finding) if self._is_wanted(finding) else None

    def add_replayed(self, finding: Finding) -> None:
        """Records a replayed finding. It has had the full time limit, so it is no mere suspect."""
        with self._lock:
            if self._is_wanted(finding):
                self.record(finding)

    def is_accepted(self, finding: Finding) -> bool:
        return not self.known_to_fail.isdisjoint(baseline_signatures(finding))

    def _is_wanted(self, finding: Finding) -> bool:
        key, operator, build = signature(finding), finding.case.operator, self._catalog.build
        unwanted = finding.kind in SLOW_KINDS and finding.kind not in self._fail_on
        if (
            finding.outcome.blame.passed_on
            and finding.kind not in SLOW_KINDS
            and key not in self.passed_on
        ):
            self.passed_on.add(key)
            self._users.record(finding, build.environment, self._catalog.operators.__getitem__)
        if excuse_for(finding) or unwanted:
            return False
        if finding.device_type != build.traits.type and operator not in build.loaded_operators:
            self.faults_of_the_cpu.add(key)
            return False
        family_name, can_join = family(operator), finding.kind not in (*SLOW_KINDS, *MILD_KINDS)
        if is_accepted := self.is_accepted(finding):
            if can_join:
                self._parked[family_name].setdefault(key, finding)
        elif can_join:
            self._suspect_families.add(family_name)
        # Only triage of both can show that a new signature is a known bug in another guise.
        if family_name in self._suspect_families:
            for parked in self._parked.pop(family_name, {}).values():
                self.record(parked)
        return not is_accepted

    def _accepted_calls(self, operator: str) -> list[Case]:
        return self._users.accepted_calls(operator)

    def _minimize(self, bucket: str, job: Job) -> None:
        if self._store.bucket(bucket).kind in self._fail_on:
            super()._minimize(bucket, job)
