"""Mutates the cases of one operator, a move at a time."""

from opfuzz._generation.argument_moves import NO_CHANGE, Move, moves_for
from opfuzz._generation.case_moves import CASE_MOVES, CaseMove
from opfuzz._generation.generator import draw, scene_of
from opfuzz._generation.rng import Rng
from optriage.case.model import Alias, Case, Tensor
from optriage.case.parameter_roles import role_of
from optriage.case.schema import Operator, Parameter

# Of all moves, about this share changes several arguments together.
_CASE_MOVE_SHARE = 0.22
_OUT_ARGUMENT_WEIGHT = 0.5
_ATTEMPTS = 8


class Mutator:
    """A move is one way to change one argument. Its number is the same in every process."""

    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self._moves: list[tuple[Parameter, Move] | tuple[None, CaseMove]] = []
        self._mix: list[int] = []  # move numbers, each as often as its weight
        for parameter in operator.parameters:
            if role_of(parameter) == "fixed":
                continue
            scale = _OUT_ARGUMENT_WEIGHT if parameter.is_out else 1
            for move, weight in moves_for(parameter.type):
                self._add((parameter, move), weight * scale)
        if operator.takes_tensors:
            share = len(self._mix) * _CASE_MOVE_SHARE / (1 - _CASE_MOVE_SHARE)
            total = sum(weight for _, weight in CASE_MOVES)
            for case_move, weight in CASE_MOVES:
                self._add((None, case_move), weight * share / total)

    def _add(self, move: tuple[Parameter, Move] | tuple[None, CaseMove], weight: float) -> None:
        self._mix += [len(self._moves)] * max(1, round(weight))
        self._moves.append(move)

    def mutate(self, rng: Rng, case: Case, avoid: dict[int, int]) -> tuple[Case, int] | None:
        """Returns a changed case and its move. A move is rarer by its count in `avoid`."""
        for _ in range(_ATTEMPTS if self._mix else 0):
            number = rng.pick(self._mix)
            if number in avoid and rng.random() * 4 ** min(avoid[number], 4) > 1:
                continue
            if changed := self._apply(rng, case, number):
                return changed, number
        return None

    def _apply(self, rng: Rng, case: Case, number: int) -> Case | None:
        move = self._moves[number]
        if move[0] is None:
            changed = move[1](rng, case, self.operator)
            return changed and without_dangling_aliases(changed, case)
        parameter, change = move
        old = case.args.get(parameter.name, parameter.default)
        present = old
        if present is None:
            present = draw(rng, parameter, scene_of(case), parameter.type.required)
        # Giving a missing argument a plausible value is a move in itself.
        new = (
            present if old is None and rng.random() < 0.4 else change(rng, present, parameter, case)
        )
        if new is NO_CHANGE or (type(new) is type(old) and new == old):
            return None
        changed = Case(case.operator, {**case.args, parameter.name: new}, case.backward)
        if type(old) is Tensor and type(new) is not Tensor:
            return without_dangling_aliases(changed, case)
        return changed


def without_dangling_aliases(case: Case, before: Case) -> Case:
    """Replaces an alias of what is no longer a dense tensor with a copy of what that was."""
    dangling = {
        name: before.args[value.of]
        for name, value in case.args.items()
        if type(value) is Alias and type(case.args[value.of]) is not Tensor
    }
    return Case(case.operator, case.args | dangling, case.backward) if dangling else case
