"""A finding's signature: equal for the same bug, whatever the overload, dtype or address."""

import re

from msgspec.structs import replace

from optriage.case.codec import digest
from optriage.checks import check_of
from optriage.checks.base.check import Site
from optriage.evidence.error_messages import error_site
from optriage.finding.model import NO_OPERATOR, Finding
from optriage.oracle.judging import excuse_for

# 40 bits: 5,000 buckets collide with a chance of one in 100,000.
_BUCKET_ID_DIGITS = 10

# How version 1 spelled the site of each rule that it knew.
_VERSION_1_SITES = {
    **dict.fromkeys(("death", "timeout", "assert", "growth", "message", "facts"), "{site}"),
    **dict.fromkeys(("value", "count", "shape", "dtype"), "{site}: another {rule}"),
    **dict.fromkeys(("accepts", "rejects"), "{rule}: {site}"),
    "unusable-result": "{site}: unusable result",
    "after-error": "after {site}",
}
_VERSION_1_CHECKS = (
    "crash", "device-fault", "storage", "uninitialized", "margins", "inputs", "contiguous", "cpu",
    "reference", "hang", "leak", "internal-assert", "cryptic-error",
)  # fmt: skip


def signature(finding: Finding) -> str:
    """Returns a text such as `v2 contiguous/value cpu aten: add`."""
    return _version_2(finding, check_of(finding).site(finding))


def _version_2(finding: Finding, at: Site) -> str:
    check, (name, namespace) = check_of(finding), at
    site = f"{namespace}: {name}" if namespace else name
    return f"v2 {check.name}/{check.rule(finding)} {finding.torch_device} {site}{_excused(finding)}"


def _excused(finding: Finding) -> str:
    """Marks an expected fault, which must not hide a real bug in the same function."""
    excuse = excuse_for(finding)
    return f" [{excuse.name}]" if excuse else ""


def has_own_site(finding: Finding) -> bool:
    """Whether more than its operator names the fault, as a function or a message does."""
    nameless = replace(finding, cases=(replace(finding.case, operator=NO_OPERATOR),))
    return signature(nameless) == signature(finding)


def check_in(signature: str) -> str | None:
    """Returns the check that a signature names. One of version 1 names none."""
    found = re.match(r"v2 ([\w-]+)/", signature)
    return found and found[1]


def baseline_signatures(finding: Finding) -> set[str]:
    """Returns those by which a baseline accepts it: today's, and those of earlier releases."""
    check, outcome = check_of(finding), finding.outcome
    former = check.former_site(finding)
    signatures = {signature(finding), _version_2(finding, former)}
    if finding.check not in _VERSION_1_CHECKS:
        return signatures
    rule, (site, namespace) = check.rule(finding), former
    if outcome.flaw:
        site = f"{site}: {rule} result"
    elif rule == "failed-launch":
        site = error_site(outcome.message, finding.case.operator)
    elif check.name == "device-fault":
        site = f"{site}: {rule}" if namespace else site
    else:
        site = _VERSION_1_SITES[rule].format(site=site, rule=rule)
    kind = "crash" if finding.kind == "memory" else finding.kind
    return {*signatures, f"v1 {kind} {finding.torch_device} {site}{_excused(finding)}"}


def bucket_id(first_signature: str) -> str:
    return digest(first_signature, _BUCKET_ID_DIGITS)
