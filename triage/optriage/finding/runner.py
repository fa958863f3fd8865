"""How triage has cases and scripts run. It knows nothing else of workers."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from optriage.case.model import Case
from optriage.case.public_spellings import PublicApi
from optriage.case.schema import Operator
from optriage.evidence.outcome import Detectors, Outcome
from optriage.finding.model import KINDS, Environment, Finding
from optriage.finding.visibility import Capabilities

# A call with small arguments takes microseconds; one still running after this long is hung.
HANG_SECONDS = 5.0
# Enough for any small call, where a wrong guess costs only an experiment.
QUICK_SECONDS = 0.25


class Trial(NamedTuple):
    cases: tuple[Case, ...]
    detectors: Detectors
    # False allows a process that has run earlier trials, which saves a fork when this one passes.
    fresh: bool = True
    seconds: float = HANG_SECONDS
    on_cpu: bool = False  # and not on the device under test
    asks_reference: bool = False  # a user's reference gets the call even if the operator rejects it
    traces: bool = False  # the outcome has the call's inner calls, and nothing to be judged


class Verdict(NamedTuple):
    outcome: Outcome
    findings: tuple[Finding, ...] = ()

    @property
    def finding(self) -> Finding | None:
        """The worst."""
        return min(self.findings, key=lambda found: KINDS.index(found.kind), default=None)


class ScriptRun(NamedTuple):
    signal: str | None
    exit_status: int | None
    stdout: str
    stderr: str  # with Python's own report of a fatal signal


class Runner(Protocol):
    @property
    def environment(self) -> Environment: ...

    @property
    def confirming_checker(self) -> str:
        """The device's checker for a second look at a fault, if it has one that is at hand."""

    @property
    def public(self) -> PublicApi: ...

    @property
    def capabilities(self) -> Capabilities: ...

    def clock(self) -> float:
        """Gives seconds for the limits of searches. It runs slowly while a process starts."""

    def operator(self, name: str) -> Operator: ...

    def can_run(self, case: Case) -> bool: ...

    def run(self, trial: Trial) -> Verdict: ...

    def foresee(self, trials: Iterable[Trial]) -> None:
        """Hears of the next trial and those likely to follow, which differ only in their cases."""

    def script_runner(self, finding: Finding) -> "Runner":
        """Returns the runner of the build that the finding's script has to fail on."""

    def run_script(self, script: str, under: Detectors | None, other_heap: bool) -> ScriptRun:
        """Runs it in plain Python, or as `opfuzz replay` does with the detectors `under`.

        Forks of one interpreter may serve. With `other_heap`, each has another memory layout.
        """
