"""Random choices, several times cheaper than those of the random module."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from optriage.case.model import Case

T = TypeVar("T")


class Rng:
    def __init__(self, seed: int, dtypes: Sequence[str]) -> None:
        """Seeds the generator. `dtypes` are those that the torch under test has."""
        self._source = random.Random(seed)
        self.random: Callable[[], float] = self._source.random
        self.dtypes = dtypes
        # For each class that only an operator can make, valid calls of such operators.
        self.makers: Mapping[str, Sequence[Case]] = {}

    def reseed(self, seed: int) -> None:
        self._source.seed(seed)

    def pick(self, options: Sequence[T]) -> T:
        return options[int(self.random() * len(options))]

    def pick_dtype(self, options: Sequence[str]) -> str:
        """Picks one, with float32 in place of any that the device lacks."""
        return dtype if (dtype := self.pick(options)) in self.dtypes else "float32"

    def below(self, limit: int) -> int:
        return int(self.random() * limit)

    def sample(self, count: int, limit: int) -> list[int]:
        return self._source.sample(range(limit), count)
