"""Keeps what an aimed campaign has reached, and words that."""

from collections import defaultdict

from opfuzz._protocol.aim import Aim
from optriage.base.text import count, listed
from optriage.smoke.result import ReachedGoal


class Reach:
    def __init__(self, aim: Aim) -> None:
        self.aim = aim
        self.operators: list[set[str]] = [set() for _ in aim.goals]  # that reach each goal
        self.calls = self.reaching_calls = 0  # of the picked operators, audits aside
        self.is_surveyed = False
        self._marks: set[int] = set()
        self._unreached = {mark.goal for mark in aim.marks}

    def add(self, operator: str, mark: int) -> bool:
        """Notes a mark. True if it is the first of its goal."""
        goal = self.aim.marks[mark].goal
        self._marks.add(mark)
        self._unreached.discard(goal)
        is_first = not self.operators[goal]
        self.operators[goal].add(operator)
        return is_first

    @property
    def is_complete(self) -> bool:
        """Whether every goal that has code is reached."""
        return not self._unreached

    def goals(self) -> list[ReachedGoal]:
        marks = defaultdict(list)
        for number, mark in enumerate(self.aim.marks):
            marks[mark.goal].append((mark, number in self._marks))
        goals = []
        for number, goal in enumerate(self.aim.goals):
            reached = [mark for mark, is_reached in marks[number] if is_reached]
            own = [mark for mark in reached if not mark.is_caller]
            result = ReachedGoal(goal.name, goal.place, "reached", sorted(self.operators[number]))
            result.functions = [mark.name for mark in own or reached if mark.name]
            if not goal.place:
                result.missed = [m.name for m, was in marks[number] if m.name and not was]
            if not own:
                result.state = "caller" if reached else "never" if marks[number] else "no-code"
            goals.append(result)
        return goals

    def summary(self) -> list[str]:
        lines = [goal.sentence for goal in self.goals()]
        return lines + self.notes()

    def notes(self) -> list[str]:
        notes = []
        if self.calls:
            picked = set().union(*self.operators)
            notes.append(
                f"{self.reaching_calls:,} of {count(self.calls, 'call')} of "
                f"{count(len(picked), 'picked overload')} executed that code."
            )
        if not self.is_surveyed:
            notes.append("The run ended before all seeds had been tried; give it more --time.")
        return notes

    def complaint(self, wants_all: bool) -> str | None:
        """Says why a smoke is no pass: a glob went unreached, or all that has changed did."""
        goals = self.goals()
        missed = [goal for goal in goals if not goal.operators]
        if not wants_all and any(goal.place and goal.operators for goal in goals):
            missed = [goal for goal in missed if not goal.place]
        return f"no call reached {listed([goal.name for goal in missed])}" if missed else None
