"""Fuzzes one operator for one slice. Every engine drives `next_input` and `execute`."""

import time
import traceback

from msgspec.structs import replace

from opfuzz._generation.breeder import Breeder, is_cheap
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
_INSPECTING = len(_PLACEMENTS)
# Most strays go past the end. Protecting freed blocks costs two system calls for each, and
# inspecting a result costs a second call.
_GUARDED_WHEEL = (*(0,) * 108, *(1,) * 16, 2, *(_INSPECTING,) * 3)
_UNGUARDED_WHEEL = (*(3,) * 125, *(3 + _INSPECTING,) * 3)

# Coverage is shared by all operators, so a valid call of a twin reaches nothing new. Up to this
# many are kept regardless.
_FEWEST_ACCEPTED_PARENTS = 6
_MOST_ERRORS_PER_OPERATOR = 150
_SLOW_CALL_SECONDS = 0.002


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
        # What the engine may offer back as a parent: accepted calls, and the ones that were kept.
        self._offers: dict[bytes, Case] = {}
        self._case, self._packed = Case("", {}), b""
        self._to_inspect: tuple[Case, bytes] | None = None
        self._inspecting = False
        self._calls_left = order.calls
        self._now = time.monotonic()
        self._deadline = self._now + order.seconds
        self.worn_out = False  # the process should give way to a fresh one

    @property
    def finished(self) -> bool:
        return self._calls_left <= 0 or self._now >= self._deadline or self.worn_out

    def next_input(self, offered: bytes) -> bytes:
        """`offered` is the engine's choice of parent. It may belong to another slice."""
        breeder, counters = self._breeder, self._counters
        self._inspecting = bool(self._untried or self._to_inspect)
        if self._untried:
            breeder.forget_moves()
            self._packed = self._untried.pop()
            self._case = unpack_case(self._packed)
        elif self._to_inspect:
            (self._case, self._packed), self._to_inspect = self._to_inspect, None
        else:
            self._case = breeder.breed(self._offers.get(offered))
            self._packed = pack(self._case)
            while len(self._packed) > MOST_CASE_BYTES:
                self._case = breeder.breed(None)
                self._packed = pack(self._case)
        counters[FIRST_MOVE], counters[LAST_MOVE] = breeder.first_move, breeder.last_move
        return self._packed

    def execute(self) -> bool:
        """Runs the last input. True if it reached something new."""
        case, packed, executor = self._case, self._packed, self._executor
        choice = self._wheel[-1] if self._inspecting else self._dice.pick(self._wheel)
        self._counters[DETECTORS] = choice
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
            self._journal.note(SlowMoves(self._breeder.avoid_last_moves()))
        if executor.error is not None:
            return self._after_error(executor.error, new_blocks, choice)
        if executor.flaw:
            self._report_once(executor.flaw, choice)
        if self._inspecting:  # it is a parent already, or needs to be none
            return False
        accepted = self._breeder.accepted
        if not slow:
            self._offers[packed] = case
        if len(accepted) < _FEWEST_ACCEPTED_PARENTS or (new_blocks and is_cheap(case)):
            accepted.append(case)
            self._keep(Kept(packed, None, new_blocks))
        if new_blocks and choice < _INSPECTING:
            self._to_inspect = case, packed
        return new_blocks

    def _after_error(self, message: str, new_blocks: bool, choice: int) -> bool:
        key = error_key(message)
        if MARKER in message:
            self._report_once(key, choice)
        if self._executor.events & runtime.SAW_FAILED_ALLOCATION or not message:
            return False
        self._breeder.was_rejected(self._case, message)
        if key in self._errors or len(self._errors) >= _MOST_ERRORS_PER_OPERATOR:
            return False
        self._errors.add(key)
        if is_cheap(self._case):
            self._breeder.rejected.append(self._case)
            self._offers[self._packed] = self._case
            self._keep(Kept(self._packed, key, new_blocks))
        return True

    def _report_once(self, key: object, choice: int) -> None:
        if key not in self._reported:
            self._reported.add(key)
            outcome = self._executor.outcome()
            self._journal.note(Incident([self._packed], DETECTOR_CHOICES[choice], outcome))

    def _keep(self, kept: Kept) -> None:
        self._journal.note(kept)
        if self._journal.half_full:
            self._calls_left = 0
