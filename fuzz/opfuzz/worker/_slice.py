"""Fuzzes one operator for one slice. Every engine drives `next_input` and `execute`."""

import functools
import time
import traceback
from typing import NamedTuple

from opfuzz._generation.dice import Dice
from opfuzz._generation.generator import generate
from opfuzz._generation.mutator import Mutator
from opfuzz._native import runtime
from opfuzz._protocol import Incident, Kept, OwnError, Slice, SlowMoves
from opfuzz.worker._executor import Executor
from opfuzz.worker._feedback import error_key
from opfuzz.worker._journal import DETECTORS, FIRST_MOVE, LAST_MOVE, NO_MOVE, Journal
from optriage._assertion import MARKER
from optriage._case import Case
from optriage._codec import pack, unpack_case
from optriage._outcome import NO_DETECTORS, Detectors
from optriage._schema import Operator

MOST_CASE_BYTES = 8 << 10

# Most strays go past the end. Protecting freed blocks costs two system calls for each.
DETECTOR_CHOICES = (Detectors(), Detectors(guard="start"), Detectors(guard="freed"), NO_DETECTORS)
_GUARDED_WHEEL = (0,) * 27 + (1,) * 4 + (2,)
_UNGUARDED_WHEEL = (3,)
_MODES = tuple(map(runtime.mode_bits, DETECTOR_CHOICES))

# Coverage is shared by all operators, so a valid call of a twin reaches nothing new. Up to this
# many are kept regardless.
_FEWEST_ACCEPTED_PARENTS = 6
_MOST_ERRORS_PER_OPERATOR = 150
_SLOW_CALL_SECONDS = 0.004
# Stands for making a case from nothing, among the moves to avoid.
_GENERATING = 1 << 20


@functools.lru_cache(maxsize=512)
def _mutator(operator: Operator) -> Mutator:
    return Mutator(operator)


class _Input(NamedTuple):
    case: Case
    packed: bytes


class SliceRun:
    def __init__(
        self, order: Slice, dice: Dice, executor: Executor, journal: Journal, guards: bool
    ) -> None:
        self._order, self._dice, self._executor, self._journal = order, dice, executor, journal
        self._counters = journal.counters
        self._wheel = _GUARDED_WHEEL if guards else _UNGUARDED_WHEEL
        self._mutator = _mutator(order.operator)
        self._accepted = [unpack_case(packed) for packed in order.accepted]
        self._rejected = [unpack_case(packed) for packed in order.rejected]
        self._untried = order.untried[::-1]
        self._errors = set(order.known_errors)
        self._reported_asserts: set[int] = set()
        self._avoid = order.avoid
        # What the engine may offer back as a parent: the last accepted call, and the kept ones.
        self._offers: dict[bytes, Case] = {}
        self._current = _Input(Case("", {}), b"")
        self._calls_left = order.calls
        self._now = time.monotonic()
        self._deadline = self._now + order.seconds
        self.worn_out = False  # the process should give way to a fresh one
        dice.reseed(order.seed)

    @property
    def finished(self) -> bool:
        return self._calls_left <= 0 or self._now >= self._deadline or self.worn_out

    def next_input(self, offered: bytes) -> bytes:
        """`offered` is the engine's choice of parent. It may belong to another slice."""
        counters = self._counters
        counters[FIRST_MOVE] = counters[LAST_MOVE] = NO_MOVE
        if self._untried:
            packed = self._untried.pop()
            case = unpack_case(packed)
        else:
            while len(packed := pack(case := self._next_case(offered))) > MOST_CASE_BYTES:
                offered = b""
        self._current = _Input(case, packed)
        return packed

    def _next_case(self, offered: bytes) -> Case:
        dice, counters = self._dice, self._counters
        case = self._parent(offered)
        if case is None:
            case = generate(dice, self._order.operator)
            counters[FIRST_MOVE] = _GENERATING
            if dice.random() < 0.7:
                return case
        for slot in (FIRST_MOVE, LAST_MOVE, LAST_MOVE):
            if mutated := self._mutator.mutate(dice, case, self._avoid):
                case, counters[slot] = mutated
            if dice.random() < 0.7:  # most bugs are one broken argument away from a valid call
                break
        return case

    def _parent(self, offered: bytes) -> Case | None:
        dice, luck = self._dice, self._dice.random()
        if self._accepted and luck < 0.84:
            return (luck < 0.35 and self._offers.get(offered)) or dice.pick(self._accepted)
        generating = (0.05 if self._accepted else 0.4) / (1 + self._avoid.get(_GENERATING, 0))
        if self._rejected and dice.random() > generating / (0.16 if self._accepted else 1):
            # A later error lies behind the earlier ones, nearer to a valid call.
            return self._rejected[int(len(self._rejected) * dice.random() ** 0.5)]
        return None

    def execute(self) -> bool:
        """Runs the last input. True if it reached something new."""
        case, packed = self._current
        executor = self._executor
        self._counters[DETECTORS] = choice = self._dice.pick(self._wheel)
        self._calls_left -= 1
        try:
            executor.run(case, packed, _MODES[choice])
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
            return self._after_error(executor.error, new_blocks and not slow, choice)
        if slow and self._accepted:
            return False
        self._offers[packed] = case
        if new_blocks or len(self._accepted) < _FEWEST_ACCEPTED_PARENTS:
            self._accepted.append(case)
            self._keep(Kept(packed, None, new_blocks))
        return new_blocks

    def _after_error(self, message: str, new_blocks: bool, choice: int) -> bool:
        case, packed = self._current
        key = error_key(message)
        if MARKER in message and key not in self._reported_asserts:
            self._reported_asserts.add(key)
            self._journal.note(
                Incident([packed], DETECTOR_CHOICES[choice], self._executor.outcome())
            )
        if self._executor.events & runtime.SAW_FAILED_ALLOCATION:
            return False
        if key in self._errors or len(self._errors) >= _MOST_ERRORS_PER_OPERATOR or not message:
            return False
        self._errors.add(key)
        self._rejected.append(case)
        self._offers[packed] = case
        self._keep(Kept(packed, key, new_blocks))
        return True

    def _keep(self, kept: Kept) -> None:
        self._journal.note(kept)
        if self._journal.half_full:
            self._calls_left = 0

    def _avoid_last_moves(self) -> None:
        moves = self._journal.moves()
        for move in moves:
            self._avoid[move] = self._avoid.get(move, 0) + 1
        self._journal.note(SlowMoves(moves))
