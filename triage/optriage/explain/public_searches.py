"""Remembers how far each stored case was searched for a public call, so that none is twice."""

from collections.abc import Sequence
from typing import Literal

from optriage.explain.public_call import obvious_public_finding, public_findings
from optriage.finding.model import Finding
from optriage.finding.runner import Runner
from optriage.store.records import StoredFinding


class PublicSearches:
    def __init__(self) -> None:
        # By a finding's root: the public call with its fault, or the search that found none.
        self._results: dict[str, Finding | Literal["glance", "full"]] = {}

    def found_for(self, stored: StoredFinding) -> Finding | None:
        result = self._results.get(stored.root)
        return result if isinstance(result, Finding) else None

    def was_in_vain(self, stored: StoredFinding) -> bool:
        return self._results.get(stored.root) == "full"

    def glance(self, stored: StoredFinding, runner: Runner) -> Finding | None:
        """Tries its likeliest public calls."""
        if stored.root not in self._results:
            self._results[stored.root] = obvious_public_finding(stored.finding, runner) or "glance"
        return self.found_for(stored)

    def search(
        self, cases: Sequence[StoredFinding], runner: Runner
    ) -> tuple[StoredFinding, Finding] | None:
        """Returns the first of one bucket's cases that a public call repeats, with that call."""
        # A minimized call may get past a check in Python that its origin did not.
        tried = [s for s in cases if s.step == "minimized" or not self.was_in_vain(s)]
        # Breaks start from valid calls, which are much the same for all cases of an operator.
        broken = {stored.finding.case.operator for stored in cases if self.was_in_vain(stored)}
        breaks = any(stored.finding.case.operator not in broken for stored in tried)
        for number, found in public_findings([s.finding for s in tried], runner, breaks):
            self._results[tried[number].root] = found
            return tried[number], found
        self._results |= {stored.root: "full" for stored in tried if not self.found_for(stored)}
        return None
