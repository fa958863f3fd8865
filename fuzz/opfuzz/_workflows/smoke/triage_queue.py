"""A triage queue that spends no triage on what cannot fail the smoke."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from opfuzz._campaign.agenda import ALL_CONFIRMED_FIRST, Stage
from opfuzz._campaign.triage_queue import TriageQueue
from opfuzz._catalog.operators import Catalog
from optriage.case.model import Case
from optriage.case.schema import family
from optriage.finding.model import CRASH_KINDS, MILD_KINDS, SLOW_KINDS, Finding, Kind
from optriage.finding.symptom import symptom_of
from optriage.oracle.judging import excuse_for
from optriage.oracle.signature import baseline_signatures, signature
from optriage.store.records import Bucket
from optriage.store.writer import Recorded, Writer


class SmokeQueue(TriageQueue):
    """Its findings go to an `empty` store, so that nothing in the `users` one can hide them."""

    stages = ALL_CONFIRMED_FIRST  # its verdict needs no reproducer

    def __init__(
        self, empty: Writer, users: Writer, catalog: Catalog, fail_on: Collection[Kind]
    ) -> None:
        super().__init__(
            empty, catalog, lambda e: users.campaign_log.record_own_fault(e.summary, e.detail)
        )
        self._users, self._fail_on = users, set(fail_on)
        if self._fail_on & set(CRASH_KINDS):
            self._fail_on |= set(CRASH_KINDS)
        self._accepted: set[str] = set()  # the baseline's signatures, whatever the cause
        # By signature: what the entries that accept only one missing check give in this build.
        self._accepted_checks: dict[str, list[Finding]] = defaultdict(list)
        self._recorded: list[Finding] = []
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

    def accept(self, signatures: Iterable[str], only_like: Finding | None) -> None:
        if only_like is None:
            self._accepted.update(signatures)
        else:
            for key in signatures:
                self._accepted_checks[key].append(only_like)

    def _entries_like(self, finding: Finding) -> list[Finding]:
        keys = baseline_signatures(finding)
        return [found for key in keys for found in self._accepted_checks.get(key, ())]

    def is_accepted(self, finding: Finding) -> bool:
        """Whether the baseline accepts it, with no need to look for its cause."""
        if not self._accepted.isdisjoint(baseline_signatures(finding)):
            return True
        known = [*map(symptom_of, self._entries_like(finding))]
        return bool(known) and not symptom_of(finding).is_new_among(known)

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
            for known in self._entries_like(finding):  # to compare its cause with
                if known not in self._recorded:
                    self._recorded.append(known)
                    self.record(known)
        # Only triage of both can show that a new signature is a known bug in another guise.
        if family_name in self._suspect_families:
            for parked in self._parked.pop(family_name, {}).values():
                self.record(parked)
        return not is_accepted

    def _accepted_calls(self, operator: str) -> list[Case]:
        return self._users.accepted_calls(operator)

    def _add_step(self, bucket: Bucket, stage: Stage, prospect: int) -> None:
        if stage != "minimize" or bucket.kind in self._fail_on:
            super()._add_step(bucket, stage, prospect)
