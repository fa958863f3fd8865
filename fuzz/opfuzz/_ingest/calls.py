"""Finds, by running them in a worker, which of some suspect calls fails."""

from collections.abc import Callable, Iterator, Sequence

from opfuzz._ingest.reading import Reading
from opfuzz._workshop import Bench, Workshop, is_large
from optriage._case import Case
from optriage._errors import CannotFuzz, InputError
from optriage._finding import Finding
from optriage._messages import is_misuse
from optriage._outcome import Detectors
from optriage._runner import Trial
from optriage._sight import Needs, why_blind
from optriage._tree import scaled_down

_DETECTORS = (
    Detectors(),
    Detectors(inspect=True),
    Detectors(guard="start"),
    Detectors(guard="freed"),
)


def findings_of(bench: Bench, cases: Sequence[Case]) -> Iterator[Finding]:
    """Under each detector in turn."""
    for detectors in _DETECTORS if all(map(bench.job.can_run, cases)) else ():
        outcome, finding = bench.job.run(Trial(tuple(cases), detectors))
        if finding:
            yield finding
        if outcome.ending == "timed-out":
            return


def first_failing(
    workshop: Workshop,
    device: str,
    loads: tuple[str, ...],
    candidates: Sequence[Sequence[Case]],
    is_wanted: Callable[[Finding], bool],
) -> Reading | None:
    """Each suspect is a call after any that it needs. Large ones are tried small first."""
    small = [[scaled_down(c) if is_large(c) else c for c in cases] for cases in candidates]
    large = [cases for cases in candidates[:2] if any(map(is_large, cases))]
    for roomy, attempts in ((False, small), (True, large)):
        for cases in attempts:
            bench = workshop.bench(device, roomy, loads)
            if finding := next(filter(is_wanted, findings_of(bench, cases)), None):
                return Reading((bench.backlog.record(finding),))
    return None


def ingest_case(case: Case, workshop: Workshop, device: str) -> Reading:
    if not workshop.bench(device).job.can_run(case):
        raise InputError(f"this torch cannot call {case.operator} (is a --load missing?)")
    if found := first_failing(workshop, device, (), [[case]], bool):
        return found
    job = workshop.bench(device, is_large(case)).job
    outcome = job.run(Trial((case,), Detectors())).outcome
    if reason := why_blind(Needs(), job.sight, outcome):
        if outcome.phase == "build" or is_misuse(outcome.message):
            raise InputError(reason)
        raise CannotFuzz(f"{device} could not check it: {reason}")
    hint = " (a harness's --device has to be given again)" * (device == "cpu")
    return Reading(note=f"its call of {case.operator} does not fail on {device}{hint}")
