"""One of the --jobs: what fuzzes slices and serves as triage's runner, here or on a cluster."""

import abc
import time
from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec

from opfuzz._catalog.operators import Catalog
from opfuzz._protocol.messages import Kept, Reply, Rerun, Setup, Slice
from optriage.base.errors import CannotFuzz, InputError
from optriage.case.model import Case
from optriage.case.public_spellings import PublicApi
from optriage.case.schema import Operator
from optriage.evidence.outcome import Detectors, Outcome
from optriage.finding.model import Environment, Finding
from optriage.finding.runner import Runner, ScriptRun, Trial, Verdict
from optriage.finding.visibility import Capabilities, Needs, why_undetectable

# Or one slow restart would use up a search's time. The rest keeps that time bounded.
_EXCUSED_SHARE_OF_WAITS = 0.75


class Aborted(Exception):
    """The job was told to stop at once."""


class JobLost(CannotFuzz):
    """This job can do no more, though others may. What it had in hand is undone."""


class SliceResult(msgspec.Struct):
    """What came of a slice, judged."""

    reply: Reply  # with only the notes that the schedule learns from
    findings: list[Finding]
    to_try: list[bytes]  # small forms of calls that were given up on
    fatal_moves: tuple[int, ...] | None  # of the case that ended the process, if one did
    timed_out: bool
    seconds: float


class Waits:
    """Adds up what new processes have cost a job."""

    def __init__(self) -> None:
        self.seconds = self.start_seconds = 0.0
        self.ended_by: Counter[str] = Counter()  # the processes lost in fuzzing, by operator

    def add(self, order: Slice | Rerun, reply: Reply) -> None:
        self.seconds += reply.waited_seconds
        self.start_seconds = reply.restart_seconds or self.start_seconds
        if reply.restart_seconds and isinstance(order, Slice):
            self.ended_by[order.operator.name] += 1


class Job(abc.ABC):
    def __init__(self, catalog: Catalog, setup: Setup) -> None:
        self._catalog, self.setup = catalog, setup
        self.waits = Waits()
        self.lost_parts: list[str] = []  # that have stopped working since it was ready, and why

    def slices_per_turn(self, operators: int) -> int:
        """Says how many to give it, where it has that many operators to itself.

        Slices of one operator that are out together learn nothing from each other.
        """
        return 1

    @property
    def name(self) -> str:
        return f"a job on {self.setup.device}"

    @property
    def environment(self) -> Environment:
        return self._catalog.build.environment

    @property
    def confirming_checker(self) -> str:
        traits = self.setup.traits
        name = traits.confirming_checker
        is_wanted = name and "checker" not in self.setup.options.without
        return name if is_wanted and not traits.checkers[name].missing else ""

    def clock(self) -> float:
        return time.monotonic() - self.waits.seconds * _EXCUSED_SHARE_OF_WAITS

    @property
    def public(self) -> PublicApi:
        return self._catalog.public

    def operator(self, name: str) -> Operator:
        if name not in self._catalog.operators:
            raise InputError(f"this torch has no operator {name} (is a --load missing?)")
        return self._catalog.operators[name]

    def can_run(self, case: Case) -> bool:
        return self._catalog.gate.refusal(case) is None

    @property
    def capabilities(self) -> Capabilities:
        setup, traits = self.setup, self.setup.traits
        checkers = [name for name, checker in traits.checkers.items() if not checker.missing]
        return Capabilities(
            setup.guards,
            traits.sanitized,
            checkers,
            self.environment.loads,
            setup.options.rules,
            setup.options.checks_off,
            traits.restarts_slowly,
        )

    def run(self, trial: Trial) -> Verdict:
        refusal = self._catalog.gate.refusal(*trial.cases)
        if not refusal and trial.detectors.checker:
            refusal = why_undetectable(Needs(checker=trial.detectors.checker), self.capabilities)
        return Verdict(Outcome.not_run(refusal)) if refusal else self._run(trial)

    def foresee(self, trials: Iterable[Trial]) -> None:  # noqa: B027
        """Does nothing, since a job keeps no verdicts."""

    def run_together(self, trials: Sequence[Trial]) -> list[Verdict]:
        """Runs the first few, up to a fault, if that saves time. Only their one case differs."""
        return []

    def script_runner(self, finding: Finding) -> Runner:
        return self

    @abc.abstractmethod
    def fuzz(self, orders: Iterable[Slice], seconds: float) -> Iterable[SliceResult]:
        """Fuzzes the first slice, and as many more as start within `seconds`.

        The caller has to take every result, since the next slice may already be running.
        """

    @abc.abstractmethod
    def _run(self, trial: Trial) -> Verdict: ...

    @abc.abstractmethod
    def run_script(self, script: str, under: Detectors | None, other_heap: bool) -> ScriptRun: ...

    @abc.abstractmethod
    def survey(self, cases: Sequence[bytes]) -> list[Kept]:
        """Says what each case that lives reaches, and none since `end_survey` did."""

    @abc.abstractmethod
    def end_survey(self) -> None: ...

    @abc.abstractmethod
    def abort(self) -> None:
        """Stops the job at once. Any thread may call it."""

    @abc.abstractmethod
    def close(self) -> None: ...
