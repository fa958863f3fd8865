"""The interface of an observer: the part of a check that looks at tensors, in the worker."""

import abc
from collections.abc import Container
from typing import Any, ClassVar, Literal

from opfuzz.worker.execute.cpu import Executor
from opfuzz.worker.execute.run import Run
from optriage.case.model import Case
from optriage.evidence.outcome import Sign


class Skip(Exception):
    """Raised by an observer that finds only as it looks that it says nothing about the call."""


class Observer(abc.ABC):
    # "inspected" is for one that costs about as much as a call, and "repeated" for many calls.
    # "audited" calls are made for the audits, with telling values.
    looks_at: ClassVar[Literal["every", "inspected", "repeated", "audited"]] = "inspected"

    def __init__(self, executor: Executor, checks_off: Container[str] = ()) -> None:
        self.executor, self.traits, self.checks_off = executor, executor.traits, checks_off

    def suits_process(self) -> bool:
        """Whether it has anything to do on this device and with these loads."""
        return True

    def before(self, case: Case, arguments: dict[str, Any]) -> Any:
        """Notes anything before an inspected call. `attempt.before[type(self)]` then holds that."""
        return None

    def applies(self, run: Run) -> bool:
        """Whether its rule says anything about this call. Otherwise the call counts as skipped."""
        return run.returned

    @abc.abstractmethod
    def observe(self, run: Run) -> Sign | None:
        """Returns a sign that its rule is broken, or Unjudged, or None where the rule holds."""
