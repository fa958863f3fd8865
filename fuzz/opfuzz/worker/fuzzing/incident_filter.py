"""Passes the supervisor one outcome of each sort that a slice meets, for the checks to judge."""

from collections.abc import Hashable

from msgspec.structs import replace

from opfuzz._protocol.messages import Incident
from opfuzz.worker.execute.inspector import Inspector
from opfuzz.worker.execute.run import Run
from opfuzz.worker.process.journal import HISTORY
from optriage.case.exotic import is_exotic
from optriage.case.model import Case
from optriage.case.tree import has_alias
from optriage.checks.base.check import Evidence
from optriage.evidence.cryptic_rules import Rules
from optriage.evidence.error_messages import error_site, refusal_text
from optriage.evidence.outcome import Difference, Flaw, Outcome
from optriage.evidence.support_gaps import is_support_gap
from optriage.finding.conflicting_errors import conflict
from optriage.oracle.judging import is_objectionable


def _rule_of(sign: Flaw | Difference) -> Hashable:
    relation = isinstance(sign, Difference) and sign.relation
    return relation and (relation.name, relation.origin)


def _sort_of(case: Case, outcome: Outcome) -> Hashable:
    """Sums up all that a verdict or a signature can depend on."""
    operator, message, reference = case.operator, outcome.message, outcome.reference
    cpu_error = reference and reference.error
    is_gap = reference and cpu_error is None and is_support_gap(message, operator)
    signs = (one for one in outcome.observations if isinstance(one, Flaw | Difference))
    overrun, report = outcome.access.overrun, outcome.report
    return (
        refusal_text(message) if is_gap else error_site(message, operator),
        cpu_error and (error_site(cpu_error, operator), bool(conflict(case, message, cpu_error))),
        (reference and reference.binding, outcome.unjudged, outcome.allocation_failed),
        *((sign.check, sign.rule, getattr(sign, "result", 0), _rule_of(sign)) for sign in signs),
        (
            report and (report.fault, report.site),
            overrun and overrun.argument,
            outcome.access.is_unused_load,
        ),
        (outcome.device.lost, is_exotic(case), has_alias(case)),
    )


class IncidentFilter:
    def __init__(self, inspector: Inspector, rules: Rules) -> None:
        self._rules = rules
        self._inspector, self._journal = inspector, inspector.executor.journal
        # A device keeps state between calls, such as a cache of compiled graphs.
        traits = inspector.executor.traits
        self._history = 1 if traits.is_cpu or traits.profile.sees_accesses else HISTORY
        self._seen: set[Hashable] = set()

    def _is_new(self, key: Hashable) -> bool:
        known = key in self._seen
        self._seen.add(key)
        return not known

    def look_at_error(self, run: Run, key: Hashable) -> None:
        """Looks at the first error with this key, unless it is sound: sending those is costly."""
        if self._is_new(key) and is_objectionable(
            Evidence(run.case, self._inspector.outcome(run), self._rules)
        ):
            self.look_at(run)

    def look_at(self, run: Run) -> None:
        """Notes the run that has just ended, if it is the first of its sort."""
        journal, outcome = self._journal, self._inspector.outcome(run)
        if self._is_new(_sort_of(run.case, outcome)):
            cases = journal.recent_cases(self._history)
            journal.note(Incident(cases, run.detectors, outcome, journal.moves()))
        for fault in run.variant_faults:
            journal.note(replace(fault, moves=journal.moves()))
