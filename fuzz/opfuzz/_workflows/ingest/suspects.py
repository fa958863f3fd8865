"""Finds, by running them in a worker, which of some suspect calls fails."""

from collections.abc import Callable, Iterator, Sequence

from opfuzz._workflows.ingest.result import IngestResult
from opfuzz._workflows.lazy_jobs import DeviceJob, LazyJobs, is_large
from optriage.base.errors import CannotFuzz, InputError
from optriage.case.model import Case
from optriage.case.tree import scaled_down
from optriage.environment.loads import NO_LOADS, Loads
from optriage.evidence.error_messages import is_misuse
from optriage.evidence.outcome import Detectors
from optriage.finding.model import Finding
from optriage.finding.runner import Trial
from optriage.finding.visibility import Needs, why_undetectable

_DETECTORS = (
    Detectors(),
    Detectors(inspect=True),
    Detectors(guard="start"),
    Detectors(guard="freed"),
)


def findings_of(device_job: DeviceJob, cases: Sequence[Case]) -> Iterator[Finding]:
    """Runs the cases under each detector in turn, and yields what is found."""
    if all(map(device_job.job.can_run, cases)):
        for detectors in _DETECTORS:
            outcome, findings = device_job.job.run(Trial(tuple(cases), detectors))
            yield from findings
            if outcome.ending == "timed-out":
                return


def first_failing(
    jobs: LazyJobs,
    device: str,
    loads: Loads,
    candidates: Sequence[Sequence[Case]],
    is_wanted: Callable[[Finding], bool],
) -> IngestResult | None:
    """Finds the first candidate that fails. Large ones are tried small first."""
    small = [[scaled_down(c) if is_large(c) else c for c in cases] for cases in candidates]
    large = [cases for cases in candidates[:2] if any(map(is_large, cases))]
    for roomy, attempts in ((False, small), (True, large)):
        for cases in attempts:
            device_job = jobs.on(device, roomy, loads)
            if finding := next(filter(is_wanted, findings_of(device_job, cases)), None):
                return IngestResult((device_job.queue.record(finding),))
    return None


def ingest_case(case: Case, jobs: LazyJobs, device: str) -> IngestResult:
    if not jobs.on(device).job.can_run(case):
        raise InputError(f"this torch cannot call {case.operator} (is a --load missing?)")
    if found := first_failing(jobs, device, NO_LOADS, [[case]], bool):
        return found
    job = jobs.on(device, is_large(case)).job
    outcome = job.run(Trial((case,), Detectors())).outcome
    if reason := why_undetectable(Needs(), job.capabilities, outcome):
        if outcome.phase == "build" or is_misuse(outcome.message):
            raise InputError(reason)
        raise CannotFuzz(f"{device} could not check it: {reason}")
    hint = " (a harness's --device has to be given again)" if device == "cpu" else ""
    return IngestResult(note=f"its call of {case.operator} does not fail on {device}{hint}")
