"""Finds the operator call that a script's failure comes from."""

from itertools import chain, zip_longest
from pathlib import Path

from msgspec.structs import replace

from opfuzz._protocol.trace import Trace
from opfuzz._workflows.ingest.logs import finding_in, ingest_log, why_no_bug
from opfuzz._workflows.ingest.result import IngestResult
from opfuzz._workflows.ingest.script_runs import WatchedRun, plain_death, watch
from opfuzz._workflows.ingest.suspects import first_failing
from opfuzz._workflows.lazy_jobs import LazyJobs
from optriage.base.errors import CannotFuzz
from optriage.base.text import shorten
from optriage.case.model import Case
from optriage.environment.devices import DeviceProfile, profile_of
from optriage.environment.loads import NO_LOADS, Loads
from optriage.evidence.error_messages import gist, mask
from optriage.evidence.frames import is_outside_operators
from optriage.evidence.outcome import Outcome
from optriage.finding.model import Finding
from optriage.logs.failures import Failure
from optriage.oracle.judging import is_asserted

_MOST_CANDIDATES = 24


def _candidates(trace: Trace, device: str) -> list[list[Case]]:
    """Lists the calls to suspect: the latest first, then with backward, then all in a row."""
    latest = chain.from_iterable(zip_longest(trace.dispatched, trace.written))
    calls = {repr(call.case): call.case for call in latest if call and call.device == device}
    alone = list(calls.values())[:_MOST_CANDIDATES]
    written = [call.case for call in trace.written if call.device == device]
    in_order = [call.case for call in reversed(trace.dispatched) if call.device == device]
    differentiated = [replace(case, backward=True) for case in written[:_MOST_CANDIDATES]]
    return [[case] for case in alone + differentiated] + ([in_order] if in_order else [])


def _explains(ending: Outcome, finding: Finding) -> bool:
    """Whether it is the script's own failure, and not another fault that the script gets past."""
    outcome = finding.outcome
    if ending.report:
        return outcome.report is not None and outcome.report.site == ending.report.site
    if ending.ending == "timed-out":
        return finding.kind == "hang"
    if ending.ending == "died":
        return outcome.ends_the_process or bool(
            outcome.flaw and outcome.flaw.rule == "outside-storage"
        )
    if ending.ending == "returned" or ending.message.startswith("AssertionError"):
        return outcome.ending == "returned" or is_asserted(finding)  # its own check failed
    return outcome.device.lost or mask(gist(outcome.message)) == mask(gist(ending.message))


def ingest_script(script: Path, jobs: LazyJobs, device: str, seconds: float) -> IngestResult:
    """Finds a script's failing call. A simulated `device` takes the real one's place."""
    profile = profile_of(device)
    if profile.simulated:
        jobs.on(device)  # or says why there is none
    run = watch(script, seconds, jobs.loads, device)
    reading = _reading_of(run, jobs, seconds, profile, device)
    if reading.recorded or run.outcome.ending in ("died", "timed-out"):
        return reading
    if (death := plain_death(script, seconds, jobs.loads, device)) is None:
        return reading
    if found := _failing_call(run._replace(outcome=death.outcome), jobs, profile, device):
        return found
    finding = finding_in(death, jobs.rules, profile)
    assert finding, "a signal of a fault is a crash"
    store, environment = jobs.store, jobs.on("cpu").job.environment
    note = "It dies only in plain Python, and no single call repeats that, so it is kept as a log."
    return IngestResult((store.record(finding, environment, store.operator),), note)


def _failing_call(
    run: WatchedRun, jobs: LazyJobs, profile: DeviceProfile, device: str
) -> IngestResult | None:
    calls = *run.trace.dispatched[:1], *run.trace.written[:1], *run.trace.dispatched
    earlier = [call.device for call in calls if call.device != "cpu"]
    for used in dict.fromkeys([*earlier[:1], "cpu"]):
        loads = NO_LOADS if profile_of(used).shipped_load else Loads(run.libraries)
        tested = device if profile.simulated and used == profile.torch_device else used
        candidates = _candidates(run.trace, used)
        if found := first_failing(
            jobs, tested, loads, candidates, lambda f: _explains(run.outcome, f)
        ):
            return found
    return None


def _reading_of(
    run: WatchedRun, jobs: LazyJobs, seconds: float, profile: DeviceProfile, device: str
) -> IngestResult:
    outcome = run.outcome
    if outcome.ending == "returned" and not (
        outcome.death.exit_status or outcome.report or outcome.device.voided
    ):
        return IngestResult(note="the script passes")
    if found := _failing_call(run, jobs, profile, device):
        return found
    if outcome.device.voided:
        raise CannotFuzz(f"{device} could not check it: {outcome.device.voided}")
    return _without_a_call(run, jobs, seconds, profile)


def _without_a_call(
    run: WatchedRun, jobs: LazyJobs, seconds: float, profile: DeviceProfile
) -> IngestResult:
    outcome, store = run.outcome, jobs.store
    if outcome.ending == "timed-out":
        stopped = f"the script was stopped after {seconds:g} s, in no call that hangs"
        return IngestResult(note=f"{stopped}; --time gives it more")
    note = "No single call repeats the failure (is a --load missing?), so it is kept as a log."
    if outcome.ending == "died":
        lines = (*run.output.splitlines()[-20:], f"Died with {outcome.death.signal or 'an exit'}")
        finding = finding_in(Failure(outcome, lines), jobs.rules, profile)
        elsewhere = run.trace.in_our_code or is_outside_operators(outcome.death.frames)
        if finding is None or elsewhere or outcome.death.signal is None:
            return IngestResult(
                note=f"the script died ({outcome.death.signal or 'it exited'}), but in no operator"
            )
        last_used = [call.device for call in (*run.trace.dispatched, *run.trace.written)][:1]
        if profile.simulated and last_used == [profile.torch_device]:
            finding = replace(finding, device=profile.name)
        environment = jobs.on("cpu").job.environment
        return IngestResult((store.record(finding, environment, store.operator),), note)
    if (logged := ingest_log(run.output, store, jobs.rules, profile)).recorded:
        return logged._replace(note=note)
    if outcome.ending == "returned":
        return IngestResult(
            note=f"the script ends with status {outcome.death.exit_status}, but no call fails"
        )
    if outcome.message.startswith(("RuntimeError", "IndexError", "ValueError", "NotImplemented")):
        return IngestResult(note=f"the script ends in {why_no_bug(outcome.message)}")
    first_line = outcome.message.partition("\n")[0]
    return IngestResult(note=f"the script fails by itself, with {shorten(first_line, 160)}")
