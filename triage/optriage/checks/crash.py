"""Holds that a call does not end its process."""

import re

from optriage.base.text import last_line, shorten
from optriage.case.schema import Operator
from optriage.case.source import CallWriter
from optriage.checks.base.check import (
    QUOTED_WIDTH,
    Check,
    Evidence,
    Failing,
    Site,
    code_site,
    operator_site,
    titled,
)
from optriage.evidence.error_messages import HEAP_DAMAGE, is_out_of_memory
from optriage.evidence.outcome import Outcome
from optriage.finding.access_wording import (
    REPORTED_FAULTS,
    access_detail,
    access_sentence,
    report_sentence,
)
from optriage.finding.model import Finding, Kind
from optriage.finding.stack import faulting_function

# An operator does not send itself these: they come from the OOM killer, a limit or a person.
_FROM_OUTSIDE = {"SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGXFSZ"}
_LAST_LINES = 2  # earlier ones are about something else
_UNCAUGHT = "what():"  # the exception's text follows, and goes on with its stack
_OVERRUNS = {"after": "overrun", "before": "underrun", "freed": "use after free"}
_SIGNALS = {"SIGSEGV": "bad address", "SIGFPE": "division fault", "SIGABRT": "abort"}


def ran_out_of_resources(outcome: Outcome) -> bool:
    _, uncaught, said = outcome.message.rpartition(_UNCAUGHT)
    last_words = said if uncaught else "\n".join(said.splitlines()[-_LAST_LINES:])
    return (
        outcome.death.signal in _FROM_OUTSIDE
        or (outcome.allocation_failed and not outcome.access.overrun)
        or is_out_of_memory(last_words)
    )


class Crash(Check):
    looks_at = "calls"

    def judge(self, evidence: Evidence) -> Kind | None:
        outcome, access = evidence.outcome, evidence.outcome.access
        if outcome.is_from_sanitizer:
            return "memory"
        if outcome.ending != "died" or outcome.has_device_fault or ran_out_of_resources(outcome):
            return None
        is_damaged = re.search(HEAP_DAMAGE, outcome.message)
        return "memory" if access.overrun or access.kind == "free" or is_damaged else "crash"

    def is_in_doubt(self, evidence: Evidence) -> bool:
        return evidence.outcome.ending == "died"

    def rule(self, finding: Finding) -> str:
        # Guard pages turn a crash into a memory fault, so the kind is no part of the rule.
        return "unusable-result" if finding.outcome.phase == "use" else "death"

    def site(self, finding: Finding) -> Site:
        outcome = finding.outcome
        if outcome.report and not faulting_function(finding):
            return operator_site(finding, f": {outcome.report.fault}")
        # When a result is read, the frames are those of whoever reads it.
        return operator_site(finding) if outcome.phase == "use" else code_site(finding)

    def title(self, finding: Finding) -> str:
        if finding.outcome.phase == "use":
            return f"unusable result of {finding.case.operator}"
        return titled(_fault_name(finding.outcome), finding)

    def sentence(self, finding: Finding) -> str:
        fault = _fault_sentence(finding)
        if finding.outcome.phase == "use":
            return f"Returns a broken tensor. Using it {fault[0].lower()}{fault[1:]}"
        return fault

    def detail(self, finding: Finding) -> str | None:
        return access_detail(finding.outcome)

    def script(self, finding: Finding, operator: Operator, call: list[str]) -> Failing:
        if finding.outcome.phase != "use":
            return Failing(call)
        call = CallWriter(finding.case, operator, finding.torch_device).statements("result = ")
        return Failing([*call, "result.dequantize() if result.is_quantized else result.to_dense()"])


def _fault_name(outcome: Outcome) -> str:
    access, signal = outcome.access, outcome.death.signal
    if outcome.report:
        return REPORTED_FAULTS[outcome.report.fault]
    if access.kind == "free":
        return "bad free"
    if access.overrun:
        return _OVERRUNS.get(access.overrun.place, "host access to device memory")
    if outcome.death.stack_overflow:
        return "stack overflow"
    if access.is_null:
        return "null pointer"
    return _SIGNALS.get(signal, signal) if signal else "exit"


def _fault_sentence(finding: Finding) -> str:
    outcome, access, death = finding.outcome, finding.outcome.access, finding.outcome.death
    if outcome.report:
        return report_sentence(outcome.report)
    if death.stack_overflow and not access.overrun:
        return "Overflows the stack."
    is_bad_access = access.overrun or access.kind == "free" or access.is_null
    if is_bad_access or death.signal in ("SIGSEGV", "SIGBUS"):
        return access_sentence(finding)
    if death.signal == "SIGFPE":
        return "Divides an integer by zero, or the lowest integer by -1."
    if death.signal is None:
        return f"Ends the process with exit status {death.exit_status}."
    _, uncaught, said = outcome.message.rpartition(_UNCAUGHT)
    line = said.partition("\n")[0] if uncaught else last_line(said)
    last_words = shorten(line.strip(), QUOTED_WIDTH)
    ending = "Aborts" if death.signal == "SIGABRT" else f"Dies with {death.signal}"
    return f"{ending}: {last_words}" if last_words else f"{ending}."
