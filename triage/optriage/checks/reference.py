"""Holds that a call gives the same as the function that a user has named as its reference."""

from optriage.case.schema import Operator
from optriage.case.source import CallWriter, callee_source, function_source, run_function
from optriage.case.tree import Path
from optriage.checks.base.comparison_check import ComparisonCheck
from optriage.finding.model import Finding
from optriage.finding.visibility import Needs


def _function(finding: Finding) -> str:
    reference = finding.outcome.reference
    return reference.function if reference else ""


class UsersReference(ComparisonCheck):
    def needs(self, finding: Finding) -> Needs:
        return super().needs(finding)._replace(reference=_function(finding), acceptance=True)

    def other(self, finding: Finding) -> str:
        return f"`{_function(finding)}` gives"

    def both_calls(
        self, finding: Finding, operator: Operator, named: Path, returned: str
    ) -> list[str]:
        writer = CallWriter(finding.case, operator, None, named=named, callee="function")
        lines = [
            *run_function("function, device", writer.statements("result = "), returned),
            f"actual = run({callee_source(operator)}, {finding.torch_device!r})",
            f"expected = run({function_source(_function(finding))}, 'cpu')",
        ]
        difference = finding.outcome.difference
        if difference and difference.rule != "count" and not difference.made_dense:
            # Either may be a plain number.
            lines.append("actual, expected = map(torch.as_tensor, (actual, expected))")
        return lines
