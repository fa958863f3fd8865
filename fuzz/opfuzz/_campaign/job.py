"""One of the --jobs: what fuzzes slices and serves as triage's runner, here or on a cluster."""

import abc
from collections.abc import Sequence

import msgspec

from opfuzz._catalog import Catalog
from opfuzz._protocol import Kept, Report, Setup, Slice
from optriage._case import Case
from optriage._errors import CannotFuzz, InputError
from optriage._finding import Environment, Finding
from optriage._outcome import Detectors, Outcome
from optriage._public import PublicApi
from optriage._runner import ScriptRun, Trial, Verdict
from optriage._schema import Operator
from optriage._sight import Needs, Sight, why_blind


class Aborted(Exception):
    """The job was told to stop at once."""


class JobLost(CannotFuzz):
    """This job can do no more, though others may. What it had in hand is undone."""


class Harvest(msgspec.Struct):
    """What came of a slice, judged."""

    report: Report  # with only the notes that the schedule learns from
    findings: list[Finding]
    to_try: list[bytes]  # modest forms of calls that were given up on
    fatal_moves: tuple[int, ...] | None  # of the case that ended the process, if one did
    timed_out: bool
    seconds: float


class Job(abc.ABC):
    slices_at_once = 1

    def __init__(self, catalog: Catalog, setup: Setup) -> None:
        self._catalog, self.setup = catalog, setup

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
        return name if name and not traits.checkers[name].missing else ""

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
    def sight(self) -> Sight:
        setup, traits = self.setup, self.setup.traits
        checkers = [name for name, checker in traits.checkers.items() if not checker.missing]
        return Sight(setup.guards, traits.sanitized, checkers, self.environment.loads, setup.rules)

    def run(self, trial: Trial) -> Verdict:
        refusal = self._catalog.gate.refusal(*trial.cases)
        if not refusal and trial.detectors.checker:
            refusal = why_blind(Needs(checker=trial.detectors.checker), self.sight)
        return Verdict(Outcome.not_run(refusal), None) if refusal else self._run(trial)

    @abc.abstractmethod
    def fuzz(self, orders: Sequence[Slice], seconds: float) -> list[Harvest]:
        """Of the first slice, and of as many more as start within `seconds`."""

    @abc.abstractmethod
    def _run(self, trial: Trial) -> Verdict: ...

    @abc.abstractmethod
    def run_script(
        self, script: str, under: Detectors | None, new_interpreter: bool
    ) -> ScriptRun: ...

    @abc.abstractmethod
    def survey(self, cases: Sequence[bytes]) -> list[Kept]:
        """What each case reaches that none since `end_survey` did. One that dies is left out."""

    @abc.abstractmethod
    def end_survey(self) -> None: ...

    @abc.abstractmethod
    def abort(self) -> None:
        """From any thread."""

    @abc.abstractmethod
    def close(self) -> None: ...
