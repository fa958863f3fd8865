"""Fuzzes one operator for one slice. Every engine drives `next_input` and `execute`."""

import time
import traceback
from typing import TypeAlias

from msgspec.structs import replace

from opfuzz._generation.breeder import GOING_BACKWARD, NO_MOVE, RETYPING, Breeder, is_cheap
from opfuzz._generation.dice import Dice
from opfuzz._generation.pools import MOST_CASE_BYTES
from opfuzz._native import runtime
from opfuzz._protocol import Incident, Kept, OwnError, Slice, SlowMoves
from opfuzz.worker._executor import Executor
from opfuzz.worker._feedback import error_key
from opfuzz.worker._journal import DETECTORS, FIRST_MOVE, LAST_MOVE, Journal
from optriage._assertion import MARKER
from optriage._case import Case
from optriage._codec import pack, unpack_case
from optriage._outcome import NO_DETECTORS, Detectors

_PLACEMENTS = (Detectors(), Detectors(guard="start"), Detectors(guard="freed"), NO_DETECTORS)
DETECTOR_CHOICES = (*_PLACEMENTS, *(replace(choice, inspect=True) for choice in _PLACEMENTS))
_MODES = tuple(map(runtime.mode_bits, DETECTOR_CHOICES))
_FREED, _INSPECTING = 2, len(_PLACEMENTS)
# Most strays go past the end. Protecting freed blocks costs two system calls for each, and
# inspecting a result costs a second call.
_GUARDED_WHEEL = (*(0,) * 108, *(1,) * 16, _FREED, *(_INSPECTING,) * 3)
_UNGUARDED_WHEEL = (*(3,) * 125, *(3 + _INSPECTING,) * 3)

# Coverage is shared by all operators, so a valid call of a twin reaches nothing new. Up to this
# many are kept regardless.
_FEWEST_ACCEPTED_PARENTS = 6
_MOST_ERRORS_PER_OPERATOR = 150
_MOST_FRUITLESS_DTYPES = 4
_SLOW_CALL_SECONDS = 0.002
# One input of the engine stands for this many cases. A turn of libFuzzer's loop costs as much as a
# call, and mutating and calling are each faster while their own code stays in the CPU's cache.
_BATCH = 24

# Why a case is run. From _INSPECT on, its result is inspected.
_EXPLORE, _TWIN, _WATCH_FREED, _INSPECT, _PARENT, _NEW_PARENT = range(6)
# A case, packed too, the first and last move that made it, and why it is run.
_Planned: TypeAlias = tuple[Case, bytes, int, int, int]


class SliceRun:
    def __init__(
        self, order: Slice, dice: Dice, executor: Executor, journal: Journal, guards: bool
    ) -> None:
        dice.reseed(order.seed)
        dice.makers = {name: [*map(unpack_case, cases)] for name, cases in order.makers.items()}
        self._dice, self._executor, self._journal = dice, executor, journal
        self._counters = journal.counters
        self._wheel = _GUARDED_WHEEL if guards else _UNGUARDED_WHEEL
        accepted, rejected, relatives = (
            [*map(unpack_case, cases)]
            for cases in (order.accepted, order.rejected, order.relatives)
        )
        self._breeder = Breeder(dice, order.operator, accepted, rejected, relatives, order.avoid)
        self._untried = order.untried[::-1]
        self._errors = set(order.known_errors)
        self._reported: set[object] = set()
        # For each input that the engine has had, the case in it that reached something new.
        self._offers: dict[bytes, Case] = {}
        self._input = b""
        self._batch: list[_Planned] = []
        self._follow_ups: list[_Planned] = []
        self._calls_left = order.calls
        self._now = time.monotonic()
        self._deadline = self._now + order.seconds
        self.worn_out = False  # the process should give way to a fresh one

    @property
    def finished(self) -> bool:
        return self._calls_left <= 0 or self._now >= self._deadline or self.worn_out

    def next_input(self, offered: bytes) -> bytes:
        """Plans a batch of cases. `offered` is the engine's choice of parent, of any slice."""
        breeder, parent = self._breeder, self._offers.get(offered)
        batch: list[_Planned] = []
        while self._untried and len(batch) < _BATCH:
            packed = self._untried.pop()
            batch.append((unpack_case(packed), packed, NO_MOVE, NO_MOVE, _INSPECT))
        # Without a valid call yet, each case builds on the error of the one before.
        while len(batch) < (_BATCH if breeder.accepted and not breeder.repairing else 1):
            case = breeder.breed(parent)
            if len(packed := pack(case)) <= MOST_CASE_BYTES:
                batch.append((case, packed, breeder.first_move, breeder.last_move, _EXPLORE))
        self._batch, self._input = batch, batch[-1][1]
        return self._input

    def execute(self) -> bool:
        """Runs the planned batch. True if it reached something new."""
        found_new, self._now = False, time.monotonic()
        for planned in self._batch:
            if self.finished:
                break
            found = self._run(planned)
            while self._follow_ups and self._calls_left > 0:  # at once, or a death would lose them
                found |= self._run(self._follow_ups.pop(0))
            if found:
                found_new, self._offers[self._input] = True, planned[0]
                if self._breeder.accepted and self._breeder.accepted[-1] is planned[0]:
                    self._try_other_dtypes(planned[0])
        return found_new

    def _run(self, planned: _Planned) -> bool:
        executor, counters = self._executor, self._counters
        case, packed, counters[FIRST_MOVE], counters[LAST_MOVE], purpose = planned
        if purpose <= _TWIN:
            choice = self._dice.pick(self._wheel)
        else:
            choice = _FREED if purpose == _WATCH_FREED else self._wheel[-1]
        counters[DETECTORS] = choice
        self._calls_left -= 1
        try:
            executor.run(case, packed, _MODES[choice], choice >= _INSPECTING)
        except Exception as error:
            summary = f"{type(error).__name__}: {error}".partition("\n")[0]
            self._journal.note(OwnError(summary, f"{traceback.format_exc()}\n{case}"))
            self._calls_left = 0
            return False
        before, self._now = self._now, time.monotonic()
        slow = self._now - before > _SLOW_CALL_SECONDS
        new_blocks = bool(executor.events & runtime.SAW_NEW_BLOCKS)
        if executor.events & runtime.SAW_FULL_POOL:
            self.worn_out = True
        if slow and not new_blocks:
            self._avoid_last_moves()
        if executor.error is not None:
            return self._after_error(case, packed, executor.error, new_blocks)
        if executor.flaw:
            self._report_once(executor.flaw, packed)
        if purpose in (_PARENT, _NEW_PARENT):
            self._adopt(planned)
            return True
        if purpose == _EXPLORE and not case.backward:
            self._plan_follow_ups(planned, new_blocks, slow)
        return False

    def _adopt(self, planned: _Planned) -> None:
        case, packed, _, _, purpose = planned
        # The wheel comes to this too rarely to rely on for an operator's main path.
        if len(self._breeder.accepted) < 2 and self._wheel is _GUARDED_WHEEL:
            self._follow_ups.append((*planned[:4], _WATCH_FREED))
        self._breeder.accepted.append(case)
        self._keep(Kept(packed, None, purpose == _NEW_PARENT))

    def _plan_follow_ups(self, accepted: _Planned, new_blocks: bool, slow: bool) -> None:
        """A second run, with the end of each block guarded, comes before a case may have offspring.

        Under another placement a call that overruns can look valid.
        """
        case = accepted[0]
        if new_blocks:
            self._follow_ups.append((*accepted[:4], _NEW_PARENT if is_cheap(case) else _INSPECT))
            if backward := self._breeder.with_backward(case):
                self._follow_ups.append(
                    (backward, pack(backward), GOING_BACKWARD, NO_MOVE, _EXPLORE)
                )
        elif len(self._breeder.accepted) < _FEWEST_ACCEPTED_PARENTS and not slow:
            self._follow_ups.append((*accepted[:4], _PARENT))

    def _try_other_dtypes(self, case: Case) -> None:
        """They do not become parents, which would crowd out those that differ in more than that."""
        misses = 0
        for twin in self._breeder.in_other_dtypes(case):
            if misses == _MOST_FRUITLESS_DTYPES or self._calls_left <= 0:
                return
            self._run((twin, pack(twin), RETYPING, NO_MOVE, _TWIN))
            misses = 0 if self._executor.events & runtime.SAW_NEW_BLOCKS else misses + 1

    def _after_error(self, case: Case, packed: bytes, message: str, new_blocks: bool) -> bool:
        key = error_key(message)
        if MARKER in message:
            self._report_once(key, packed)
        if self._executor.events & runtime.SAW_FAILED_ALLOCATION or not message:
            return False
        if case.backward:
            return False
        self._breeder.was_rejected(case, message)
        if key in self._errors or len(self._errors) >= _MOST_ERRORS_PER_OPERATOR:
            # The dispatcher's refusal lists every kernel, which takes as long as ten calls.
            if self._breeder.accepted and message.startswith("Could not run"):
                self._avoid_last_moves()
            return False
        self._errors.add(key)
        if not is_cheap(case):
            return False
        self._breeder.rejected.append(case)
        self._keep(Kept(packed, key, new_blocks))
        return True

    def _avoid_last_moves(self) -> None:
        moves = self._journal.moves()
        self._breeder.avoid(moves)
        self._journal.note(SlowMoves(moves))

    def _report_once(self, key: object, packed: bytes) -> None:
        if key not in self._reported:
            self._reported.add(key)
            detectors = DETECTOR_CHOICES[self._counters[DETECTORS]]
            self._journal.note(Incident([packed], detectors, self._executor.outcome()))

    def _keep(self, kept: Kept) -> None:
        self._journal.note(kept)
        if self._journal.half_full:
            self._calls_left = 0
