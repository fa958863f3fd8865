"""A death outside a call is ours, unless an operator turns out to have done the damage."""

from collections.abc import Sequence

from opfuzz._protocol import OwnFault
from optriage._case import Case, Result
from optriage._finding import CRASH_KINDS, Finding
from optriage._outcome import Detectors, Outcome
from optriage._runner import Runner, Trial
from optriage._tree import walk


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
    how = outcome.signal or f"exit status {outcome.exit_status}"
    lines = [f"{frame.function} ({frame.library})" for frame in outcome.frames[:8]]
    lines += [outcome.message, *map(str, cases[-1:])]
    return OwnFault(f"a worker died {place} ({how})", "\n".join(lines))
