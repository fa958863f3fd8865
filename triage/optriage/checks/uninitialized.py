"""Holds that a result does not depend on what was in its memory before."""

from typing import ClassVar

from optriage.case.schema import Operator
from optriage.case.source import CallWriter, run_function
from optriage.checks.base.check import Evidence, Failing
from optriage.checks.base.flaw_check import FlawCheck, FlawRule, flaw_in, flawed_bytes, may_be_unset
from optriage.finding.model import Finding, Kind
from optriage.finding.visibility import Needs

_FILL = "ctypes.CDLL(None).mallopt(-6, fill)  # M_PERTURB: glibc fills new memory from this"


class Uninitialized(FlawCheck):
    kind = "memory"
    rules: ClassVar = {
        "uninitialized": FlawRule(
            "uninitialized result",
            "{result} depends on uninitialized memory.",
            "the result depends on what was in memory before",
            detail="uninitialized",
        )
    }

    def judge(self, evidence: Evidence) -> Kind | None:
        flaw = evidence.outcome.flaw
        return self.kind if flaw and not may_be_unset(evidence.case, flaw) else None

    def needs(self, finding: Finding) -> Needs:
        return super().needs(finding)._replace(guards=True)  # the runtime fills in the poison

    def script(self, finding: Finding, operator: Operator, call: list[str]) -> Failing:
        call = CallWriter(finding.case, operator, finding.torch_device).statements("result = ")
        run = run_function("fill", [_FILL, *call], flawed_bytes(flaw_in(finding)))
        return Failing([*run, self.asserting("run(255) == run(65)", finding)], ("ctypes",))
