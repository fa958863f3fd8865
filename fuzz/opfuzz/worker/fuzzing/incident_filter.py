"""Passes the supervisor each kind of outcome of a slice that the oracles object to, once."""

from opfuzz._oracles import judge
from opfuzz._protocol.messages import Gap, Incident, Setup
from opfuzz.worker.execute.cpu import Executor
from opfuzz.worker.fuzzing.detector_mix import DetectorMix
from opfuzz.worker.operators.loading import users_operators
from opfuzz.worker.process.journal import DETECTORS, HISTORY, Journal
from optriage.case.exotic import is_exotic
from optriage.case.model import Case
from optriage.evidence.error_messages import is_support_gap, refusal_text
from optriage.finding.model import Finding
from optriage.finding.signature import signature


def _likeness(finding: Finding) -> object:
    """A fault that a user's operator has with ordinary tensors too is theirs, and not torch's."""
    exotic = finding.case.operator in users_operators and is_exotic(finding.case)
    details = finding.is_valid_on_cpu, finding.argument, finding.outcome.loads_in_vain, exotic
    return signature(finding), details


class IncidentFilter:
    def __init__(
        self, setup: Setup, mix: DetectorMix, executor: Executor, journal: Journal
    ) -> None:
        self._setup, self._mix, self._executor, self._journal = setup, mix, executor, journal
        self._seen: set[object] = set()

    def _is_new(self, key: object) -> bool:
        known = key in self._seen
        self._seen.add(key)
        return not known

    def look_once_at(self, case: Case, key: object) -> None:
        if self._is_new(key):
            self.look_at(case)

    def look_at(self, case: Case) -> None:
        """`case` is the one that has just run."""
        journal, outcome = self._journal, self._executor.outcome()
        detectors = self._mix.choices[journal.counters[DETECTORS]]
        finding = judge((case,), self._setup.device, detectors, outcome, self._setup.rules)
        if finding and self._is_new(_likeness(finding)):
            # A device keeps state between calls, such as a cache of compiled graphs.
            traits = self._setup.traits
            cases = journal.recent_cases(
                1 if traits.is_cpu or traits.profile.simulated else HISTORY
            )
            journal.note(Incident(cases, detectors, outcome, journal.moves()))
        reference = outcome.reference
        refused = outcome.ending == "raised" and reference and reference.error is None
        if refused and not finding and is_support_gap(outcome.message, case.operator):
            gap = Gap(refusal_text(outcome.message))
            if self._is_new(gap.message):
                journal.note(gap)
