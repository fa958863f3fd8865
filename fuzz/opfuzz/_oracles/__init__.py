"""Oracles judge outcomes. Each is one file and one line of ORACLES."""

from collections.abc import Callable

from msgspec.structs import replace

from opfuzz._oracles import (
    bad_result,
    crash,
    cryptic_error,
    device_fault,
    hang,
    internal_assert,
    leak,
    mismatch,
    wrong_result,
)
from opfuzz._oracles.evidence import Evidence
from optriage.case.model import Case
from optriage.evidence.cryptic_rules import USUAL_RULES, Rules
from optriage.evidence.frames import RUNTIME_LIBRARY
from optriage.evidence.outcome import Detectors, Outcome
from optriage.finding.model import KINDS, Finding, Kind

ORACLES: tuple[Callable[[Evidence], Kind | None], ...] = (
    crash.judge,
    device_fault.judge,
    bad_result.judge,
    wrong_result.judge,
    hang.judge,
    leak.judge,
    internal_assert.judge,
    mismatch.judge,
    cryptic_error.judge,
)


def is_ours(outcome: Outcome) -> bool:
    """Whether a worker died in opfuzz's code rather than in an operator's."""
    if outcome.ending != "died" or crash.ran_out_of_resources(outcome) or outcome.side == "variant":
        return False
    if outcome.voided:  # host code may do anything once a library has failed it
        return False
    if not outcome.is_the_operators_doing:
        return True
    in_runtime = bool(outcome.frames) and outcome.frames[0].library.startswith(RUNTIME_LIBRARY)
    # The runtime is also on top when it reports exit(), or when a full stack ends in malloc.
    return in_runtime and outcome.signal is not None and not outcome.stack_overflow


def judge(
    cases: tuple[Case, ...],
    device: str,
    detectors: Detectors,
    outcome: Outcome,
    rules: Rules = USUAL_RULES,
) -> Finding | None:
    """The worst finding that the last case's outcome amounts to."""
    if not cases or not outcome.is_the_operators_doing or is_ours(outcome):
        return None
    if outcome.side == "variant" or outcome.voided:
        return None
    if outcome.side == "reference":  # the CPU goes first, so that its faults stay its own
        guard = "off" if detectors.guard == "off" else "end"
        device, outcome = "cpu", replace(outcome, side="subject")
        detectors = replace(detectors, guard=guard, inspect=False, checker="")
    evidence = Evidence(cases[-1], outcome, rules)
    kinds = [kind for oracle in ORACLES if (kind := oracle(evidence))]
    if not kinds:
        return None
    kind = min(kinds, key=KINDS.index)
    why = evidence.why_cryptic if kind == "cryptic-error" else None
    return Finding(kind, cases, device, detectors, outcome, why or "")
