"""A finding's signature: equal for the same bug, whatever the overload, dtype or address."""

from optriage._assertion import read_assertion
from optriage._codec import digest
from optriage._expected import matching_rule
from optriage._finding import Finding
from optriage._frames import meaningful_functions, recursing_functions, without_wrapper_suffixes
from optriage._schema import base_name, family
from optriage._text import mask

SIGNATURE_VERSION = 1
# 40 bits: 5,000 buckets collide with a chance of one in 100,000.
_BUCKET_ID_DIGITS = 10
# Enough of a message to tell checks apart; its tail tends to quote the arguments.
_MESSAGE_CHARACTERS = 60


def signature(finding: Finding) -> str:
    # Guard pages turn one of these into the other.
    fault_class = "crash" if finding.kind == "memory" else finding.kind
    device_type = finding.device.partition(":")[0]
    # Unchecked input must not hide a real bug in the same function, so it has buckets of its own.
    rule = matching_rule(finding)
    excuse = f" [{rule.name}]" if rule else ""
    return f"v{SIGNATURE_VERSION} {fault_class} {device_type} {_site(finding)}{excuse}"


def bucket_id(first_signature: str) -> str:
    return digest(first_signature, _BUCKET_ID_DIGITS)


def faulting_function(finding: Finding) -> str | None:
    outcome = finding.outcome
    functions = meaningful_functions(outcome.frames)
    if outcome.stack_overflow:
        functions = recursing_functions(outcome.frames) or functions
    if not functions:
        return None
    # A hung call is interrupted anywhere in its loop; only the way in is the same each time.
    return functions[-1 if finding.kind == "hang" else 0]


def _site(finding: Finding) -> str:
    message = finding.outcome.message
    if finding.kind == "internal-assert" and (assertion := read_assertion(message)):
        check = assertion.check if assertion.check == assertion.condition else mask(assertion.check)
        return f"{assertion.file}: {check[:_MESSAGE_CHARACTERS]}"
    if flaw := finding.outcome.flaw:  # no frame is left by the time that a call returns
        return f"{family(finding.case.operator)}: {flaw.what} result"
    if function := faulting_function(finding):
        return without_wrapper_suffixes(function)
    operator = base_name(finding.case.operator).removesuffix("_")
    last_line = message.strip().rpartition("\n")[2]
    return f"{operator}: {mask(last_line)[:_MESSAGE_CHARACTERS]}"
