"""Puts an outcome together: of a call that has ended, or from what a dead process has left."""

import functools
from typing import Any

from msgspec.structs import replace

from opfuzz._native import cudasim, runtime
from opfuzz._protocol.device_traits import DeviceTraits
from opfuzz.worker.execute.run import Run
from opfuzz.worker.operators.loading import users_operators
from opfuzz.worker.operators.schemas import describe_operator
from opfuzz.worker.process.journal import CPU_REJECTED, PHASE, PHASES, SIDE, SIDES, Journal
from optriage.case.model import Case
from optriage.evidence.device_reports import read_device_report, read_sanitizer_report
from optriage.evidence.outcome import Blame, DeviceState, Outcome, Reference, Traces
from optriage.evidence.simulator_reports import read_access


@functools.cache
def _has_own_kernel(operator: str, keys: tuple[str, ...]) -> bool:
    return operator in users_operators or bool(
        (found := describe_operator(operator, keys)) and found.kernels
    )


def _is_borrowed(case: Case | None, traits: DeviceTraits) -> bool:
    """Whether the device runs torch's code for the operator, and none of its own."""
    if case is None or traits.is_cpu or traits.owns_composites:
        return False
    return not _has_own_kernel(case.operator, traits.own_keys)


def outcome_of_run(run: Run, traits: DeviceTraits) -> Outcome:
    attempt = run.attempt
    outcome = Outcome(
        "returned" if attempt.error is None else "raised",
        run.observations,
        phase="build" if attempt.unbuilt else "backward" if attempt.backward else "call",
        message=attempt.message,
        allocation_failed=attempt.starved,
    )
    device = replace(
        outcome.device,
        late=attempt.late,
        borrowed=_is_borrowed(run.case, traits),
        voided=run.voided,
        skipped_kernels=traits.has_values and not run.has_values,
    )
    traces = Traces(run.digests, bool(attempt.events & runtime.SAW_DAMAGED_PADDING))
    return outcome.having(device, traces, Blame(attempt.raised_in))


def outcome_of_death(
    died: Outcome,
    output: str,
    timed_out: bool,
    case: Case | None,
    journal: Journal,
    traits: DeviceTraits,
) -> Outcome:
    """Adds the journal and the process's last `output` to what its crash report has said."""
    side: Any = SIDES[journal.counters[SIDE] % len(SIDES)]
    phase: Any = PHASES[journal.counters[PHASE] % len(PHASES)]
    outcome = replace(died, side=side, phase=phase)
    # The call may have crashed by itself just as its time ran out.
    if timed_out and died.death.signal in ("SIGXCPU", "SIGKILL"):
        outcome = replace(outcome, ending="timed-out", message="")
        outcome = outcome.having(replace(died.death, signal=None))
    if side == "subject" and not traits.is_cpu:
        voided = journal.simulator.why_void if traits.profile.simulated else ""
        outcome = outcome.having(DeviceState(borrowed=_is_borrowed(case, traits), voided=voided))
        if traits.profile.sees_accesses:
            outcome = _after_simulator(outcome, output, case, journal.simulator)
        else:  # the process has read, and acted on, any earlier report
            lost = "an error that was lost with the process"
            on_cpu = Reference(lost if journal.counters[CPU_REJECTED] else None, binding=False)
            outcome = outcome.having(read_device_report(output), on_cpu)
    if traits.sanitized and died.death.signal == "SIGABRT" and "ERROR: AddressSanitizer" in output:
        report = read_sanitizer_report(output)  # the rest is a map of its shadow memory
        outcome = replace(outcome.having(report), message="", allocation_failed=report is None)
    return outcome


def _after_simulator(
    outcome: Outcome, output: str, case: Case | None, status: cudasim.Status
) -> Outcome:
    """Adds a kernel's fault. A death that follows one is only what that led to."""
    starved = outcome.allocation_failed or bool(status.events & runtime.SAW_FAILED_ALLOCATION)
    if status.events & cudasim.FAULT:
        outcome = outcome.having(read_device_report(output), read_access(output, case))
    return replace(outcome, allocation_failed=starved)
