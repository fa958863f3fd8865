"""Holds that a call returns, unless something in it asks for much work."""

from optriage.case.schema import Operator
from optriage.case.workload import may_be_slow
from optriage.checks.base.check import Check, Evidence, Failing, Site, code_site, titled
from optriage.finding.model import Finding, Kind
from optriage.finding.runner import HANG_SECONDS, ScriptRun


class Hang(Check):
    looks_at = "calls"

    def judge(self, evidence: Evidence) -> Kind | None:
        timed_out = evidence.outcome.ending == "timed-out"
        return "hang" if timed_out and not may_be_slow(evidence.case) else None

    def is_in_doubt(self, evidence: Evidence) -> bool:
        return evidence.outcome.ending == "timed-out"

    def rule(self, finding: Finding) -> str:
        return "timeout"

    def site(self, finding: Finding) -> Site:
        return code_site(finding)

    def title(self, finding: Finding) -> str:
        return titled("hang", finding)

    def sentence(self, finding: Finding) -> str:
        return "Does not return, though no size or finite value is large."

    def script(self, finding: Finding, operator: Operator, call: list[str]) -> Failing:
        alarm = f"faulthandler.dump_traceback_later({HANG_SECONDS:g}, exit=True)"
        return Failing(
            [alarm, *call], ("faulthandler",), "faulthandler.cancel_dump_traceback_later"
        )

    def expected_failure(self, finding: Finding) -> str:
        return f"stopped after {HANG_SECONDS:g} s"

    def shows_in(self, finding: Finding, run: ScriptRun) -> bool:
        return run.exit_status == 1 and "Timeout (" in run.stderr
