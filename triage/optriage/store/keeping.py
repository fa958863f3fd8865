"""Decides which findings a bucket keeps. The others are only counted."""

import functools
from typing import NamedTuple

from optriage.case.schema import base_name
from optriage.environment.devices import profile_of
from optriage.finding.model import MILD_KINDS, Finding
from optriage.finding.symptom import symptom_of
from optriage.store.reader import Reader

# A case that does not reproduce gives way to a later one of its operator, this many times.
_MOST_FLAKY_CASES = 3
# One message can be raised by a thousand overloads, and each case that is kept has to be rerun.
_MOST_MILD_CASES = 12
# Past the first number a bucket takes one case for each further operator, and past the second none.
_MOST_VARIED_CASES, _MOST_CASES = 32, 256
_MOST_LOGS = 5
# Of one operator and overrun argument. Each may come of another missing check.
_MOST_SYMPTOMS = 4


class _Kept(NamedTuple):
    id: str
    operator: str
    argument: str
    kind: str
    device: str
    is_observed: bool
    is_flaky: bool


class Keeping:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.symptom = functools.cache(lambda id_: symptom_of(reader.finding(id_).finding))

    def wants(self, bucket: str, finding: Finding, environment_id: str) -> bool:
        if finding.log:
            logs = [s.finding.log for s in self._reader.findings(bucket) if s.finding.log]
            return len(logs) < _MOST_LOGS and finding.log not in logs
        is_mild = finding.kind in MILD_KINDS
        if is_mild and finding.is_valid_on_cpu and not self._has_valid_case(bucket):
            return True
        kept = self._kept(bucket, finding, environment_id)
        if not self._adds_to(kept, finding):
            return False
        observed = sum(one.is_observed for one in kept)
        if is_mild:
            return observed < _MOST_MILD_CASES
        shown = {(base_name(one.operator), one.kind) for one in kept if not one.is_flaky}
        is_new = (base_name(finding.case.operator), finding.kind) not in shown
        return observed < (_MOST_CASES if is_new else _MOST_VARIED_CASES)

    def _has_valid_case(self, bucket: str) -> bool:
        return any(stored.finding.is_valid_on_cpu for stored in self._reader.findings(bucket))

    def _kept(self, bucket: str, finding: Finding, environment_id: str) -> list[_Kept]:
        """Lists the cases that can stand for this one."""
        # One that was never rerun on an earlier torch never will be, so it keeps no other out.
        rows = self._reader.rows(
            """select id, operator, argument, kind, device, step = 'observed', confirmed is 0
               from findings left join reruns on reruns.finding = id
               where bucket = ? and step != 'logged' and (tries not null or environment = ?)""",
            *(bucket, environment_id),
        )
        # A simulated case does not stand for a real GPU's, nor the other way round.
        simulated, kept = finding.profile.simulated, map(_Kept._make, rows)
        return [one for one in kept if profile_of(one.device).simulated == simulated]

    def _adds_to(self, kept: list[_Kept], finding: Finding) -> bool:
        """Whether it tells more than those of its operator, overrun argument and kind."""
        key = finding.case.operator, finding.argument, finding.kind
        alike = [one for one in kept if (one.operator, one.argument, one.kind) == key]
        if all(one.is_flaky for one in alike):
            return len(alike) < _MOST_FLAKY_CASES
        if not finding.lacks_a_check or sum(one.is_observed for one in alike) >= _MOST_SYMPTOMS:
            return False
        return symptom_of(finding).is_new_among([self.symptom(one.id) for one in alike])
