"""Climbs from check to check, with each case built on the message that rejected the last."""

import contextlib
import re
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, NoReturn, TypeAlias

from opfuzz._generation.climbing.culprits import mend_culprit
from opfuzz._generation.climbing.siblings import borrow
from opfuzz._generation.climbing.sketch import plan, sketch
from opfuzz._generation.climbing.steps import Steps
from opfuzz._generation.mutator import without_dangling_aliases
from opfuzz._generation.rng import Rng
from optriage.case.model import Case, Tensor
from optriage.case.schema import Operator
from optriage.evidence.error_messages import gist, mask

# Says why the operator's fake kernel rejects a case. None if it does not.
AskFake: TypeAlias = Callable[[Case], str | None]

_PATIENCE = 25  # steps in a row that meet no new check, after which a climb starts afresh
_MOST_STEPS, _MOST_FAKE_CALLS = 120, 60
_CHECK_CHARACTERS = 100
# Its words would be taken for hints, as "scalar" would for a rank.
_BOILERPLATE = re.compile(r", but got false\..*|scalar[_ ](?=type)")
_DEATHS_UNTIL_CAUTIOUS = 12
# How often a step is kept that ends at the same check, and at one that had been passed.
_KEPT_IF_HINTED, _KEPT_IF_BLIND = (0.5, 0.25), (0.25, 0.02)


class Leads(NamedTuple):
    """Where a climb may start."""

    examples: Sequence[tuple[Case, Sequence[Tensor]]] = ()  # valid calls of siblings, and results
    deaths: Sequence[tuple[Case, str]] = ()  # the latest, each with the argument that it overran
    death_count: int = 0


def _read(message: str) -> str:
    return _BOILERPLATE.sub("", gist(message))


def _check_of(message: str) -> str:
    return mask(message)[:_CHECK_CHARACTERS]


class Climber:
    def __init__(
        self, rng: Rng, operator: Operator, leads: Leads, ask_fake: AskFake | None = None
    ) -> None:
        self._rng, self._operator, self._leads, self._ask_fake = rng, operator, leads, ask_fake
        self._steps = Steps(rng, operator)
        self._cases: Generator[Case, str, NoReturn] | None = None

    def next_case(self, message: str) -> Case:
        """Makes the next case, given what the last was rejected with."""
        if self._cases is None:
            self._cases = self._climbs()
            return next(self._cases)
        return self._cases.send(_read(message))

    def hear_words(self, words: Sequence[str]) -> None:
        """Takes words that a text argument may have to be."""
        self._steps.words += [word for word in words if word not in self._steps.words]

    def _climbs(self) -> Generator[Case, str, NoReturn]:
        while True:
            case = self._start()
            if self._ask_fake and self._rng.random() < 0.3:
                case = self._past_the_fake(case, self._ask_fake)
            yield from self._climb(case)

    def _start(self) -> Case:
        rng, leads = self._rng, self._leads
        # A call that died has passed the checks, and an overrun says what it lacks.
        if leads.deaths and leads.deaths[-1][1] and rng.random() < 0.7:
            return self._steps.after_death(*leads.deaths[-1])
        if leads.deaths and rng.random() < 0.4:
            return self._steps.after_death(*rng.pick(leads.deaths))
        drawn = plan(rng, min(leads.death_count / _DEATHS_UNTIL_CAUTIOUS, 1))
        if leads.examples and rng.random() < 0.6:
            return borrow(rng, self._operator, drawn, *rng.pick(leads.examples))
        return sketch(rng, self._operator, drawn)

    def _past_the_fake(self, case: Case, ask_fake: AskFake) -> Case:
        """Climbs the fake kernel's checks, which often spell out what the real one assumes."""
        climb = self._climb(case)
        tried = next(climb)
        with contextlib.suppress(StopIteration):
            for _ in range(_MOST_FAKE_CALLS):
                if (message := ask_fake(tried)) is None:
                    return tried
                tried = climb.send(_read(message))
        return case

    def _climb(self, case: Case) -> Generator[Case, str, None]:
        rng, message = self._rng, (yield case)
        heights = {_check_of(message): 0}  # the checks that it has met, in their order
        unexplained: set[str] = set()
        stalls = 0
        for _ in range(_MOST_STEPS):
            if stalls > _PATIENCE:
                return
            if message not in unexplained:
                if mended := (yield from mend_culprit(rng, case, message)):
                    case, message = mended
                    heights.setdefault(_check_of(message), len(heights))
                    stalls += 1 if len(heights) == 1 else 0
                    continue
                unexplained.add(message)
            hinted = self._steps.hinted(case, message) if rng.random() < 0.7 else None
            changed = without_dangling_aliases(hinted or self._steps.blind(case, message), case)
            if changed == case:
                continue
            answer = yield changed
            here, there = heights[_check_of(message)], heights.get(_check_of(answer))
            stalls = 0 if there is None else stalls + 1
            level, lower = _KEPT_IF_HINTED if hinted else _KEPT_IF_BLIND
            if there is None or there > here or rng.random() < (level if there == here else lower):
                case, message = changed, answer
                heights.setdefault(_check_of(message), len(heights))
