"""Decides when a slice goes to finding a first valid call of a user's operator, and for which."""

from collections import deque
from collections.abc import Container, Iterable

from opfuzz._generation.climbing.siblings import siblings
from opfuzz._protocol.messages import Climb, Example
from optriage.case.codec import pack
from optriage.case.schema import Operator
from optriage.finding.model import CRASH_KINDS, Finding

_SIBLINGS, _REMEMBERED_DEATHS = 4, 4
# A second of climbing is earned by some seconds of fuzzing. That price is higher where few of many
# operators climb, and rises as one climbs in vain: some can never return, and some always crash.
_LEAST_PRICE, _MOST_STARTING_PRICE = 0.5, 5.0
_PATIENT_SECONDS, _PATIENT_DEATHS = 2.0, 10
_FRUITLESS_FACTOR = 3  # for a slice that met neither a new check nor a death
_ADVANCE_SECONDS = 0.1  # charged until a slice is back, since several go out together
_MOST_CHARGED_SECONDS = 3.0  # a longer slice has waited for an import or a compiler
_MOST_SAVED_SECONDS = 10.0


class _Climbing:
    def __init__(self, operator: Operator) -> None:
        self.operator, self.seconds, self.death_count = operator, 0.0, 0
        self.asks_fake = True
        self.deaths: deque[tuple[bytes, str]] = deque(maxlen=_REMEMBERED_DEATHS)


class ClimbSchedule:
    """The next climb goes to whoever has climbed least."""

    def __init__(self, operators: Iterable[Operator] = ()) -> None:
        self._users = {operator.name: operator for operator in operators}
        self._climbing: dict[str, _Climbing] = {}
        self._examples: dict[str, list[Example]] = {}
        self.unvisited = set(self._users)  # nobody climbs until each has been given a slice
        self._valid: set[str] = set()
        self._saved = 0.0

    def after_fuzzing(self, name: str, seconds: float, has_valid_call: bool) -> None:
        self._saved = min(self._saved + seconds, _MOST_SAVED_SECONDS)
        if has_valid_call:
            self._valid.add(name)
            self._climbing.pop(name, None)
        elif name in self._users and name not in self._climbing:
            self._climbing[name] = _Climbing(self._users[name])

    def wants_examples(self, name: str) -> bool:
        return len(self._users) > 1 and name in self._users and name not in self._examples

    def add_example(self, name: str, example: Example) -> None:
        self._examples.setdefault(name, []).append(example)

    def add_death(self, name: str, findings: Iterable[Finding]) -> None:
        """Takes the findings of a climb that has cost a process."""
        crashes = [one for one in findings if one.kind in CRASH_KINDS and one.case.operator == name]
        if climbing := self._climbing.get(name):
            climbing.death_count += 1
            climbing.asks_fake &= bool(crashes)
            climbing.deaths += [(pack(c.case), c.argument.partition("[")[0]) for c in crashes[-1:]]

    def take(self, among: Container[str]) -> tuple[str, Climb] | None:
        """Returns an operator and its leads, if a climb is due."""
        due = [climbing for name, climbing in self._climbing.items() if name in among]
        if self._saved <= 0 or not due or any(name in among for name in self.unvisited):
            return None
        one = min(due, key=lambda climbing: climbing.seconds)
        one.seconds += _ADVANCE_SECONDS
        self._saved -= _ADVANCE_SECONDS
        alike = siblings(one.operator, map(self._users.__getitem__, self._examples), _SIBLINGS)
        examples = [example for name in alike for example in self._examples[name]]
        return one.operator.name, Climb(examples, [*one.deaths], one.death_count, one.asks_fake)

    def put_back(self, name: str) -> None:
        self._saved += _ADVANCE_SECONDS
        if one := self._climbing.get(name):
            one.seconds -= _ADVANCE_SECONDS

    def _price(self, one: _Climbing) -> float:
        start = min(len(self._valid) / len(self._climbing) / 2, _MOST_STARTING_PRICE)
        in_vain = max(one.seconds / _PATIENT_SECONDS, one.death_count / _PATIENT_DEATHS)
        return max(start, _LEAST_PRICE) + in_vain**2

    def learn(self, name: str, seconds: float, got_further: bool, has_valid_call: bool) -> None:
        self.put_back(name)
        if one := self._climbing.get(name):
            seconds = min(seconds, _MOST_CHARGED_SECONDS)
            self._saved -= seconds * self._price(one)
            one.seconds += seconds * (1 if got_further else _FRUITLESS_FACTOR)
            if has_valid_call:
                del self._climbing[name]
