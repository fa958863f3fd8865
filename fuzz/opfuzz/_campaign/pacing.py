"""What the schedule is told a slice cost, and which of its findings were new."""

from typing import NamedTuple

from opfuzz._jobs.job import SliceResult
from opfuzz._protocol.messages import Slice, SlowMoves
from optriage.finding.model import SLOW_KINDS, Finding
from optriage.oracle.signature import signature
from optriage.store.writer import Recorded

# Typical seconds, to stand in for the clock.
_CALL, _AUDITED_CALL, _DEATH, _TIMEOUT = 0.00015, 0.003, 0.02, 1.0


class Novelty(NamedTuple):
    bucket: bool = False
    case: bool = False


class Pacing:
    """By the clock and the database."""

    triage_share = 0.05  # of the jobs' time while fuzzing; the rest waits until the end

    def cost(self, order: Slice, result: SliceResult) -> float:
        """Charges a new process to the slice that lost one, and not to the one that waits."""
        reply = result.reply
        return result.seconds - reply.waited_seconds + reply.restart_seconds

    def novelty(self, finding: Finding, recorded: Recorded | None) -> Novelty:
        return Novelty(recorded.new_bucket, recorded.finding is not None) if recorded else Novelty()


class RepeatablePacing(Pacing):
    """By this run's own calls alone, so that a rerun takes the same course."""

    triage_share = 0.0

    def __init__(self) -> None:
        self._met: set[object] = set()

    def cost(self, order: Slice, result: SliceResult) -> float:
        died = result.fatal_moves is not None
        slow = result.timed_out or any(isinstance(n, SlowMoves) for n in result.reply.notes)
        each = _AUDITED_CALL if order.audits else _CALL
        return result.reply.calls * each + died * _DEATH + slow * _TIMEOUT

    def novelty(self, finding: Finding, recorded: Recorded | None) -> Novelty:
        if finding.kind in SLOW_KINDS:  # as yet a suspect
            return Novelty()
        bucket = signature(finding)
        case = bucket, finding.case.operator, finding.argument
        novelty = Novelty(bucket not in self._met, case not in self._met)
        self._met |= {bucket, case}
        return novelty
