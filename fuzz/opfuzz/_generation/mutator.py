"""Mutates the cases of one operator, a move at a time."""

from opfuzz._generation.argument_moves import NO_CHANGE, Move, moves_for
from opfuzz._generation.case_moves import CASE_MOVES, CaseMove
from opfuzz._generation.dice import Dice
from opfuzz._generation.generator import draw, scene_of
from optriage._case import Alias, Case, Tensor
from optriage._roles import role_of
from optriage._schema import Operator, Parameter

# Of all moves, about this share changes several arguments together.
_CASE_MOVE_SHARE = 0.22
_OUT_ARGUMENT_WEIGHT = 0.5
_ATTEMPTS = 8


class Mutator:
    """A move is one way to change one argument. Its number is the same in every process."""

    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self._moves: list[tuple[Parameter, Move] | tuple[None, CaseMove]] = []
        self._wheel: list[int] = []  # move numbers, each as often as its weight
        for parameter in operator.parameters:
            if role_of(parameter) == "fixed":
                continue
            scale = _OUT_ARGUMENT_WEIGHT if parameter.is_out else 1
            for move, weight in moves_for(parameter.type):
                self._add((parameter, move), weight * scale)
        if any(p.type.innermost.kind == "tensor" for p in operator.parameters):
            share = len(self._wheel) * _CASE_MOVE_SHARE / (1 - _CASE_MOVE_SHARE)
            total = sum(weight for _, weight in CASE_MOVES)
            for case_move, weight in CASE_MOVES:
                self._add((None, case_move), weight * share / total)

    def _add(self, move: tuple[Parameter, Move] | tuple[None, CaseMove], weight: float) -> None:
        self._wheel += [len(self._moves)] * max(1, round(weight))
        self._moves.append(move)

    def mutate(self, dice: Dice, case: Case, avoid: dict[int, int]) -> tuple[Case, int] | None:
        """A changed case and the move that made it. Moves in `avoid` are rarer, by its count."""
        for _ in range(_ATTEMPTS if self._wheel else 0):
            number = dice.pick(self._wheel)
            if number in avoid and dice.random() * 4 ** min(avoid[number], 4) > 1:
                continue
            if changed := self._apply(dice, case, number):
                return changed, number
        return None

    def _apply(self, dice: Dice, case: Case, number: int) -> Case | None:
        move = self._moves[number]
        if move[0] is None:
            changed = move[1](dice, case, self.operator)
            return changed and without_dangling_aliases(changed, case)
        parameter, change = move
        old = case.args.get(parameter.name, parameter.default)
        present = old
        if present is None:
            present = draw(dice, parameter, scene_of(case), parameter.type.required)
        # Giving a missing argument a plausible value is a move in itself.
        new = (
            present
            if old is None and dice.random() < 0.4
            else change(dice, present, parameter, case)
        )
        if new is NO_CHANGE or (type(new) is type(old) and new == old):
            return None
        changed = Case(case.operator, {**case.args, parameter.name: new}, case.backward)
        if type(old) is Tensor and type(new) is not Tensor:
            return without_dangling_aliases(changed, case)
        return changed


def without_dangling_aliases(case: Case, before: Case) -> Case:
    """An alias of what is no longer a dense tensor becomes a copy of what that was."""
    dangling = {
        name: before.args[value.of]
        for name, value in case.args.items()
        if type(value) is Alias and type(case.args[value.of]) is not Tensor
    }
    return Case(case.operator, case.args | dangling, case.backward) if dangling else case
