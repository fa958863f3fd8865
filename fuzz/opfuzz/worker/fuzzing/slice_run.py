"""Fuzzes one operator for one slice. Every engine drives `take_turn`."""

import math
import time
import traceback
from typing import NamedTuple

from opfuzz._generation.breeder import GOING_BACKWARD, NO_MOVE, RETYPING, Breeder, is_cheap
from opfuzz._generation.pools import FEWEST_VALID_PARENTS
from opfuzz._native import runtime
from opfuzz._protocol.messages import (
    Example,
    Kept,
    OwnFault,
    Rejection,
    Sketch,
    Slice,
    SlowMoves,
    Uncompared,
    Voided,
)
from opfuzz.worker.call.caller import Attempt
from opfuzz.worker.execute.run import Run
from opfuzz.worker.fuzzing.climbing_aids import described_results, start_climber
from opfuzz.worker.fuzzing.detector_mix import FREED
from opfuzz.worker.fuzzing.feedback import error_key
from opfuzz.worker.fuzzing.incident_filter import IncidentFilter
from opfuzz.worker.fuzzing.planner import (
    ASIDE,
    EXPLORE,
    INSPECT,
    NEW_PARENT,
    PARENT,
    SETTING_OF,
    WATCH_FREED,
    Planned,
    Planner,
)
from opfuzz.worker.fuzzing.sketching import sketch_of
from opfuzz.worker.fuzzing.workbench import Workbench
from opfuzz.worker.operators.loading import users_operators
from opfuzz.worker.process.journal import DETECTORS, FIRST_MOVE, LARGE_CALLS, LAST_MOVE
from optriage.case.codec import pack, unpack_case
from optriage.case.exotic import is_exotic
from optriage.case.model import Case
from optriage.case.tree import total_elements
from optriage.evidence.internal_asserts import MARKER
from optriage.evidence.outcome import Unjudged

_MOST_ERRORS_PER_OPERATOR = 150
_MOST_FRUITLESS_DTYPES = 3
_QUOTED_CHARACTERS = 200
_EXAMPLES = 2
_SLOW_CALL_SECONDS, _LONG_CALL_SECONDS = 0.002, 1.0
_SLOW_SIMULATED_CALL_SECONDS = 0.005
_SLOW_DEVICE_CALL_SECONDS = 0.05  # and its share of the device's grace
# A turn of libFuzzer's loop costs as much as a call, and more where it is on another thread.
_CALLS_PER_TURN = 200


class Turn(NamedTuple):
    last: bytes  # a case that stands for all of the turn's, as the engine's input
    is_new: bool


class SliceRun:
    def __init__(self, order: Slice, bench: Workbench) -> None:
        setup, mix, rng, inspector, self._repeats = bench
        executor, journal = inspector.executor, inspector.executor.journal
        rng.reseed(order.seed)
        rng.makers = {name: [*map(unpack_case, cases)] for name, cases in order.makers.items()}
        self._rng, self._executor, self._journal, self._mix = rng, executor, journal, mix
        self._counters, self._clock = journal.counters, journal.clock
        accepted, rejected, relatives = (
            [*map(unpack_case, cases)]
            for cases in (order.accepted, order.rejected, order.relatives)
        )
        climb = order.climb
        self._climber = start_climber(rng, order.operator, climb, executor) if climb else None
        self._breeder = Breeder(
            rng, order.operator, accepted, rejected, relatives, order.avoid, self._climber
        )
        self._examples_left = _EXAMPLES * order.gives_examples
        self._planner = Planner(order.operator, order.untried, setup, rng, self._breeder)
        self._filter = IncidentFilter(inspector, setup.options.rules)
        self._inspector, self._last = inspector, Attempt()
        self._errors = set(order.known_faults)
        self._on_cpu, self._large_elements = setup.traits.is_cpu, setup.options.large_elements
        self._quotes_errors, self._sketches = order.quotes_errors, order.sketches
        self._is_users = order.operator.name in users_operators
        self._slow_seconds = (
            _SLOW_CALL_SECONDS
            if self._on_cpu
            else _SLOW_DEVICE_CALL_SECONDS + setup.traits.grace_seconds / 10
        )
        if setup.traits.profile.simulated:
            self._slow_seconds = _SLOW_SIMULATED_CALL_SECONDS
        if setup.options.repeatable:
            self._slow_seconds = math.inf
        # For each input that the engine has had, the case in it that reached something new.
        self._offers: dict[bytes, Case] = {}
        # A climb needs each call's error, and an aimed slice what each reaches.
        self._may_skip = not (climb or order.steering)
        self._follow_ups: list[Planned] = []
        self._calls_left = order.calls
        self._now = time.monotonic()
        self._deadline = self._now + order.seconds

    @property
    def finished(self) -> bool:
        return self._calls_left <= 0 or self._now >= self._deadline or self._executor.worn_out

    def take_turn(self, offered: bytes) -> Turn:
        """Runs batches until one reaches something new. `offered` is a parent, of any slice."""
        enough, parent = self._calls_left - _CALLS_PER_TURN, self._offers.get(offered)
        while True:
            batch = self._planner.batch(parent)
            if found := self._execute(batch):
                self._offers[batch[-1][1]] = found
            if found or self._calls_left <= enough or self.finished:
                return Turn(batch[-1][1], found is not None)

    def _execute(self, batch: list[Planned]) -> Case | None:
        """Returns the last case that has reached something new."""
        newest, self._now = None, time.monotonic()
        for planned in batch:
            if self.finished:
                break
            found = self._run(planned)
            while self._follow_ups and self._can_go_on:  # at once, or a death would lose them
                found |= self._run(self._follow_ups.pop(0))
            if found:
                newest = planned[0]
                if self._breeder.accepted and self._breeder.accepted[-1] is newest:
                    self._try_other_dtypes(newest)
        return newest

    @property
    def _can_go_on(self) -> bool:
        return self._calls_left > 0 and not self._executor.worn_out

    def _run(self, planned: Planned) -> bool:
        counters, mix = self._counters, self._mix
        case, packed, counters[FIRST_MOVE], counters[LAST_MOVE], purpose = planned
        if purpose < EXPLORE:
            choice, purpose = mix.in_setting[SETTING_OF[purpose]], ASIDE
        elif self._climber and purpose <= ASIDE:  # an overrun that goes unseen would mislead
            choice = mix.usual
        elif purpose <= ASIDE:
            choice = self._rng.pick(mix.turns)
        else:
            choice = FREED if purpose == WATCH_FREED else mix.thorough
        may_skip = self._may_skip and purpose <= ASIDE and bool(self._breeder.accepted)
        if not self._repeats.admit(case.operator, packed, choice, may_skip, counters):
            return False
        counters[DETECTORS] = choice
        self._calls_left -= 1
        if self._large_elements and total_elements(case) >= self._large_elements:
            counters[LARGE_CALLS] += 1
        try:
            look = self._note_example if self._examples_left and purpose >= INSPECT else None
            run = self._inspector.run(Run(case, packed, mix.choices[choice]), look)
            self._last = attempt = run.attempt
            if run.suspicious:
                self._filter.look_at(run)
        except Exception as error:
            summary = f"{type(error).__name__}: {error}".partition("\n")[0]
            self._journal.note(OwnFault(summary, f"{traceback.format_exc()}\n{case}"))
            self._calls_left = 0
            return False
        before, self._now = self._now, time.monotonic()
        self._clock[0] = self._now
        slow = self._now - before > self._slow_seconds
        new_blocks = bool(attempt.events & runtime.SAW_NEW_BLOCKS)
        if run.voided and run.detectors.setting:  # the call itself has had its verdict
            return False
        if run.voided:
            self._journal.note(Voided(run.voided))
            self._avoid_last_moves()
            return False
        if self._sketches and not run.detectors.setting:
            self._keep(sketch_of(run))
        if self._is_users and self._now - before > _LONG_CALL_SECONDS:  # others are waiting
            self._deadline = self._now
            self._journal.note(SlowMoves(()))
        if slow and not new_blocks:
            self._avoid_last_moves()
        for seen in run.observations:
            if type(seen) is Unjudged:
                self._journal.note(Uncompared(seen.reason))
        if attempt.error is not None:
            return self._after_error(run, purpose, attempt.error, new_blocks)
        self._quotes_errors = False
        if purpose in (PARENT, NEW_PARENT):
            self._adopt(planned)
            return True
        if purpose == EXPLORE and not case.backward:
            self._plan_follow_ups(planned, new_blocks, slow and not self._climber)
        return False

    def _note_example(self, run: Run) -> None:
        if run.returned and not run.case.backward and is_cheap(run.case):
            self._examples_left -= 1
            self._journal.note(Example(run.packed, described_results(run.attempt.result)))

    def _adopt(self, planned: Planned) -> None:
        case, packed, _, _, purpose = planned
        # The detector mix comes to this too rarely to rely on for an operator's main path.
        if len(self._breeder.accepted) < 2 and self._mix.guarded:
            self._follow_ups.append((*planned[:4], WATCH_FREED))
        self._breeder.adopt(case)
        if self._climber:  # it has arrived, and from now on takes turns with the others
            self._calls_left = min(self._calls_left, len(self._follow_ups))
        self._keep(Kept(packed, None, purpose == NEW_PARENT))

    def _plan_follow_ups(self, accepted: Planned, new_blocks: bool, slow: bool) -> None:
        """Plans the further runs of a case that has shown something new.

        It has offspring only after a run with the end of each block guarded, since under another
        placement a call that overruns can look valid.
        """
        case = accepted[0]
        if new_blocks:
            self._follow_ups.append((*accepted[:4], NEW_PARENT if is_cheap(case) else INSPECT))
            if backward := self._breeder.with_backward(case):
                self._follow_ups.append(
                    (backward, pack(backward), GOING_BACKWARD, NO_MOVE, EXPLORE)
                )
        elif not slow and (
            (len(self._breeder.accepted) < FEWEST_VALID_PARENTS and is_cheap(case))
            or self._breeder.is_much_smaller(case)
        ):
            self._follow_ups.append((*accepted[:4], PARENT))

    def _try_other_dtypes(self, case: Case) -> None:
        """Queues the case in other dtypes, but not as parents, which would crowd others out."""
        misses = 0
        for retyped in self._breeder.in_other_dtypes(case):
            if misses == _MOST_FRUITLESS_DTYPES or self.finished:
                return
            self._run((retyped, pack(retyped), RETYPING, NO_MOVE, ASIDE))
            if self._last.error is None:
                misses = 0 if self._last.events & runtime.SAW_NEW_BLOCKS else misses + 1

    def _after_error(self, run: Run, purpose: int, message: str, new_blocks: bool) -> bool:
        case = run.case
        if run.attempt.starved or not message:
            return False
        key = error_key(message)
        if self._quotes_errors:
            self._journal.note(Rejection(key, run.attempt.message[:_QUOTED_CHARACTERS]))
        if self._on_cpu and self._is_users:  # whose fault it is depends on the tensors
            self._filter.look_at_error(run, (key, is_exotic(case)))
        elif self._on_cpu and (key not in self._errors or MARKER in message):
            self._filter.look_at_error(run, key)
        if case.backward or purpose == ASIDE:
            return False
        self._breeder.was_rejected(case, message)
        if self._climber:
            self._climber.hear_words(run.attempt.words)
        known = key in self._errors or len(self._errors) >= _MOST_ERRORS_PER_OPERATOR
        if known and not new_blocks:
            # The dispatcher's refusal lists every kernel, which takes as long as ten calls.
            if self._breeder.accepted and message.startswith("Could not run"):
                self._avoid_last_moves()
            return False
        self._errors.add(key)
        if not is_cheap(case):
            return False
        self._breeder.rejected.append(case)
        self._keep(Kept(run.packed, key, new_blocks))
        return True

    def _avoid_last_moves(self) -> None:
        moves = self._journal.moves()
        self._breeder.avoid(moves)
        self._journal.note(SlowMoves(moves))

    def _keep(self, kept: Kept | Sketch) -> None:
        self._journal.note(kept)
        if self._journal.half_full:
            self._calls_left = 0
