"""The base of checks whose observer looks at what one call returned or left behind."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from optriage.base.errors import InputError
from optriage.case.guarantees import is_workspace, leaves_memory_unset
from optriage.case.model import Case
from optriage.case.source import LEAVES
from optriage.case.tree import has_alias, path_text
from optriage.checks.base.check import Check, Evidence, titled
from optriage.evidence.outcome import Flaw
from optriage.finding.model import Finding, Kind


class FlawRule(NamedTuple):
    title: str
    sentence: str  # may use {result} and {argument}
    complaint: str  # of the script's assert
    detail: str | None = None


class FlawCheck(Check):
    """A subclass gives its `kind`, its `rules` by the names in its Flaws, and its `script`."""

    kind: ClassVar[Kind]
    rules: ClassVar[Mapping[str, FlawRule]]

    def judge(self, evidence: Evidence) -> Kind | None:
        return self.kind if evidence.outcome.flaw else None

    def rule(self, finding: Finding) -> str:
        return flaw_in(finding).rule

    def title(self, finding: Finding) -> str:
        return titled(self.rules[self.rule(finding)].title, finding)

    def sentence(self, finding: Finding) -> str:
        flaw = flaw_in(finding)
        result = f"Result {flaw.result}" if flaw.results > 1 else "The result"
        argument = f"`{path_text(flaw.argument)}`" if flaw.argument else ""
        return self.rules[flaw.rule].sentence.format(result=result, argument=argument)

    def detail(self, finding: Finding) -> str | None:
        return self.rules[self.rule(finding)].detail

    def complaint(self, finding: Finding) -> str:
        return self.rules[self.rule(finding)].complaint

    def asserting(self, condition: str, finding: Finding) -> str:
        return f"assert {condition}, {self.complaint(finding)!r}"


def flaw_in(finding: Finding) -> Flaw:
    if finding.outcome.flaw is None:
        raise InputError(f"a finding of the check {finding.check} has no flaw")
    return finding.outcome.flaw


def flawed_result(flaw: Flaw) -> str:
    """Writes an expression for the flawed tensor in the script's `result`."""
    return f"[t for t in {LEAVES} if torch.is_tensor(t)][{flaw.result}]"


def flawed_bytes(flaw: Flaw) -> str:
    as_bytes = f"{flawed_result(flaw)}.cpu().flatten().clone().view(torch.uint8).tolist()"
    return as_bytes if flaw.results else "repr(result)"


def may_be_unset(case: Case, flaw: Flaw) -> bool:
    """Whether that result is not promised to be filled. An input that is also an output grows."""
    operator = case.operator
    return has_alias(case) or is_workspace(operator, flaw.result) or leaves_memory_unset(operator)
