"""Holds that no input trips an assert that torch's authors believed could not fail."""

from optriage.base.text import shorten
from optriage.checks.base.check import (
    QUOTED_WIDTH,
    SITE_CHARACTERS,
    Check,
    Evidence,
    Site,
    code_site,
    titled,
)
from optriage.evidence.error_messages import mask
from optriage.evidence.internal_asserts import MARKER, read_assertion
from optriage.finding.model import Finding, Kind
from optriage.finding.runner import ScriptRun


class InternalAssert(Check):
    looks_at = "errors"

    def judge(self, evidence: Evidence) -> Kind | None:
        return "internal-assert" if MARKER in (evidence.answerable_error or "") else None

    def rule(self, finding: Finding) -> str:
        return "assert"

    def site(self, finding: Finding) -> Site:
        if (assertion := read_assertion(finding.outcome.message)) is None:
            return code_site(finding)
        text = assertion.check if assertion.check == assertion.condition else mask(assertion.check)
        if any(value == text for value in finding.case.args.values()):  # it quotes an argument
            text = "false"
        return Site(f"{assertion.file}: {text[:SITE_CHARACTERS]}")

    def title(self, finding: Finding) -> str:
        if assertion := read_assertion(finding.outcome.message):
            return shorten(f"{assertion.file}: {assertion.check}".rstrip(": "), 90)
        return titled("internal-assert", finding)

    def sentence(self, finding: Finding) -> str:
        message = finding.outcome.message
        if (assertion := read_assertion(message)) is None:
            return f"Fails an internal assert: {shorten(message, QUOTED_WIDTH)}"
        condition, file, line, explanation = assertion
        start = f"Fails the internal assert `{condition}` ({file}:{line})"
        return f"{start}: {shorten(explanation, QUOTED_WIDTH)}" if explanation else f"{start}."

    def shows_in(self, finding: Finding, run: ScriptRun) -> bool:
        return run.exit_status == 1 and MARKER in run.stderr
