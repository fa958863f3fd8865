"""Picks the plainest form of script that shows a finding, by running each in turn."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from optriage.case.dtypes import is_floating
from optriage.case.model import Case, Tensor, Value
from optriage.case.tree import map_leaves
from optriage.checks import check_of
from optriage.confirm.rerun import Rerunner
from optriage.evidence.outcome import NO_DETECTORS
from optriage.finding.model import Finding, Form
from optriage.finding.runner import ScriptRun, Trial
from optriage.script.assemble import write_script

# Whether a stray access hits mapped memory is luck, so a plain script has to show that it lasts.
_OTHER_HEAPS = 2


class Reproducer(NamedTuple):
    script: str
    form: Form
    verified: bool


def fails_as_stated(finding: Finding, run: ScriptRun) -> bool:
    if "cudasim: cannot go on" in run.stderr:  # whatever followed came of that
        return False
    return check_of(finding).shows_in(finding, run)


def crashes_without_guards(finding: Finding, rerunner: Rerunner) -> bool:
    """Whether a plain script is worth a try. Where processes are dear, its own runs will tell."""
    is_dear = rerunner.runner.capabilities.restarts_slowly
    if is_dear and finding.detectors.guard == "off" and not finding.detectors.checker:
        return True
    return rerunner.fails(finding.cases, NO_DETECTORS) is not None


def _tried(finding: Finding, form: Form, rerunner: Rerunner) -> Reproducer:
    runner = rerunner.runner.script_runner(finding)
    script = write_script(finding, form, runner.operator, runner.environment.loads)
    under = finding.detectors if form == "opfuzz" else None
    outcome = finding.outcome
    on_device = outcome.access.kernel or (
        outcome.access.overrun and outcome.access.overrun.place == "device"
    )
    stray = (
        form == "plain"
        and outcome.access.address is not None
        and not (outcome.access.is_null or on_device)
    )
    # A near miss is luckiest.
    repeats = 1 + stray * _OTHER_HEAPS * (1 + outcome.access.in_guard_pool)
    runs = (runner.run_script(script, under, number > 0) for number in range(repeats))
    return Reproducer(script, form, all(fails_as_stated(finding, run) for run in runs))


def _standalone_forms(finding: Finding, rerunner: Rerunner) -> Iterator[Form]:
    watched = finding.outcome.access.in_guard_pool or finding.detectors.checker
    if not watched or crashes_without_guards(finding, rerunner):
        yield "plain"
    if finding.argument and finding.device == "cpu" and finding.outcome.phase != "use":
        yield "guarded"


def standalone_reproducer(finding: Finding, rerunner: Rerunner) -> Reproducer | None:
    """Looks for a verified script that does without opfuzz."""
    tried = (_tried(finding, form, rerunner) for form in _standalone_forms(finding, rerunner))
    return next((reproducer for reproducer in tried if reproducer.verified), None)


def last_resort_reproducer(finding: Finding, rerunner: Rerunner) -> Reproducer:
    detectors = finding.detectors
    guards_help = detectors.guard != "off" and finding.outcome.ending in ("died", "timed-out")
    last_resort: Form = "opfuzz" if guards_help or detectors.checker else "plain"
    return _tried(finding, last_resort, rerunner)


def make_reproducer(finding: Finding, rerunner: Rerunner) -> Reproducer:
    return standalone_reproducer(finding, rerunner) or last_resort_reproducer(finding, rerunner)


def shows_when_aligned(finding: Finding, rerunner: Rerunner) -> bool | None:
    """Whether a tensor overrun has any effect at torch's own alignment, where padding follows.

    It has if it still faults, writes to the padding, or makes the result depend on it.
    """
    overrun = finding.outcome.access.overrun
    if not overrun or overrun.place != "after" or overrun.owner == "heap" or not rerunner.on_cpu:
        return None
    if finding.outcome.contrast:  # its runner does not say what each build does by itself
        return None
    # A minimized case is mostly zeros, and a product with those hides what a stray read gave.
    with_ones = tuple(map_leaves(case, _ones_for_zeros) for case in finding.cases)
    return any(_feels_padding(cases, finding, rerunner) for cases in (finding.cases, with_ones))


def _ones_for_zeros(value: Value) -> Value:
    if isinstance(value, Tensor) and is_floating(value.dtype) and not any(value.values):
        return replace(value, values=(1,))
    return value


def _feels_padding(cases: tuple[Case, ...], finding: Finding, rerunner: Rerunner) -> bool:
    digests = set()
    for poison in (0x00, 0x3F):
        detectors = replace(finding.detectors, aligned=True, poison=poison, inspect=True)
        outcome = rerunner.runner.run(Trial(cases, detectors, on_cpu=True)).outcome
        if outcome.ending == "died" or outcome.traces.damaged_padding:
            return True
        digests.add((outcome.traces.digests, outcome.message))
    return len(digests) > 1
