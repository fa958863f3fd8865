"""Has every check judge an outcome."""

from collections.abc import Container

from msgspec.structs import replace

from optriage.case.model import Case
from optriage.checks import CHECKS, check_of
from optriage.checks.base.check import Evidence
from optriage.checks.crash import ran_out_of_resources
from optriage.evidence.cryptic_rules import USUAL_RULES, Rules
from optriage.evidence.frames import RUNTIME_LIBRARY
from optriage.evidence.outcome import Detectors, Outcome
from optriage.finding.expected import PASSED_ON, Excuse
from optriage.finding.model import Finding
from optriage.finding.runner import Verdict
from optriage.finding.visibility import Needs


def is_ours(outcome: Outcome) -> bool:
    """Whether a worker died in opfuzz's code rather than in an operator's."""
    if outcome.ending != "died" or ran_out_of_resources(outcome) or outcome.side == "check":
        return False
    if outcome.device.voided:  # host code may do anything once a library has failed it
        return False
    if not outcome.is_the_operators_doing:
        return True
    death = outcome.death
    in_runtime = bool(death.frames) and death.frames[0].library.startswith(RUNTIME_LIBRARY)
    # The runtime is also on top when it reports exit(), or when a full stack ends in malloc.
    return in_runtime and death.signal is not None and not death.stack_overflow


def judge(
    cases: tuple[Case, ...],
    device: str,
    detectors: Detectors,
    outcome: Outcome,
    rules: Rules = USUAL_RULES,
    checks_off: Container[str] = (),
) -> Verdict:
    """Returns the findings that the last case's outcome amounts to, at most one for each check."""
    if not cases or not outcome.is_the_operators_doing or is_ours(outcome):
        return Verdict(outcome)
    if outcome.side == "check" or outcome.device.voided:
        return Verdict(outcome)
    if outcome.side == "cpu":  # its faults stay its own
        device, outcome = "cpu", replace(outcome, side="subject")
        detectors = replace(detectors.for_variant(), checker="", repeated=detectors.repeated)
    findings, whole = [], Evidence(cases[-1], outcome, rules)
    has_signs = any(hasattr(one, "check") for one in outcome.observations)
    for name, check in CHECKS.items():
        observes = check.looks_at == "signs"
        if name in checks_off or (observes and detectors.check not in ("", name)):
            continue
        evidence = whole._replace(outcome=outcome.seen_by(name)) if has_signs else whole
        if kind := check.judge(evidence):
            # A rerun observes for this check alone, and repeats a call only where that matters.
            repeated = detectors.repeated and check.looks_at != "errors"
            own = replace(detectors, check=name if observes else "", repeated=repeated)
            relation = check.is_audit and evidence.outcome.difference.relation  # type: ignore[union-attr]
            own = replace(own, audit=check.is_audit, rule=relation.name if relation else "")
            why = check.why(evidence)
            findings.append(Finding(kind, cases, device, own, evidence.outcome, name, why))
    return Verdict(outcome, tuple(findings))


def is_objectionable(error: Evidence) -> bool:
    """Whether any check objects to a call's error. Nearly all errors are sound rejections."""
    return any(check.judge(error) for check in CHECKS.values() if check.looks_at != "signs")


def excuse_for(finding: Finding) -> Excuse | None:
    """Says why a finding is stored as expected, and not as a bug."""
    return PASSED_ON.get(finding.outcome.blame.passed_on) or check_of(finding).excuse(finding)


def needs_of(finding: Finding) -> Needs:
    return check_of(finding).needs(finding)


def is_asserted(finding: Finding) -> bool:
    """Whether its script has to assert, as the call itself shows nothing amiss."""
    return check_of(finding).complaint(finding) is not None


def title(finding: Finding) -> str:
    return check_of(finding).title(finding)


def sentence(finding: Finding) -> str:
    said, size = check_of(finding).sentence(finding), finding.threshold
    return f"{said} It fails from size {size:,}, and passes at {size - 1:,}." if size else said
