"""Holds that a call leaves alone every input that its schema does not mark as written."""

from typing import ClassVar

from optriage.case import guarantees
from optriage.case.schema import Operator
from optriage.case.source import CallWriter, variable_at
from optriage.checks.base.check import Failing
from optriage.checks.base.flaw_check import FlawCheck, FlawRule, flaw_in
from optriage.finding.expected import Excuse
from optriage.finding.model import Finding

_UPDATED = Excuse(
    "state",
    "Running statistics and workspaces are there to be updated, though the schema omits it.",
)


class Inputs(FlawCheck):
    kind = "wrong-result"
    rules: ClassVar = {
        "changed-input": FlawRule(
            "changed input",
            "Changes {argument}, which its schema does not say that it writes.",
            "the call changed an input",
        )
    }

    def excuse(self, finding: Finding) -> Excuse | None:
        is_state = guarantees.is_state(finding.case.operator, str(flaw_in(finding).argument[:1]))
        return super().excuse(finding) or (_UPDATED if is_state else None)

    def script(self, finding: Finding, operator: Operator, call: list[str]) -> Failing:
        path = flaw_in(finding).argument
        writer = CallWriter(finding.case, operator, finding.torch_device, named=path[:1])
        state = f"repr({variable_at(path)}.tolist()), {variable_at(path)}.shape"
        same = self.asserting(f"({state}) == before", finding)
        return Failing([*writer.preparations(), f"before = {state}", *writer.call(), same])
