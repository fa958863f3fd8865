"""A death outside a call is ours, unless an operator turns out to have done the damage."""

from collections.abc import Sequence

from opfuzz._protocol.messages import OwnFault
from optriage.case.model import Case, Result
from optriage.case.tree import walk
from optriage.evidence.outcome import Detectors, Outcome
from optriage.finding.model import CRASH_KINDS, Finding
from optriage.finding.runner import Runner, Trial


def culprit_behind(runner: Runner, cases: Sequence[Case], outcome: Outcome) -> Finding | None:
    makers = [v.case for case in cases[-1:] for _, v in walk(case) if isinstance(v, Result)]
    candidates = makers if outcome.phase == "build" and makers else reversed(cases)
    for case in candidates:
        for guard in ("end", "start"):
            trial = Trial((case,), Detectors(guard=guard), fresh=False, seconds=0.1)
            finding = runner.run(trial).finding
            if finding and finding.kind in CRASH_KINDS:
                return finding
    return None


def own_death(cases: Sequence[Case], outcome: Outcome) -> OwnFault:
    places = {"idle": "between calls", "build": "while building arguments"}
    place = places.get(outcome.phase, "inside opfuzz's runtime")
    how = outcome.death.signal or f"exit status {outcome.death.exit_status}"
    lines = [f"{frame.function} ({frame.library})" for frame in outcome.death.frames[:8]]
    lines += [outcome.message, *map(str, cases[-1:])]
    return OwnFault(f"a worker died {place} ({how})", "\n".join(lines))
