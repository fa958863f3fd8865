"""Holds that no driver, kernel or checker reports a fault, and that the device stays usable."""

import re

from optriage.base.text import indented
from optriage.case.schema import Operator
from optriage.case.source import LEAVES, CallWriter
from optriage.checks.base.check import (
    Check,
    Evidence,
    Failing,
    Site,
    code_site,
    operator_site,
    quoted,
    titled,
)
from optriage.evidence.device_reports import GENERIC_KERNEL
from optriage.evidence.error_messages import is_out_of_memory
from optriage.finding.access_wording import (
    REPORTED_FAULTS,
    access_detail,
    access_sentence,
    report_sentence,
)
from optriage.finding.expected import Excuse
from optriage.finding.kernel_wording import hazard_sentence
from optriage.finding.model import Finding, Kind
from optriage.finding.stack import faulting_function

# Generic kernels, functions of libraries that trust their caller, and what any fault can cause.
_GENERIC_SITE = re.compile(rf"{GENERIC_KERNEL.pattern}|^cublas|^cudaMem|^command buffer")
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("assert", "failure"), "crash"),
    **dict.fromkeys(("barrier", "mask", "stream", "launch"), "wrong-result"),
}
_INTENDED_ASSERT = Excuse(
    "device-assert",
    "The CPU rejects the call too. A device asserts on values, because checking them first "
    "would make the host wait (pytorch/pytorch#66076).",
)


class DeviceFaults(Check):
    looks_at = "device calls"

    def judge(self, evidence: Evidence) -> Kind | None:
        outcome, report = evidence.outcome, evidence.outcome.report
        if not outcome.has_device_fault:
            return None
        if outcome.ending == "timed-out" or is_out_of_memory(outcome.message):
            return None
        return _KINDS.get(report.fault, "memory") if report else "crash"

    def excuse(self, finding: Finding) -> Excuse | None:
        reference = finding.outcome.reference
        # A log does not say what the CPU makes of the call, and nearly always it is a bad index.
        rejected = finding.log or (reference and reference.error is not None)
        is_intended = rejected and self.rule(finding) == "assert"
        return super().excuse(finding) or (_INTENDED_ASSERT if is_intended else None)

    def rule(self, finding: Finding) -> str:
        report = finding.outcome.report
        return report.fault if report else "lost-device"

    def site(self, finding: Finding) -> Site:
        report = finding.outcome.report
        if report and report.site and not _GENERIC_SITE.search(report.site):
            return Site(report.site)
        return (
            operator_site(finding)
            if report and not faulting_function(finding)
            else code_site(finding)
        )

    def title(self, finding: Finding) -> str:
        outcome = finding.outcome
        if outcome.access.is_unused_load:
            return titled("unused bad read", finding)
        fault = REPORTED_FAULTS[outcome.report.fault] if outcome.report else "lost device"
        return titled(fault, finding)

    def sentence(self, finding: Finding) -> str:
        outcome = finding.outcome
        if outcome.access.kernel:
            return access_sentence(finding)
        if outcome.report and outcome.report.tool == "cudasim" and self.rule(finding) != "failure":
            return hazard_sentence(finding, outcome.report)
        if outcome.report:
            return report_sentence(outcome.report)
        return f"Leaves the device unusable, with {quoted(outcome.message)}."

    def detail(self, finding: Finding) -> str | None:
        return access_detail(finding.outcome)

    def script(self, finding: Finding, operator: Operator, call: list[str]) -> Failing:
        case, report, setting = finding.case, finding.outcome.report, finding.detectors.setting
        if setting == "side-stream":
            return Failing(["with torch.cuda.stream(torch.cuda.Stream()):", *indented(call)])
        if setting == "other-device":
            call = CallWriter(case, operator, "cuda:1").statements()
            return Failing([*call, "torch.cuda.synchronize()"])
        if not (report and (product := report.product)):
            return Failing(call)
        writer = CallWriter(case, operator, finding.torch_device, named=product.path[:1])
        if product.of == "result":
            tensor = f"{LEAVES}[{product.path[0]}]" if product.path else "result"
        else:
            indices = "".join(f"[{index}]" for index in product.path[1:])
            tensor = writer.variable(str(product.path[0])) + indices
        tensor += ".grad" * (product.of == "gradient")
        return Failing([*writer.statements("result = "), f"print({tensor}.cpu())"])
