"""Holds that a call gives the same with contiguous copies of its strided arguments."""

from optriage.case.model import Tensor, is_plainly_laid_out
from optriage.case.schema import Operator
from optriage.case.source import CallWriter, run_function
from optriage.case.tree import Path
from optriage.checks.base.comparison_check import ComparisonCheck
from optriage.finding.model import Finding


def _maybe_copied(source: str, tensor: Tensor) -> str:
    return source if is_plainly_laid_out(tensor) else f"prepare({source})"


class Contiguous(ComparisonCheck):
    def other(self, finding: Finding) -> str:
        return "contiguous copies of the arguments give"

    def both_calls(
        self, finding: Finding, operator: Operator, named: Path, returned: str
    ) -> list[str]:
        writer = CallWriter(finding.case, operator, "cpu", named=named, finish=_maybe_copied)
        return [
            *run_function("prepare", writer.statements("result = "), returned),
            "actual = run(lambda t: t)",
            "expected = run(lambda t: torch.empty(t.shape, dtype=t.dtype).copy_(t))",
        ]
