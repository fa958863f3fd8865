"""Holds that a call leaves alone every input that its schema does not mark as written."""

import re
from typing import ClassVar

from optriage.case.schema import Operator, is_torchs
from optriage.case.source import CallWriter, variable_at
from optriage.checks.base.check import Failing
from optriage.checks.base.flaw_check import FlawCheck, FlawRule, flaw_in
from optriage.finding.expected import Excuse
from optriage.finding.model import Finding

_STATE = re.compile(r"running_|workspace|reserve")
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
        name = str(flaw_in(finding).argument[:1])
        is_state = is_torchs(finding.case.operator) and _STATE.search(name)
        return super().excuse(finding) or (_UPDATED if is_state else None)

    def script(self, finding: Finding, operator: Operator, call: list[str]) -> Failing:
        path = flaw_in(finding).argument
        writer = CallWriter(finding.case, operator, finding.torch_device, named=path[:1])
        state = f"repr({variable_at(path)}.tolist()), {variable_at(path)}.shape"
        same = self.asserting(f"({state}) == before", finding)
        return Failing([*writer.preparations(), f"before = {state}", *writer.call(), same])
