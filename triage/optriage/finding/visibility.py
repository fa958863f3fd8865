"""Whether an environment can see a fault. Where it cannot, a quiet call proves nothing."""

from collections.abc import Collection
from typing import NamedTuple

from optriage.environment.loads import NO_LOADS, Loads
from optriage.evidence.cryptic_rules import USUAL_RULES, Rules, why_cryptic
from optriage.evidence.error_messages import gist, is_misuse
from optriage.evidence.outcome import Outcome
from optriage.finding.model import Finding

AGAINST = "against"  # the check that compares two builds


class Capabilities(NamedTuple):
    """The detectors that are at hand."""

    guards: bool
    sanitizer: bool = False
    checkers: Collection[str] = ()
    loads: Loads = NO_LOADS
    rules: Rules = USUAL_RULES
    checks_off: Collection[str] = ()
    restarts_slowly: bool = False  # a fresh process takes seconds
    against: bool = False  # there is another build, and only differences from it are findings


class Needs(NamedTuple):
    """What it takes to see one fault."""

    checks: tuple[str, ...] = ()
    guards: bool = False
    sanitizer: bool = False
    heap_meter: bool = False
    kernels: bool = True  # a death in host code shows even where they are skipped
    values: bool = False
    acceptance: bool = False  # its reference takes the call, so an error is no fix
    checker: str = ""
    reference: str = ""  # a function of the user's
    message: str = ""  # that a rule has to find cryptic


def sanitizer_tool(finding: Finding) -> str:
    """Names the tool of compute-sanitizer that can show a simulated fault on a GPU, if one can."""
    report = finding.outcome.report
    if report is None or report.tool != "cudasim":
        return ""
    is_shared = "shared" in report.text
    tools = {
        "bad-access": "memcheck",
        "race": "racecheck" * is_shared,
        "uninitialized": "initcheck" * (not is_shared),
        "unwritten": "initcheck",
        "barrier": "synccheck",
        "mask": "synccheck",
    }
    return tools.get(report.fault, "")


def is_among(expression: str, loaded: Collection[str]) -> bool:
    return expression in loaded or expression.removesuffix(".apply") in loaded


def has_reference(expression: str, loads: Loads) -> bool:
    return is_among(expression, [function.expression for _, function in loads.references])


def why_undetectable(
    needs: Needs, capabilities: Capabilities, outcome: Outcome | None = None
) -> str | None:
    """Says why such a fault could not be seen here, or in the call that had this `outcome`."""
    if needs.checks and (AGAINST in needs.checks) != capabilities.against:
        if capabilities.against:
            return "--against shows only what differs"
        return "it is a difference between two builds, and needs its --against"
    for check in set(needs.checks).intersection(capabilities.checks_off):
        return f"the check {check} is switched off"
    if needs.checker and needs.checker not in capabilities.checkers:
        return f"it shows only under {needs.checker}"
    if needs.reference and not has_reference(needs.reference, capabilities.loads):
        return f"it needs its --reference, {needs.reference}"
    if reason := outcome and _why_inconclusive(needs, outcome):
        return reason
    if needs.guards and not capabilities.guards:
        return "it shows only with guard pages"
    if needs.sanitizer and not capabilities.sanitizer:
        return "it shows only in a build with AddressSanitizer"
    if needs.heap_meter and capabilities.sanitizer:
        return "AddressSanitizer hides the heap's size"
    if needs.message and not why_cryptic(needs.message, capabilities.rules):
        return "the rule that it broke is muted, or its --rules are missing"
    return None


def _why_inconclusive(needs: Needs, outcome: Outcome) -> str | None:
    if outcome.ending == "not-run":
        return outcome.message
    if outcome.device.voided:
        return outcome.device.voided
    if outcome.device.skipped_kernels and needs.kernels:
        return "its kernels have no PTX, or are switched off"
    if not outcome.is_the_operators_doing:
        said = outcome.message if outcome.ending == "raised" else ""
        return f"its arguments cannot be built: {gist(said)}".removesuffix(": ")
    if outcome.side == "check":
        return "the call that it is compared with dies"
    if outcome.ending in ("died", "timed-out") or outcome.allocation_failed:
        return "it ran out of time or memory, or was killed"
    if is_misuse(outcome.message):
        return gist(outcome.message)
    return outcome.unjudged.reason if needs.values and outcome.unjudged else None
