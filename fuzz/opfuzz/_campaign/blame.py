"""A death outside a call is ours, unless an operator turns out to have done the damage."""

from opfuzz._campaign.job import Job, cases_of
from opfuzz._protocol import Incident, OwnError
from optriage._case import Result
from optriage._finding import Finding
from optriage._outcome import Detectors
from optriage._runner import Trial
from optriage._tree import walk


def culprit_behind(job: Job, incident: Incident) -> Finding | None:
    cases = cases_of(incident)
    makers = [v.case for case in cases[-1:] for _, v in walk(case) if isinstance(v, Result)]
    suspects = makers if incident.outcome.phase == "build" and makers else reversed(cases)
    for case in suspects:
        for guard in ("end", "start"):
            trial = Trial((case,), Detectors(guard=guard), fresh=False, seconds=0.1)
            finding = job.run(trial).finding
            if finding and finding.kind in ("memory", "crash"):
                return finding
    return None


def own_death(incident: Incident) -> OwnError:
    outcome = incident.outcome
    places = {"idle": "between calls", "build": "while building arguments"}
    place = places.get(outcome.phase, "inside opfuzz's runtime")
    how = outcome.signal or f"exit status {outcome.exit_status}"
    lines = [f"{frame.function} ({frame.library})" for frame in outcome.frames[:8]]
    lines += [outcome.message, *map(str, cases_of(incident)[-1:])]
    return OwnError(f"a worker died {place} ({how})", "\n".join(lines))
