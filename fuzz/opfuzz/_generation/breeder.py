"""Decides where an operator's next case comes from: a parent, a relative, a repair or nothing."""

import functools
import math
from collections.abc import Iterator

from opfuzz._generation.case_moves import scale_down
from opfuzz._generation.climbing.climber import Climber
from opfuzz._generation.generator import generate, generate_plainest, scene_of
from opfuzz._generation.mutator import Mutator
from opfuzz._generation.pools import KERNEL_DTYPES
from opfuzz._generation.relatives import carry
from opfuzz._generation.repair import repair
from opfuzz._generation.rng import Rng
from optriage.case.model import Case, Tensor
from optriage.case.schema import Operator
from optriage.case.tree import dense_form, swap_dtype, tensors

NO_MOVE = -1
# These count as moves too, so that they are avoided where they keep ending in a known death.
_GENERATING, _CARRYING, _REPAIRING, _SHRINKING, GOING_BACKWARD, RETYPING = range(2**20, 2**20 + 6)

_MOST_REPAIRS_IN_A_ROW = 12
_MOST_PARENT_ELEMENTS = 2048
_TINY_ELEMENTS = 24
_SHRINKS_PER_SLICE = 4
_PLAINEST_SHARE = 0.3  # of new cases, until one is accepted
# A backward pass costs several calls. Cases with new coverage get one anyway.
_BACKWARD_SHARE = 0.015


def is_cheap(case: Case) -> bool:
    """Whether a case is small enough for a parent: a large one makes all its offspring slow."""
    return all(math.prod(filter(None, t.shape)) <= _MOST_PARENT_ELEMENTS for _, t in tensors(case))


def _cost(case: Case) -> int:
    cost = 0
    for value in case.args.values():
        for item in value if type(value) is tuple else (value,):
            if type(item) is Tensor:
                cost += 20 + (item.numel or 60) + (0 if item.strides is None else 40)
            elif dense_form(item):
                cost += 300
    return cost


def _elements(case: Case) -> float:
    """Counts elements. An empty or 0-d tensor, which skips the kernel, counts as infinite."""
    total = 0.0
    for value in case.args.values():
        for item in value if type(value) is tuple else (value,):
            if type(item) is Tensor:
                total += (item.shape and item.numel) or math.inf
            elif dense_form(item):
                return math.inf
    return total


@functools.cache
def _mutator(operator: Operator) -> Mutator:
    return Mutator(operator)


class Breeder:
    def __init__(
        self,
        rng: Rng,
        operator: Operator,
        accepted: list[Case],
        rejected: list[Case],
        relatives: list[Case],
        avoid: dict[int, int],
        climber: Climber | None = None,
    ) -> None:
        self._climber = climber
        self._rng, self._operator, self._avoid = rng, operator, avoid
        self._mutator = _mutator(operator)
        self.accepted, self.rejected, self._relatives = accepted, rejected, relatives
        # Coverage favours ever larger and odder parents, which are slow, and whose oddity gets in
        # the way of the next broken argument. The plainest third has most of the offspring.
        self._plain = sorted(accepted, key=_cost)[: 1 + len(accepted) // 3]
        self._fewest_elements = min(map(_elements, accepted), default=math.inf)
        self._shrinks_left = _SHRINKS_PER_SLICE if self._has_no_tiny_parent else 0
        # Autograd refuses to write into a leaf.
        self._differentiable = any(
            r.innermost.kind == "tensor" for r in operator.returns
        ) and not any(p.written for p in operator.parameters)
        self._uncarried = relatives[::-1]
        self._rejection: tuple[Case, str] | None = None
        self._repairs = 0
        self.first_move = self.last_move = NO_MOVE

    @property
    def repairing(self) -> bool:
        """Whether the next case should wait for the outcome of the last."""
        return self._repairs > 0

    @property
    def _has_no_tiny_parent(self) -> bool:
        return _TINY_ELEMENTS < self._fewest_elements < math.inf

    def is_much_smaller(self, case: Case) -> bool:
        """Whether it is much smaller than every parent. Small calls pass more checks, sooner."""
        return self._has_no_tiny_parent and _elements(case) * 2 <= self._fewest_elements

    def adopt(self, case: Case) -> None:
        self.accepted.append(case)
        self._fewest_elements = min(self._fewest_elements, _elements(case))

    def avoid(self, moves: tuple[int, ...]) -> None:
        for move in moves:
            self._avoid[move] = self._avoid.get(move, 0) + 1

    def was_rejected(self, case: Case, message: str) -> None:
        self._rejection = case, message

    def with_backward(self, case: Case) -> Case | None:
        wanted = self._differentiable and self._wants(GOING_BACKWARD, 1)
        return Case(case.operator, case.args, backward=True) if wanted else None

    def in_other_dtypes(self, case: Case) -> Iterator[Case]:
        """Yields the case in other dtypes, since a kernel is compiled once for each."""
        old, count = scene_of(case).dtype, len(KERNEL_DTYPES)
        if self._wants(RETYPING, 1):
            for index in self._rng.sample(count, count):
                new = KERNEL_DTYPES[index]
                if new in self._rng.dtypes and (retyped := swap_dtype(case, old, new)) != case:
                    yield retyped

    def _wants(self, move: int, chance: float) -> bool:
        return self._rng.random() * (1 + self._avoid.get(move, 0) / 2) < chance

    def breed(self, offered: Case | None) -> Case:
        """Makes the next case. `offered` is a parent that the engine suggests."""
        rng, valid = self._rng, self.accepted
        rejection, self._rejection = self._rejection, None
        self.first_move = self.last_move = NO_MOVE
        if self._climber and not valid:
            return self._climber.next_case(rejection[1] if rejection else "")
        # Once there are valid calls, a repair that takes another way to one is still worth a try.
        keen = 0.8 if not valid or self._repairs else 0.15
        if rejection and self._repairs < _MOST_REPAIRS_IN_A_ROW and self._wants(_REPAIRING, keen):
            if repaired := repair(rng, rejection[0], self._operator, rejection[1]):
                self._repairs += 1
                self.first_move = _REPAIRING
                return repaired
            if not valid:  # the message gave no hint, so guess from here
                return self._mutated(rejection[0])
        self._repairs = 0
        if self._uncarried or (not valid and self._relatives and self._wants(_CARRYING, 0.3)):
            self.first_move = _CARRYING
            source = self._uncarried.pop() if self._uncarried else rng.pick(self._relatives)
            return carry(rng, source, self._operator)
        if self._shrinks_left and (smaller := self._shrunk()):
            self.first_move = _SHRINKING
            return smaller
        luck = rng.random()
        if valid and luck < 0.88:
            parents = self._plain if luck > 0.3 and self._plain else valid
            case = self._mutated((luck < 0.15 and offered) or rng.pick(parents))
            if luck > 0.88 - _BACKWARD_SHARE and (differentiated := self.with_backward(case)):
                self.first_move = GOING_BACKWARD
                return differentiated
            return case
        if self.rejected and not self._wants(_GENERATING, 0.35):
            # A later error lies behind the earlier ones, nearer to a valid call.
            return self._mutated(self.rejected[int(len(self.rejected) * rng.random() ** 0.5)])
        plainest = not valid and rng.random() < _PLAINEST_SHARE
        case = (generate_plainest if plainest else generate)(rng, self._operator)
        if rng.random() < 0.3:
            case = self._mutated(case)
        self.first_move = _GENERATING
        return case

    def _shrunk(self) -> Case | None:
        self._shrinks_left -= 1
        if not self._wants(_SHRINKING, 1):
            return None
        return scale_down(self._rng, min(self.accepted, key=_elements), self._operator)

    def _mutated(self, case: Case) -> Case:
        """Mutates a case, mostly by one move: most bugs are one argument away from a valid call."""
        for depth in range(3):
            if mutated := self._mutator.mutate(self._rng, case, self._avoid):
                case, self.last_move = mutated
                if not depth:
                    self.first_move = self.last_move
            if self._rng.random() < 0.7:
                break
        return case
