"""How and where a call has faulted, which hints at whether two faults lack the same check."""

from collections.abc import Collection
from typing import NamedTuple

from optriage.case.tree import has_alias, tensors
from optriage.evidence.frames import meaningful_offset
from optriage.finding.model import Finding


class Symptom(NamedTuple):
    divides_by_zero: bool
    argument: str  # that was overrun, or the list that holds it, unless two share their memory
    place: int | str  # the instruction, or the line of a device's kernel
    dtypes: frozenset[str]

    def is_plainly_not(self, other: "Symptom") -> bool:
        """Whether they differ in more than their places, which inlining and unrolling multiply."""
        arguments = {self.argument, other.argument} - {""}
        return self.divides_by_zero != other.divides_by_zero or len(arguments) == 2

    def is_new_among(self, known: Collection["Symptom"]) -> bool:
        """Whether it may come of another check. Each dtype has its own copy of a kernel."""
        alike = [other for other in known if not self.is_plainly_not(other)]
        comparable = any(other.dtypes == self.dtypes for other in alike)
        return not alike or (comparable and all(other.place != self.place for other in alike))


def symptom_of(finding: Finding) -> Symptom:
    death, report = finding.outcome.death, finding.outcome.report
    return Symptom(
        death.signal == "SIGFPE",
        "" if has_alias(finding.case) else finding.argument.partition("[")[0],
        report.at.source if report and report.at else meaningful_offset(death.frames),
        frozenset(tensor.dtype for _, tensor in tensors(finding.case)),
    )
