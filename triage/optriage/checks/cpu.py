"""Holds that a device agrees with the CPU on whether a call is valid, and on what it gives."""

import re

from optriage.base.text import indented, shorten
from optriage.case.schema import Operator
from optriage.case.source import CallWriter, run_function
from optriage.case.tree import Path
from optriage.checks.base.check import (
    Evidence,
    Failing,
    Site,
    message_site,
    operator_site,
    quoted,
    titled,
)
from optriage.checks.base.comparison_check import ComparisonCheck
from optriage.evidence.cryptic_rules import Rules, why_cryptic
from optriage.evidence.error_messages import error_site, gist, is_out_of_memory, mask, pattern_for
from optriage.evidence.internal_asserts import MARKER
from optriage.evidence.support_gaps import lacks_kernel
from optriage.finding.conflicting_errors import Conflict, conflict
from optriage.finding.model import Finding, Kind
from optriage.finding.visibility import Needs

# Some arguments, such as lengths, belong on the CPU wherever the others are.
_ABOUT_PLACEMENT = re.compile(r"(?i)\bcpu\b|same device|device type")
# Rejections that many kernels share, so that lacking one is one bug.
_SHARED_ERRORS = {
    "an output that is not of the broadcast shape": r"^output with shape",
    "an output of another dtype": r"(?i)^(?=.*\b(?:out|output|result)s?\b)(?=.*(?:type|\bcast))",
    "a size that overflows": r"size calculation overflowed",
}


def _is_verdict_on_the_call(cpu_error: str, operator: str) -> bool:
    """Whether the CPU rejects the call itself. No device has to copy its gaps and accidents."""
    return not (
        MARKER in cpu_error
        or "ZeroDivisionError" in cpu_error  # torch documents that a GPU may return any value
        or is_out_of_memory(cpu_error)
        or lacks_kernel(cpu_error, operator)
        or why_cryptic(cpu_error)
        or _ABOUT_PLACEMENT.search(cpu_error)
    )


def _errors_disagree(evidence: Evidence, cpu_error: str | None) -> bool:
    case, outcome, rules = evidence
    if cpu_error is None:
        # A cryptic refusal may well be right to refuse; what is sure to need mending is its text.
        is_cryptic = why_cryptic(outcome.message, Rules(cryptic=rules.cryptic))
        is_excused = is_cryptic or _ABOUT_PLACEMENT.search(outcome.message)
        return evidence.answerable_error is not None and not is_excused
    if not _is_verdict_on_the_call(cpu_error, case.operator) or MARKER in outcome.message:
        return False
    return outcome.ending == "returned" or bool(conflict(case, outcome.message, cpu_error))


def _cpu_error(finding: Finding) -> str:
    reference = finding.outcome.reference
    return (reference and reference.error) or ""


def _conflict(finding: Finding) -> Conflict | None:
    return conflict(finding.case, finding.outcome.message, _cpu_error(finding))


class AgainstCpu(ComparisonCheck):
    """Beside those of any comparison, its rules are `rejects`, `accepts` and `facts`."""

    def judge(self, evidence: Evidence) -> Kind | None:
        outcome, reference = evidence.outcome, evidence.outcome.reference
        if reference is None or reference.function or not reference.binding:
            return None
        if (
            outcome.difference
            or outcome.device.borrowed
            or outcome.has_device_fault
            or outcome.unjudged
        ):
            return super().judge(evidence)
        return "mismatch" if _errors_disagree(evidence, reference.error) else None

    def rule(self, finding: Finding) -> str:
        if finding.outcome.difference:
            return super().rule(finding)
        if finding.is_valid_on_cpu:
            return "rejects"
        return "facts" if finding.outcome.ending == "raised" else "accepts"

    def site(self, finding: Finding) -> Site:
        rule = self.rule(finding)
        if rule == "accepts":
            for name, pattern in _SHARED_ERRORS.items():
                if re.search(pattern, gist(_cpu_error(finding))):
                    return message_site(finding, name)
        if rule == "facts" and (found := _conflict(finding)):
            return operator_site(finding, f": states another {mask(found.words)}")
        if rule == "rejects":
            message = re.sub(r"(?<=\d)(?:x\d+)+\b", "xN", finding.outcome.message)  # as in 16x8
            return message_site(finding, error_site(message, finding.case.operator))
        return operator_site(finding)

    def needs(self, finding: Finding) -> Needs:
        return super().needs(finding)._replace(acceptance=finding.is_valid_on_cpu)

    def title(self, finding: Finding) -> str:
        rule, said = self.rule(finding), gist(finding.outcome.message)
        if rule == "rejects":
            return shorten(f'only {finding.torch_device} says "{said}"', 90)
        fault = {"accepts": "missing check", "facts": "misleading error"}.get(rule)
        return titled(fault, finding) if fault else super().title(finding)

    def sentence(self, finding: Finding) -> str:
        if finding.outcome.difference:
            return super().sentence(finding)
        if finding.is_valid_on_cpu:
            return f"Rejects a call that the CPU accepts, with {quoted(finding.outcome.message)}."
        if found := _conflict(finding):
            stated, true = (f'"{found.words} {number}"' for number in (found.stated, found.true))
            return f"Its error says {stated} where the CPU rightly says {true}."
        return f"Accepts a call that the CPU rejects with {quoted(_cpu_error(finding))}."

    def other(self, finding: Finding) -> str:
        return "the CPU gives"

    def both_calls(
        self, finding: Finding, operator: Operator, named: Path, returned: str
    ) -> list[str]:
        call = CallWriter(finding.case, operator, None, named=named).statements("result = ")
        both = f"actual, expected = run({finding.torch_device!r}), run('cpu')"
        return [*finding.profile.exact_math, *run_function("device", call, returned), both]

    def complaint(self, finding: Finding) -> str | None:
        return None if self.rule(finding) == "rejects" else ""

    def script(self, finding: Finding, operator: Operator, call: list[str]) -> Failing:
        if finding.outcome.difference:
            return super().script(finding, operator, call)
        rule, device = self.rule(finding), finding.torch_device
        run = run_function("device", CallWriter(finding.case, operator, None).statements())
        wait = finding.profile.waiting_statements(finding.outcome.device.late)
        if rule == "rejects":
            return Failing([*run, "run('cpu')", f"run({device!r})", *wait])
        if rule == "accepts":
            complaint = f"{device} accepts a call that the CPU rejects"
            caught = ["try:", "    run('cpu')", "except Exception as error:"]
            caught.append(f"    raise AssertionError({complaint!r}) from error")
            return Failing([*run, f"run({device!r})", *wait, *caught])
        found = _conflict(finding)
        words = (
            [*found.words.split(), str(found.stated)] if found else [gist(finding.outcome.message)]
        )
        wrong = r"[^\w-]+".join(map(re.escape, words)) + r"\b"
        caught = ["try:", *indented(["run(device)", *wait]), "except Exception as error:"]
        caught += [
            "    print(device, error)",
            f"    assert not re.search({wrong!r}, str(error), re.I)",
        ]
        return Failing([*run, f"for device in ('cpu', {device!r}):", *indented(caught)], ("re",))

    def fixed_error(self, finding: Finding) -> str | None:
        if self.rule(finding) == "facts" and (found := _conflict(finding)):
            words = [*map(re.escape, found.words.split()), str(found.true)]
            return "(?i)" + r"\W+".join(words) + r"\b"
        return pattern_for(gist(_cpu_error(finding))) if self.rule(finding) == "accepts" else None
