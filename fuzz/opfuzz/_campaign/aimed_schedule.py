"""Gives the slices to the operators and cases that execute the code which a campaign is aimed at.

A survey runs every seed once, to see who does. While any goal is unreached, a search goes on
fuzzing the other operators.
"""

import random
from collections import defaultdict, deque
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from opfuzz._campaign.reach import Reach
from opfuzz._campaign.schedule import OperatorState, Schedule
from opfuzz._catalog.scope import Scope
from opfuzz._generation.relatives import carry
from opfuzz._generation.rng import Rng
from opfuzz._jobs.job import SliceResult
from opfuzz._protocol.aim import Aim, Steering
from opfuzz._protocol.messages import Reached, Reply, Slice
from optriage.base.text import count, listed
from optriage.case.codec import pack, unpack_case
from optriage.case.model import Case
from optriage.case.schema import Operator

_SURVEY = Steering(surveys=True)
_SURVEY_SECONDS, _SURVEYED_PER_SLICE = 600.0, 100
# With no more overloads than this, or for the user's own, the survey takes more than the seeds.
_FEW_OVERLOADS = 100
# Calls for an overload with no seed: in the survey and, for a user's own, in all. One that has
# accepted none by then gets the most.
_SURVEY_GENERATES, _LEAST_GENERATED, _MOST_GENERATED = 120, 300, 3000
_STORED_IN_PLACE_OF_SEEDS = 4
_MOST_WITH_RELATIVES = 25  # for code that more overloads reach, the survey would have no end
_SEARCH_SHARE = 0.25  # of the time, once anything is reached
_FIRST_SEARCHED = 24  # calls, so that the first round of thousands of overloads is soon over
_MOST_PARENTS_PER_MARK = 100


def _with_backward(operator: Operator, cases: Iterable[bytes]) -> list[bytes]:
    """Adds each case's backward pass, where there may be one."""
    plain = list(cases)
    if operator.written or not any(one.innermost.kind == "tensor" for one in operator.returns):
        return plain
    backward = (pack(Case(operator.name, unpack_case(packed).args, True)) for packed in plain)
    return list(dict.fromkeys([*plain, *backward]))


class _Pool:
    """One operator's calls that reach one mark."""

    def __init__(self) -> None:
        self.accepted: list[bytes] = []
        self.rejected: list[bytes] = []  # which have offspring only until there are others
        self.needs_backward = True  # until a call reaches it without

    def add(self, case: Case, is_accepted: bool, source: random.Random) -> None:
        self.needs_backward &= case.backward
        parents = self.accepted if is_accepted else self.rejected
        if (forward := pack(Case(case.operator, case.args))) not in parents:
            if len(parents) >= _MOST_PARENTS_PER_MARK:  # the first are the plainest
                del parents[source.randrange(len(parents) // 2, len(parents))]
            parents.append(forward)


class AimedSchedule(Schedule):
    def aim_at(self, aim: Aim, scope: Scope, note: Callable[[str], None]) -> None:
        """Lines the survey up, with nobody picked yet. Call it before any slice goes out."""
        self.reach, self._note = Reach(aim), note
        self.picked, self.is_surveying = {}, True
        self._line_up()
        self._rng = Rng(self._random.getrandbits(63), scope.catalog.build.dtypes)
        self._pools: dict[str, dict[int, _Pool]] = defaultdict(lambda: defaultdict(_Pool))
        self._base_favour = {name: state.favour for name, state in self.states.items()}
        self._surveyed: dict[str, set[bytes]] = defaultdict(set)
        self._to_survey: deque[tuple[str, list[bytes]]] = deque()
        self._to_generate: deque[str] = deque()
        self._generating: set[str] = set()
        self._to_try_again: deque[str] = deque()  # after the survey, even if all is reached
        self._users_names = scope.catalog.users_names
        self._search_seconds = self._aimed_seconds = 0.0
        for name, state in sorted(self.states.items(), key=lambda pair: -pair[1].breadth):
            is_thorough = len(self.states) <= _FEW_OVERLOADS or name in self._users_names
            seeds = list(state.accepted)
            if is_thorough or not seeds:
                most = None if is_thorough else _STORED_IN_PLACE_OF_SEEDS
                self._survey(name, self._loaded(state).accepted[:most])
            else:
                self._survey(name, seeds)
            if is_thorough and not seeds:
                self._generate(name)
        # Those without a valid call have shown nothing in the survey, so they come first.
        states = sorted(self.states.values(), key=lambda one: (bool(one.accepted), -one.breadth))
        self._to_search = deque(state.operator.name for state in states)

    def _survey(self, name: str, cases: Iterable[bytes]) -> None:
        new = [packed for packed in cases if packed not in self._surveyed[name]]
        self._surveyed[name].update(new)
        new = _with_backward(self.states[name].operator, new)
        for start in range(0, len(new), _SURVEYED_PER_SLICE):
            self._to_survey.append((name, new[start : start + _SURVEYED_PER_SLICE]))

    def _generate(self, name: str) -> None:
        if name not in self._generating:
            self._generating.add(name)
            self._to_generate.append(name)

    def survey_slice(self, most_seconds: float) -> Slice | None:
        """Picks the survey's next slice, unless all that are left are under way."""
        if self._to_survey:
            name, cases = self._to_survey.popleft()
            seconds, seed = min(_SURVEY_SECONDS, most_seconds), self._random.getrandbits(63)
            order = Slice(self.states[name].operator, [], [], cases, [], {}, [], {}, seed, 0, 0)
            order = replace(order, seconds=seconds, calls=len(cases), steering=_SURVEY)
        elif self._to_generate:
            state = self.states[self._to_generate.popleft()]
            order = self._slice(state, min(self._slice_seconds, most_seconds), _SURVEY_GENERATES)
        else:
            return None
        return order

    def end_survey(self) -> None:
        self.reach.is_surveyed = not (self._to_survey or self._to_generate)
        self._audits.share.fit(len(self.picked))
        if self.picked:
            overloads = count(len(self.picked), "overload")
            self._note(f"Picked {overloads} by what ran: {listed(sorted(self.picked))}")
        if self.reach.is_surveyed and not self.reach.is_complete:
            missed = [goal.name for goal in self.reach.goals() if goal.state == "never"]
            self._note(f"Searching the other overloads for a call that reaches {listed(missed)}")
        self.is_surveying = False

    def next_slice(self, most_seconds: float, most_calls: int) -> Slice:
        if self._to_survey and (order := self.survey_slice(most_seconds)):  # for a newcomer
            return order
        owed = self._search_seconds * (1 - _SEARCH_SHARE) < self._aimed_seconds * _SEARCH_SHARE
        if (self.picked and not owed) or not (name := self._next_to_search()):
            return super().next_slice(most_seconds, most_calls)
        unpicked = () if self.reach.is_complete else self.states
        if order := self._climb_slice(unpicked, most_seconds, most_calls):
            self._to_search.rotate(1)  # `name` keeps its turn
            return order
        state = self._loaded(self.states[name])
        self._survey(name, state.accepted)
        calls = min(self._slice_calls(state.calls) if state.calls else _FIRST_SEARCHED, most_calls)
        return self._slice(state, min(self._slice_seconds, most_seconds), calls)

    def _next_to_search(self) -> str | None:
        turns = self._to_try_again if self.reach.is_complete else self._to_search
        while turns:
            state = self.states[name := turns.popleft()]
            enough = _LEAST_GENERATED if state.accepted else _MOST_GENERATED
            if name not in self.picked and (turns is self._to_search or state.calls < enough):
                turns.append(name)
                return name
        return None

    def _slice(self, state: OperatorState, seconds: float, calls: int) -> Slice:
        order = replace(super()._slice(state, seconds, calls), steering=Steering())
        every = self._pools[state.operator.name].items()
        pools = [(mark, pool) for mark, pool in every if pool.accepted or pool.rejected]
        # What is unreached may lie down another path of this very operator.
        if not pools or (not self.reach.is_complete and self._random.random() < _SEARCH_SHARE):
            return order
        mark, pool = self._random.choice(pools)
        steering = Steering(mark=mark, needs_backward=pool.needs_backward)
        parents = self._some(pool.accepted or pool.rejected)
        return replace(order, accepted=parents, steering=steering)

    def _audit_slice(self, state: OperatorState, seconds: float, calls: int) -> Slice:
        order = super()._audit_slice(state, seconds, calls)
        valid = [one.accepted for one in self._pools[state.operator.name].values() if one.accepted]
        return replace(order, accepted=self._some(self._random.choice(valid))) if valid else order

    def sift(self, order: Slice, result: SliceResult) -> SliceResult:
        name = order.operator.name
        for note in (note for note in result.reply.notes if isinstance(note, Reached)):
            self._take(name, note)
        if name in self.picked and not self.is_surveying:
            return result
        for finding in result.findings if name in self.picked else ():
            self.add_untried(name, pack(finding.case))  # a smoke's baseline is not yet replayed
        return replace(result, findings=[])

    def _take(self, name: str, note: Reached) -> None:
        case = unpack_case(note.parent) if note.parent else None
        for mark in note.marks:
            if self.reach.add(name, mark) and not self.is_surveying:
                goal = self.reach.aim.goals[self.reach.aim.marks[mark].goal]
                self._note(f"{name} reaches {goal.name}")
            pool = self._pools[name][mark]
            if case:
                pool.add(case, note.is_accepted, self._random)
        if name not in self.picked:
            self._pick(self.states[name], case)

    def _pick(self, state: OperatorState, case: Case | None) -> None:
        name = state.operator.name
        front = min((other.virtual_time for other in self.picked.values()), default=0.0)
        state.virtual_time, state.queued = front, False
        self.picked = self.picked | {name: state}  # the display reads it from another thread
        self._requeue(state)
        self._survey(name, self._loaded(state).accepted)
        if self._crowd(name) > _MOST_WITH_RELATIVES:
            return
        # Its other overloads may reach the same code with these arguments, or have no seed.
        for other in (self.states.get(other) for other in self._relatives[name]):
            if other is None or other.operator.name in self.picked:
                continue
            if case:
                self._survey(other.operator.name, [pack(carry(self._rng, case, other.operator))])
            if not other.accepted and self.is_surveying and other.operator.kernels:
                self._generate(other.operator.name)

    def learn(
        self,
        order: Slice,
        reply: Reply,
        seconds: float,
        new_buckets: int,
        new_cases: int,
        fatal_moves: tuple[int, ...] | None,
    ) -> None:
        state = self.states[name := order.operator.name]
        if order.steering == _SURVEY:
            self._count(state, reply)
            if left := order.untried[max(reply.calls, 1) :]:
                self._to_survey.appendleft((name, left))
            return
        if name in self.picked:  # so that each goal gets its share of the time
            state.favour = self._base_favour[name] * len(self.picked) / self._crowd(name)
        super().learn(order, reply, seconds, new_buckets, new_cases, fatal_moves)
        if self.is_surveying:
            self._to_try_again += [name] * (name in self._users_names)
        elif name in self.picked:
            self._aimed_seconds += seconds
            self.reach.calls += 0 if order.audits else reply.calls
            self.reach.reaching_calls += reply.reaching
        else:
            self._search_seconds += seconds
        if name not in self.picked:  # a seed would have had its backward pass tried
            self._survey(name, state.accepted[:_STORED_IN_PLACE_OF_SEEDS])

    def _crowd(self, name: str) -> int:
        """Counts the overloads that reach the rarest of this one's goals."""
        reach = self.reach
        return min(len(reach.operators[reach.aim.marks[mark].goal]) for mark in self._pools[name])

    def take_back(self, order: Slice) -> None:
        if order.steering == _SURVEY:
            self._to_survey.appendleft((order.operator.name, order.untried))
            return
        if self.is_surveying:
            self._to_generate.appendleft(order.operator.name)
        super().take_back(order)
