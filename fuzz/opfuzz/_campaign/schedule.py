"""Holds each operator's corpus, and decides which operator gets the next slice."""

import heapq
import math
import random
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Self, TypeAlias

from msgspec.structs import replace

from opfuzz._campaign.audit_schedule import AuditSchedule, AuditShare
from opfuzz._campaign.climb_schedule import ClimbSchedule
from opfuzz._campaign.settings import Settings
from opfuzz._campaign.tally import CheckTally
from opfuzz._catalog.scope import Scope
from opfuzz._catalog.seeds import suits
from opfuzz._generation.relatives import made_type, object_types, relatives
from opfuzz._jobs.job import SliceResult
from opfuzz._protocol.messages import (
    Example,
    Gap,
    Kept,
    Rejection,
    Reply,
    Slice,
    SlowMoves,
    Uncompared,
    Voided,
)
from optriage.case.codec import pack
from optriage.case.schema import Operator
from optriage.case.tree import swap_dtype
from optriage.checks import AUDITS, CHECKS
from optriage.store.learning import OperatorRecord

# Long enough to outweigh the round trip. An operator's first are short, so that a short run visits
# everyone.
_FIRST_SLICE_CALLS = 72
_SLICE_SECONDS = 0.15
_SLICE_CALLS = 1000
_CLIMB_SLICES = 3  # a climb is lost when its slice ends, so it gets the time of several
_UNTIMED_SLICE_SECONDS = 600.0
_PARENTS_PER_SLICE = 16
_FIRST_PARENTS = 4
_UNTRIED_PER_SLICE = 100
_RELATIVES_PER_SLICE = 4
_MOST_PARENTS = 400
_CALLS_PER_ARGUMENT = 250
# A move that has cost so slow a restart is avoided as if it had killed several times.
_SLOW_RESTART_SECONDS, _COSTLY_DEATH_COUNTS = 0.5, 3

# What a slice earns. Its operator's share of time follows the recent earnings.
_REWARD_NEW_BUCKET, _REWARD_NEW_CASE, _REWARD_FAILING_RELATIVE = 12.0, 4.0, 1.0
_REWARD_MEMORY = 0.7
# On a device: for an operator with a kernel of its own, and for one that it has only ever refused.
_FAVOUR, _DISFAVOUR = 8.0, 0.05


StoredCases: TypeAlias = Callable[[str], Iterable[tuple[bytes, bool]]]  # each packed, if accepted


class OperatorState:
    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self.accepted: list[bytes] = []
        self.rejected: list[bytes] = []
        self.untried: deque[bytes] = deque()
        self.failing_relatives: list[bytes] = []
        self.object_types = sorted(object_types(operator))
        self.errors: set[int] = set()
        self.avoid: Counter[int] = Counter()
        self.calls = self.accepted_calls = 0  # in this run
        self._earlier = OperatorRecord()
        self.loaded = False  # it has its stored cases
        self.measured = False  # and they have all run on this build
        self.rejections: Counter[int] = Counter()  # by check, until a call is accepted
        self.messages: dict[int, str] = {}
        self.uncompared: Counter[str] = Counter()  # by reason
        self.lacks: set[str] = set()  # such as a backward, which the audits would have checked
        self.checks = CheckTally()
        self.reward = 0.0
        self.wasted = 0.0  # the recent share lost to known deaths, timeouts, voids and repeats
        self.virtual_time = self.stride = 0.0
        self.queued = True
        self.refused = False
        self.favour = 1.0
        self._arguments = min(len(operator.parameters), 10)

    def restore(self, record: OperatorRecord) -> None:
        self._earlier = record
        self.errors, self.avoid = set(record.errors), Counter(record.avoid)
        self.reward, self.wasted, self.refused = record.reward, record.wasted, record.refused
        self.virtual_time, self.stride = record.virtual_time, record.stride
        self.measured = record.measured

    def record(self) -> OperatorRecord:
        return OperatorRecord(
            calls=self.all_calls,
            accepted_calls=self.all_accepted_calls,
            errors=tuple(sorted(self.errors)),
            avoid=dict(self.avoid),
            reward=self.reward,
            wasted=self.wasted,
            virtual_time=self.virtual_time,
            stride=self.stride,
            refused=self.refused,
            measured=self.measured,
        )

    @property
    def commonest_error(self) -> str:
        return "".join(self.messages[key] for key, _ in self.rejections.most_common(1))

    @property
    def all_calls(self) -> int:
        """The number of its calls, with those of earlier runs on this build."""
        return self.calls + self._earlier.calls

    @property
    def all_accepted_calls(self) -> int:
        return self.accepted_calls + self._earlier.accepted_calls

    @property
    def breadth(self) -> float:
        """A weight that grows with its arguments, until each has had a fair try."""
        tried = self.all_calls > _CALLS_PER_ARGUMENT * self._arguments
        return self.favour * (self._arguments ** (0.75 if tried else 1.5) or 0.1)

    @property
    def weight(self) -> float:
        unsupported = self.refused and not self.all_accepted_calls
        breadth = self.breadth * (_DISFAVOUR if unsupported else 1)
        return breadth * (1 + self.reward) * (1.05 - self.wasted)

    def add_parent(self, packed: bytes, accepted: bool, source: random.Random) -> None:
        parents = self.accepted if accepted else self.rejected
        if len(parents) >= _MOST_PARENTS:
            del parents[source.randrange(_FIRST_PARENTS, len(parents))]
        parents.append(packed)


class Schedule:
    """Stride scheduling: the next slice goes to whoever has had least time for its weight.

    Time lost to a death counts as time had, so an operator that keeps crashing slows only itself.
    """

    def __init__(
        self,
        operators: Iterable[Operator],
        others: Iterable[Operator],
        seed: int,
        favoured: Container[str] = (),
        repeatable: bool = False,
        stored_cases: StoredCases = lambda operator: (),
        audit_share: AuditShare | None = None,
    ) -> None:
        """Schedules `operators`. `others` only lend seeds, and `repeatable` slices end by calls."""
        self._random = random.Random(seed)
        self._slice_seconds = _UNTIMED_SLICE_SECONDS if repeatable else _SLICE_SECONDS
        self.states = {operator.name: OperatorState(operator) for operator in operators}
        self.picked = self.states  # those that take turns
        self.is_surveying = False  # to find out who they are
        self._all = {other.name: OperatorState(other) for other in others} | self.states
        for name, state in self.states.items():
            state.favour = _FAVOUR if name in favoured else 1
        self._relatives = relatives(state.operator for state in self._all.values())
        self._makers: dict[str | None, list[OperatorState]] = defaultdict(list)
        for state in self._all.values():
            self._makers[made_type(state.operator)].append(state)
        self._stored_cases = stored_cases
        self._quotes_errors = False  # of operators that have accepted no call
        self._audits = AuditSchedule(audit_share or AuditShare(0, False, True), seed)
        self.climbs = ClimbSchedule()
        self._line_up()

    @classmethod
    def of(cls, scope: Scope, settings: Settings, stored_cases: StoredCases) -> Self:
        """Makes a campaign's schedule, with its seeds."""
        catalog = scope.catalog
        known = catalog.operators.values(), settings.seed, catalog.favoured_names
        on = CHECKS.keys() - settings.checks_off
        can_audit = catalog.build.traits.has_values and not settings.large
        share = AuditShare(
            len(scope.operators), can_audit and not on.isdisjoint(AUDITS), bool(on - {*AUDITS})
        )
        schedule = cls(scope.operators, *known, settings.repeatable, stored_cases, share)
        schedule._quotes_errors = settings.is_smoke
        schedule.climbs = ClimbSchedule(o for o in scope.operators if o.name in catalog.users_names)
        for seed in (seed for seed in scope.seeds if suits(seed, catalog)):
            if "float64" not in catalog.build.dtypes:  # or no offspring of it could be built
                seed = swap_dtype(seed, "float64", "float32")
            schedule.add_seed(seed.operator, pack(seed))
        return schedule

    def _line_up(self) -> None:
        # A short run gets to those with the most arguments, in an order that the seed decides.
        self._queue = [
            (state.virtual_time, self._random.random() / state.breadth, name)
            for name, state in self.picked.items()
        ]
        heapq.heapify(self._queue)

    def restore(self, records: Mapping[str, OperatorRecord]) -> None:
        """Carries on in mid-round. Nobody pays for a run that others had no part in."""
        known = [name for name in self.states if name in records]
        front = min((records[name].virtual_time for name in known), default=0.0)
        for name in known:
            self.states[name].restore(records[name])
        for state in self.states.values():
            state.virtual_time = min(max(state.virtual_time, front), front + state.stride)
        self._line_up()

    def _loaded(self, state: OperatorState) -> OperatorState:
        """Gives an operator its stored cases on first use, so a large corpus delays no start."""
        if not state.loaded and state.operator.name in self.states:
            state.loaded = True
            for packed, accepted in self._stored_cases(state.operator.name):
                if not state.measured:
                    state.untried.append(packed)
                # A rejected case that is run again comes back with its error, if that is new.
                if accepted or state.measured:
                    state.add_parent(packed, accepted, self._random)
        return state

    def add_seed(self, operator: str, packed: bytes) -> None:
        self._all[operator].add_parent(packed, True, self._random)
        self.add_untried(operator, packed)

    def add_untried(self, operator: str, packed: bytes) -> None:
        if operator in self.states:
            self.states[operator].untried.append(packed)

    def add_failing(self, operator: str, packed: bytes) -> None:
        """Offers a failing case to the operator's relatives, which often lack the same check."""
        for name in self._relatives[operator]:
            if relative := self.states.get(name):
                relative.failing_relatives.append(packed)
                relative.reward += _REWARD_FAILING_RELATIVE

    def _lent(self, lenders: list[OperatorState], count: int) -> list[bytes]:
        able = [lender.accepted for lender in map(self._loaded, lenders) if lender.accepted]
        return [self._random.choice(self._random.choice(able)) for _ in range(count) if able]

    def _from_relatives(self, state: OperatorState) -> list[bytes]:
        failing = state.failing_relatives
        lenders = [self._all[name] for name in self._relatives[state.operator.name]]
        return [failing.pop() for _ in failing[:2]] + self._lent(lenders, _RELATIVES_PER_SLICE)

    def next_slice(self, most_seconds: float, most_calls: int) -> Slice:
        """Picks the next slice, which has to come back through `learn` or `take_back`."""
        seconds = min(self._slice_seconds, most_seconds)
        if due := self._audits.take():
            return self._audit_slice(self.states[due[0]], seconds, min(due[1], most_calls))
        if order := self._climb_slice(self.picked, most_seconds, most_calls):
            return order
        if self._queue:
            state = self.states[heapq.heappop(self._queue)[2]]
            state.queued = False
        else:  # more jobs than operators
            state = self._random.choice(list(self.picked.values()))
        calls = min(self._slice_calls(state.all_calls), most_calls)
        return self._slice(self._loaded(state), seconds, calls)

    def _slice_calls(self, calls_so_far: int) -> int:
        return min(_FIRST_SLICE_CALLS + 3 * calls_so_far, _SLICE_CALLS)

    def _audit_slice(self, state: OperatorState, seconds: float, calls: int) -> Slice:
        parents, seed = self._some(state.accepted), self._random.getrandbits(63)
        plain = Slice(state.operator, parents, [], [], [], {}, [], {}, seed, seconds, calls)
        return replace(plain, audits=True)

    def _climb_slice(
        self, among: Container[str], most_seconds: float, most_calls: int
    ) -> Slice | None:
        if not (due := self.climbs.take(among)):
            return None
        seconds = min(self._slice_seconds * _CLIMB_SLICES, most_seconds)
        order = self._slice(self.states[due[0]], seconds, min(_SLICE_CALLS, 1 + most_calls // 3))
        return replace(order, climb=due[1])

    def replays(self) -> Iterator[Slice]:
        """Slices that run every untried case and no other. Each has to come back in turn."""
        for state in map(self._loaded, self.picked.values()):
            while state.untried:
                calls = min(len(state.untried), _UNTRIED_PER_SLICE)
                yield self._slice(state, _UNTIMED_SLICE_SECONDS, calls)

    def _slice(self, state: OperatorState, seconds: float, calls: int) -> Slice:
        untried = min(len(state.untried), _UNTRIED_PER_SLICE)
        self.climbs.unvisited.discard(state.operator.name)
        return Slice(
            operator=state.operator,
            accepted=self._some(state.accepted),
            rejected=self._some(state.rejected),
            untried=[state.untried.popleft() for _ in range(untried)],
            relatives=self._from_relatives(state),
            makers={
                name: self._lent(self._makers[name], _RELATIVES_PER_SLICE)
                for name in state.object_types
            },
            known_faults=list(state.errors),
            avoid=dict(state.avoid),
            seed=self._random.getrandbits(63),
            seconds=seconds,
            calls=calls,
            quotes_errors=self._quotes_errors and not state.accepted_calls,
            gives_examples=self.climbs.wants_examples(state.operator.name),
        )

    def _some(self, parents: list[bytes]) -> list[bytes]:
        if len(parents) <= _PARENTS_PER_SLICE:
            return list(parents)
        # Seeds and the first calls to be accepted are the plainest, so they always go along.
        later = self._random.sample(
            range(_FIRST_PARENTS, len(parents)), _PARENTS_PER_SLICE - _FIRST_PARENTS
        )
        return parents[:_FIRST_PARENTS] + [parents[index] for index in sorted(later)]

    def sift(self, order: Slice, result: SliceResult) -> SliceResult:
        """Leaves out of a result the findings that this campaign is not for."""
        return result

    def _count(self, state: OperatorState, reply: Reply) -> None:
        state.calls += reply.calls
        state.checks.add(reply)
        state.accepted_calls += reply.accepted

    def learn(
        self,
        order: Slice,
        reply: Reply,
        seconds: float,
        new_buckets: int,
        new_cases: int,
        fatal_moves: tuple[int, ...] | None,
    ) -> None:
        """Learns from a slice. `fatal_moves` made the case that ended it early, if one did."""
        state = self.states[order.operator.name]
        self._count(state, reply)
        if order.audits:
            state.lacks.update(note.message for note in reply.notes if isinstance(note, Gap))
            self._audits.learn(state.operator.name, reply.calls, seconds, new_cases)
            return
        # What a slice loses beyond its time is a penalty on its operator, and earns audits nothing.
        self._audits.share.after_fuzzing(min(seconds, _SLICE_SECONDS), new_buckets)
        state.untried.extendleft(reversed(order.untried[reply.calls :]))
        state.measured |= not state.untried
        discoveries = 0.0
        for note in reply.notes:
            if isinstance(note, Kept):
                state.add_parent(note.case, note.error is None, self._random)
                discoveries += 1 if note.new_blocks else 0.3
                if note.error is not None:
                    state.errors.add(note.error)
            elif isinstance(note, Example):
                self.climbs.add_example(state.operator.name, note)
            elif isinstance(note, SlowMoves):
                state.avoid.update(note.moves)
            elif isinstance(note, Gap | Voided):
                state.refused = True
            elif isinstance(note, Rejection):
                state.rejections[note.error] += 1
                state.messages.setdefault(note.error, note.message)
            elif isinstance(note, Uncompared):
                state.uncompared[note.reason] += 1
        name, is_valid = state.operator.name, bool(state.accepted)
        if order.climb:
            self.climbs.learn(name, seconds, discoveries > 0 or fatal_moves is not None, is_valid)
            return
        self.climbs.after_fuzzing(name, seconds, is_valid)
        is_costly = reply.restart_seconds > _SLOW_RESTART_SECONDS
        state.avoid.update((fatal_moves or ()) * (_COSTLY_DEATH_COUNTS if is_costly else 1))
        earned = math.sqrt(discoveries) + new_buckets * _REWARD_NEW_BUCKET
        earned += new_cases * _REWARD_NEW_CASE
        state.reward += (1 - _REWARD_MEMORY) * (earned - state.reward)
        in_vain = (len(reply.voided) + reply.skipped) / max(reply.calls + reply.skipped, 1)
        wasted = max(fatal_moves is not None and not new_cases, in_vain)
        state.wasted += 0.1 * (wasted - state.wasted)
        state.stride = seconds / state.weight
        state.virtual_time += state.stride
        if state.accepted and state.all_accepted_calls and state.operator.name in self.picked:
            self._audits.admit(state.operator, state.favour)
        self._requeue(state)

    def take_back(self, order: Slice) -> None:
        """Takes back a slice that did not run."""
        state = self.states[order.operator.name]
        if order.audits:
            self._audits.put_back(state.operator.name)
            return
        state.untried.extendleft(reversed(order.untried))
        if order.climb:
            self.climbs.put_back(state.operator.name)
            return
        self._requeue(state)

    def _requeue(self, state: OperatorState) -> None:
        if not state.queued and state.operator.name in self.picked:
            state.queued = True
            heapq.heappush(self._queue, (state.virtual_time, 0.0, state.operator.name))
