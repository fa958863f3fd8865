"""Holds that a result's sizes and strides stay inside its storage."""

from typing import ClassVar

from optriage.case.schema import Operator
from optriage.case.source import CallWriter
from optriage.checks.base.check import Failing
from optriage.checks.base.flaw_check import FlawCheck, FlawRule, flaw_in, flawed_result
from optriage.finding.model import Finding


class InsideStorage(FlawCheck):
    kind = "memory"
    rules: ClassVar = {
        "outside-storage": FlawRule(
            "outside-storage result",
            "{result} has sizes and strides that reach outside its storage.",
            "the result reaches outside its storage",
            detail="outside-storage",
        )
    }

    def script(self, finding: Finding, operator: Operator, call: list[str]) -> Failing:
        inside = "0 <= ends[0] and ends[1] < t.untyped_storage().nbytes() // t.element_size()"
        statements = [
            *CallWriter(finding.case, operator, finding.torch_device).statements("result = "),
            f"t = {flawed_result(flaw_in(finding))}",
            "ends = [t.storage_offset() + sum(pick(0, (n - 1) * step) for n, step in"
            " zip(t.shape, t.stride())) for pick in (min, max)]",
            self.asserting(inside, finding),
        ]
        return Failing(statements)
