"""The registry of checks. Each is one file here, and one line below.

One that has to look at tensors also has an observer of the same name in opfuzz/worker/checks.
"""

from optriage.base.errors import InputError
from optriage.base.registry import classes_in
from optriage.checks.against import Against
from optriage.checks.base.check import Check
from optriage.finding.model import Finding

_CLASSES = classes_in(
    __name__,
    Check,
    "crash",
    "device_fault",
    "storage",
    "uninitialized",
    "margins",
    "inputs",
    "contiguous",
    "cpu",
    "reference",
    "audits.forms",
    "audits.position",
    "audits.execution",
    "audits.width",
    "audits.contract",
    "audits.decompositions",
    "audits.derivatives",
    "hang",
    "leak",
    "internal_assert",
    "cryptic_error",
)
CHECKS = {name: kind(name) for name, kind in _CLASSES.items()}
AUDITS = tuple(name for name, check in CHECKS.items() if check.is_audit)
# It judges no single outcome, and --against alone switches it on.
AGAINST_CHECK = Against(CHECKS)


def check_of(finding: Finding) -> Check:
    if finding.check == AGAINST_CHECK.name:
        return AGAINST_CHECK
    if finding.check not in CHECKS:
        raise InputError(f"the check {finding.check!r} is from a newer opfuzz; upgrade")
    return CHECKS[finding.check]
