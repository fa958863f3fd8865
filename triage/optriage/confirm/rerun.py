"""Reruns a finding in fresh processes, and works out which earlier calls it needs."""

from collections.abc import Callable, Iterable
from typing import Literal, TypeAlias

from msgspec.structs import replace

from optriage.base.errors import Unchecked
from optriage.case.model import Case
from optriage.evidence.outcome import NO_DETECTORS, Detectors, Placement
from optriage.finding.model import MILD_KINDS, SLOW_KINDS, Finding, Reruns
from optriage.finding.runner import HANG_SECONDS, QUICK_SECONDS, Runner, Trial
from optriage.finding.visibility import why_undetectable
from optriage.oracle.judging import needs_of
from optriage.oracle.signature import signature

# Confirmed means 5 of 10 reruns. `_standard` says when fewer do.
_NEEDED, _MOST_TRIES = 5, 10
_FEW_NEEDED, _FEW_TRIES = 2, 3
_FEWEST_NEEDED, _FEWEST_TRIES = 1, 2
_MOST_BLIND_TRIES = 3
# Most experiments on a hang take all the time that they get. Its reruns still get HANG_SECONDS.
_QUICK_SECONDS_OF_HANG = 0.08
_NEAREST_GUARD: dict[str, Placement] = {"after": "end", "before": "start", "freed": "freed"}
NO_RERUNS = Reruns(0, 0, False)
# The first case of its signature; a further one of a confirmed signature; or one that comes of a
# confirmed case, and whose script will be run too.
Standing: TypeAlias = Literal["first", "further", "scripted"]


class Rerunner:
    """Asks whether cases still fail like one finding. Other failures go to `on_other`."""

    def __init__(
        self, runner: Runner, finding: Finding, on_other: Callable[[Finding], None]
    ) -> None:
        self.runner = runner
        self._signature = signature(finding)
        self._detectors = finding.detectors
        self._on_other = on_other
        self.on_cpu = finding.device == "cpu"
        self._needs, self._has_frames = needs_of(finding), bool(finding.outcome.death.frames)
        self.quick_seconds = _QUICK_SECONDS_OF_HANG if finding.kind == "hang" else QUICK_SECONDS
        # Of the latest try, if that could not have shown it.
        self.why_undetectable: str | None = None

    def experiment(self, cases: tuple[Case, ...]) -> Trial:
        """Makes a quick trial. Only one with earlier calls needs a process of its own."""
        return Trial(cases, self._detectors, len(cases) > 1, self.quick_seconds, self.on_cpu)

    def fails_in_experiment(self, cases: tuple[Case, ...]) -> Finding | None:
        trial = self.experiment(cases)
        return self.fails(cases, fresh=trial.fresh, seconds=trial.seconds)

    def fails(
        self,
        cases: tuple[Case, ...],
        detectors: Detectors | None = None,
        *,
        fresh: bool = True,
        seconds: float = HANG_SECONDS,
    ) -> Finding | None:
        trial = Trial(cases, detectors or self._detectors, fresh, seconds, self.on_cpu)
        outcome, findings = self.runner.run(trial)
        capabilities, died = self.runner.capabilities, outcome.ending == "died"
        self.why_undetectable = (
            None if findings else why_undetectable(self._needs, capabilities, outcome)
        )
        if (alike := self.alike_among(findings, cases)) or not findings:
            return alike
        if self._has_frames and died and not (capabilities.guards or outcome.death.frames):
            self.why_undetectable = "its crash has no frames to know it by"
        # Without guards, a fault can surface in innocent code that trips over the damage. And
        # behind a public function, it is not known which operator another fault is in.
        for found in findings:
            if not (died and trial.detectors == NO_DETECTORS) and not found.case.via:
                self._on_other(found)
        return None

    def fails_at_nearest_guard(self, finding: Finding) -> Finding | None:
        """Reruns an overrun with the guard on its own side, if it was found with another."""
        overrun, detectors = finding.outcome.access.overrun, finding.detectors
        if not overrun or not finding.outcome.access.in_guard_pool:
            return None
        if (guard := _NEAREST_GUARD[overrun.place]) == detectors.guard:
            return None
        return self.fails(finding.cases, replace(detectors, guard=guard))

    def alike_among(self, findings: Iterable[Finding], cases: tuple[Case, ...]) -> Finding | None:
        """Returns the one that is the same fault, if it is the last of `cases` that met it."""
        for found in findings:
            if signature(found) == self._signature and found.case.operator == cases[-1].operator:
                return replace(found, cases=found.cases[-len(cases) :])
        return None


def isolate(finding: Finding, rerunner: Rerunner) -> Finding:
    """Returns the finding with as few earlier calls as it needs, which is usually none."""
    *history, last = finding.cases
    alone = replace(finding, cases=(last,))
    if not history or rerunner.fails((last,)):
        return alone
    # A block that an earlier call made has that call's guard, which need not be the last one's.
    best = rerunner.fails(finding.cases) or rerunner.fails_at_nearest_guard(finding)
    if best is None:
        return alone
    chunk = len(history)
    while chunk := chunk // 2:
        start = 0
        while start < len(best.cases) - 1:
            earlier = best.cases[:-1]
            fewer = *earlier[:start], *earlier[start + chunk :], last
            shorter = rerunner.fails(fewer, best.detectors)
            best, start = (shorter, start) if shorter else (best, start + chunk)
    return best


def _standard(finding: Finding, standing: Standing, is_dear: bool) -> tuple[int, int]:
    """Returns how many failures confirm it, and in how many tries."""
    is_mild, is_slow = finding.kind in MILD_KINDS, finding.kind in SLOW_KINDS
    is_error = finding.outcome.ending == "raised"  # which takes no luck
    access = finding.outcome.access
    if standing == "further" and (is_mild or is_error or access.in_guard_pool or access.is_null):
        return _FEWEST_NEEDED, _FEWEST_TRIES
    if (standing != "first" and (is_slow or is_dear)) or (is_mild and is_dear):
        return _FEWEST_NEEDED, _FEWEST_TRIES
    if standing == "further" or is_dear or is_mild or is_slow or is_error:
        return _FEW_NEEDED, _FEW_TRIES
    return _NEEDED, _MOST_TRIES


def rerun(
    finding: Finding, rerunner: Rerunner, standing: Standing = "first", so_far: Reruns = NO_RERUNS
) -> Reruns:
    """Reruns until the answer is settled. Raises Unchecked where no try could show the fault."""
    needed, most = _standard(finding, standing, rerunner.runner.capabilities.restarts_slowly)
    tries, reproduced, blind = so_far.tries, so_far.reproduced, 0
    while reproduced < needed and tries - reproduced <= most - needed:
        reproduced += rerunner.fails(finding.cases) is not None
        if rerunner.why_undetectable is None:
            tries += 1
        elif (blind := blind + 1) == _MOST_BLIND_TRIES:
            raise Unchecked(
                f"{finding.case.operator} cannot be checked here: {rerunner.why_undetectable}"
            )
    return Reruns(tries, reproduced, reproduced >= needed)
