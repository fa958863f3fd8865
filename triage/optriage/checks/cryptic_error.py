"""Holds that an error lets a user tell what is wrong, and leaks no internals."""

import re

from optriage.base.text import shorten
from optriage.checks.base.check import (
    Check,
    Evidence,
    Site,
    message_site,
    operator_site,
    quoted,
    short_name,
)
from optriage.evidence.cryptic_rules import why_cryptic
from optriage.evidence.error_messages import error_site, gist, without_variants
from optriage.evidence.internal_asserts import MARKER
from optriage.finding.expected import Excuse
from optriage.finding.model import Finding, Kind
from optriage.finding.visibility import Needs

# Any kernel's launch can fail so, each for want of a limit of its own.
_FAILED_LAUNCH = re.compile(r"CUDA (?:driver )?error: invalid (?:configuration )?argument")


class CrypticError(Check):
    looks_at = "errors"

    def judge(self, evidence: Evidence) -> Kind | None:
        is_assert = MARKER in evidence.outcome.message  # which has a check of its own
        return "cryptic-error" if self.why(evidence) and not is_assert else None

    def why(self, evidence: Evidence) -> str:
        error = evidence.answerable_error
        return "" if error is None else why_cryptic(error, evidence.rules) or ""

    def excuse(self, finding: Finding) -> Excuse | None:
        return None  # it is as cryptic on any other input that gets there

    def rule(self, finding: Finding) -> str:
        is_launch = _FAILED_LAUNCH.search(finding.outcome.message) and not finding.log
        return "failed-launch" if is_launch else "message"

    def site(self, finding: Finding) -> Site:
        return self._site(finding, without_variants(finding.outcome.message))

    def former_site(self, finding: Finding) -> Site:
        return self._site(finding, finding.outcome.message)

    def _site(self, finding: Finding, message: str) -> Site:
        if self.rule(finding) == "failed-launch":
            return operator_site(finding)
        return message_site(finding, error_site(message, finding.case.operator))

    def needs(self, finding: Finding) -> Needs:
        return super().needs(finding)._replace(message=finding.outcome.message)

    def title(self, finding: Finding) -> str:
        if launch := finding.outcome.refused_launch:
            return f"failed launch of {short_name(launch.kernel)}"
        said = gist(finding.outcome.message)
        return shorten(f'"{said}"', 90) if said else "an error that gives no reason"

    def sentence(self, finding: Finding) -> str:
        return f"Raises {quoted(finding.outcome.message)}: {finding.why}."
