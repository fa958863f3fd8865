"""How a campaign is doing."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from opfuzz._campaign.reach import Reach
from opfuzz._campaign.schedule import OperatorState
from opfuzz._campaign.tally import Tally
from opfuzz._campaign.triage_queue import TriageQueue
from opfuzz._jobs.job import Waits


class Status(NamedTuple):
    """One moment of a campaign. The last five are its own, and go on changing."""

    phase: Literal["fuzzing", "triage"]
    seconds: float  # in this phase
    jobs: int
    blocks: int | None
    interrupted: bool
    tally: Tally
    operators: Mapping[str, OperatorState]
    triage: TriageQueue
    waits: Sequence[Waits] = ()  # of each job for which a new process takes seconds
    reach: Reach | None = None  # of an aimed campaign

    @property
    def overloads_called(self) -> int:
        return sum(state.all_calls > 0 for state in self.operators.values())

    @property
    def overloads_accepted(self) -> int:
        return sum(state.all_accepted_calls > 0 for state in self.operators.values())


class Listener(Protocol):
    def note(self, text: str) -> None:
        """Shows a message. Any thread may call it."""

    def update(self, status: Status) -> None: ...
