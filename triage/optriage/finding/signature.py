"""A finding's signature: equal for the same bug, whatever the overload, dtype or address."""

import re

from optriage.case.codec import digest
from optriage.case.schema import base_name, family, is_torchs
from optriage.evidence.device_reports import GENERIC_KERNEL
from optriage.evidence.error_messages import error_site, gist, mask
from optriage.evidence.frames import (
    meaningful_functions,
    named_functions,
    recursing_functions,
    within_users_operator,
    without_wrapper_suffixes,
)
from optriage.evidence.internal_asserts import read_assertion
from optriage.finding.conflicting_errors import conflict_in
from optriage.finding.expected import excuse_for
from optriage.finding.model import Finding

SIGNATURE_VERSION = 1
# 40 bits: 5,000 buckets collide with a chance of one in 100,000.
_BUCKET_ID_DIGITS = 10
# Enough of a message to tell checks apart; its tail tends to quote the arguments.
_MESSAGE_CHARACTERS = 60
# Generic kernels, functions of libraries that trust their caller, and what any fault can cause.
_GENERIC_DEVICE_SITE = re.compile(rf"{GENERIC_KERNEL.pattern}|^cublas|^cudaMem|^command buffer")
# Any kernel's launch can fail so, each for want of a check of its own.
_FAILED_LAUNCH = re.compile(r"CUDA (?:driver )?error: invalid (?:configuration )?argument")
_SHARED_CHECKS = {
    "an output that is not of the broadcast shape": r"^output with shape",
    "an output of another dtype": r"(?i)^(?=.*\b(?:out|output|result)s?\b)(?=.*(?:type|\bcast))",
    "a size that overflows": r"size calculation overflowed",
}


def signature(finding: Finding) -> str:
    # Guard pages turn one of these into the other.
    fault_class = "crash" if finding.kind == "memory" else finding.kind
    # Unchecked input must not hide a real bug in the same function, so it has buckets of its own.
    excuse = excuse_for(finding)
    excused = f" [{excuse.name}]" if excuse else ""
    return f"v{SIGNATURE_VERSION} {fault_class} {finding.torch_device} {_site(finding)}{excused}"


def bucket_id(first_signature: str) -> str:
    return digest(first_signature, _BUCKET_ID_DIGITS)


def telling_functions(finding: Finding) -> list[str]:
    """A log has no operator to fall back on, so there any frame outside the plumbing will do."""
    frames = finding.outcome.frames
    if not (finding.log or is_torchs(finding.case.operator)):
        frames = within_users_operator(frames)
    return meaningful_functions(frames) or (named_functions(frames) if finding.log else [])


def faulting_function(finding: Finding) -> str | None:
    outcome = finding.outcome
    functions = telling_functions(finding)
    if outcome.stack_overflow:
        functions = recursing_functions(outcome.frames) or functions
    if not functions:
        return None
    # A hung call is interrupted anywhere in its loop; only the way in is the same each time.
    return functions[-1 if finding.kind == "hang" else 0]


def _mismatch_site(finding: Finding) -> str:
    case, outcome = finding.case, finding.outcome
    cpu_error = (outcome.reference and outcome.reference.error) or ""
    if finding.mismatch == "accepts":
        # Two missing checks in one kernel are one bug. So is one that many kernels share.
        shared = (name for name, text in _SHARED_CHECKS.items() if re.search(text, gist(cpu_error)))
        return f"accepts: {next(shared, None) or family(case.operator)}"
    if finding.mismatch == "facts" and (found := conflict_in(finding)):
        return f"{family(case.operator)}: states another {mask(found.words)}"
    message = re.sub(r"(?<=\d)(?:x\d+)+\b", "xN", outcome.message)  # a shape, as in 16x8
    return f"rejects: {error_site(message, case.operator)}"


def _site(finding: Finding) -> str:
    outcome, message = finding.outcome, finding.outcome.message
    if finding.kind == "cryptic-error" and _FAILED_LAUNCH.search(message) and not finding.log:
        return f"{family(finding.case.operator)}: failed launch"
    if finding.kind == "cryptic-error":
        return error_site(message, finding.case.operator)
    if finding.kind == "leak":
        # What a failed check forgets to free is the same for every operator that shares it.
        rejected = outcome.ending == "raised"
        operator = finding.case.operator
        return f"after {error_site(message, operator)}" if rejected else family(operator)
    if finding.kind in ("wrong-result", "mismatch") and (difference := outcome.difference):
        # A wrong kernel gives a wrong NaN or gradient too.
        what = "value" if finding.kind == "wrong-result" else difference.what
        return f"{family(finding.case.operator)}: another {what}"
    if finding.kind == "mismatch":
        return _mismatch_site(finding)
    if report := outcome.report:
        telling = report.site and not _GENERIC_DEVICE_SITE.search(report.site)
        if telling or not faulting_function(finding):
            return report.site if telling else f"{family(finding.case.operator)}: {report.fault}"
    if finding.kind == "internal-assert" and (assertion := read_assertion(message)):
        check = assertion.check if assertion.check == assertion.condition else mask(assertion.check)
        quoted = any(value == check for value in finding.case.args.values())  # a text argument
        check = "false" if quoted else check
        return f"{assertion.file}: {check[:_MESSAGE_CHARACTERS]}"
    if flaw := finding.outcome.flaw:  # no frame is left by the time that a call returns
        return f"{family(finding.case.operator)}: {flaw.what} result"
    if outcome.phase == "use":  # the frames are those of whoever read it
        return f"{family(finding.case.operator)}: unusable result"
    if function := faulting_function(finding):
        return without_wrapper_suffixes(function)
    operator = base_name(finding.case.operator).removesuffix("_")
    line = message.strip().split("\n")[0 if outcome.ending == "raised" else -1]
    return f"{operator}: {mask(line)[:_MESSAGE_CHARACTERS]}"
