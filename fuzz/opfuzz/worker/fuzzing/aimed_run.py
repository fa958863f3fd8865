"""Fuzzes one operator for one slice of an aimed campaign, and says which cases reach the aim."""

from opfuzz._generation.breeder import is_cheap
from opfuzz._generation.pools import FEWEST_VALID_PARENTS
from opfuzz._native import runtime
from opfuzz._protocol.aim import Steering
from opfuzz._protocol.messages import Kept, Reached, Slice
from opfuzz.worker.fuzzing.planner import ASIDE, EXPLORE, NEW_PARENT, PARENT, Planned
from opfuzz.worker.fuzzing.slice_run import SliceRun
from opfuzz.worker.fuzzing.workbench import Workbench
from opfuzz.worker.process.journal import REACHING
from optriage.case.codec import pack
from optriage.case.model import Case

_BACKWARD_SHARE = 0.8  # the rest finds valid calls, which only forward ones do


def _going(backward: bool, planned: Planned, purpose: int) -> Planned:
    case = Case(planned[0].operator, planned[0].args, backward)
    return case, pack(case), planned[2], planned[3], purpose


class AimedRun(SliceRun):
    def __init__(self, order: Slice, bench: Workbench) -> None:
        super().__init__(order, bench)
        self._steering = order.steering or Steering()
        self._told: set[tuple[int, bool]] = set()  # marks, and whether the call was accepted
        self._on_target: set[bytes] = set()  # cases that wait to become parents

    def _run(self, planned: Planned) -> bool:
        steering, purpose = self._steering, planned[4]
        if steering.surveys:
            planned = (*planned[:4], ASIDE)
        elif (
            steering.needs_backward and purpose == EXPLORE and self._rng.random() < _BACKWARD_SHARE
        ):
            planned = _going(True, planned, EXPLORE)
        earlier, found = self._last, super()._run(planned)
        if self._last is not earlier and self._last.marks and planned[4] >= EXPLORE:
            self._counters[REACHING] += 1
            self._tell(planned)
            if purpose == EXPLORE and self._last.error is None:
                self._propose(planned)
        return found

    def _tell(self, planned: Planned) -> None:
        marks, is_accepted = self._last.marks, self._last.error is None
        news = {(mark, is_accepted) for mark in marks} - self._told
        if news or self._steering.surveys or planned[4] in (PARENT, NEW_PARENT):
            self._told |= news
            parent = planned[1] if is_cheap(planned[0]) else None
            self._journal.note(Reached(marks, parent, is_accepted))

    def _propose(self, planned: Planned) -> None:
        """Has a call become a parent for what it reaches in backward, where none is kept."""
        is_new = bool(self._last.events & runtime.SAW_NEW_BLOCKS)
        is_wanted = is_new or len(self._breeder.accepted) < FEWEST_VALID_PARENTS
        is_on_target = planned[0].backward and self._steering.mark in self._last.marks
        if is_wanted and is_on_target and is_cheap(planned[0]):
            self._follow_ups.append(forward := _going(False, planned, NEW_PARENT))
            self._on_target.add(forward[1])
            self._journal.note(Reached(self._last.marks, planned[1], True))

    def _adopt(self, planned: Planned) -> None:
        mark = self._steering.mark
        if mark is None or mark in self._last.marks or planned[1] in self._on_target:
            super()._adopt(planned)
        elif planned[4] == NEW_PARENT:  # it has used its blocks up, so the corpus needs it
            self._keep(Kept(planned[1], None, True))
