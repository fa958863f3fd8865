"""Lets a search tell its runner of the trials to come, so that many take one round trip."""

from collections.abc import Callable, Iterable, Iterator
from itertools import tee
from typing import TypeVar

from optriage.finding.runner import Runner, Trial

_T = TypeVar("_T")


def foreseen(runner: Runner, items: Iterable[_T], trial_of: Callable[[_T], Trial]) -> Iterator[_T]:
    """Yields the items. Some are drawn early, so none may depend on the verdict on another."""
    rest = iter(items)
    while True:
        rest, upcoming = tee(rest)
        runner.foresee(map(trial_of, upcoming))
        try:
            yield next(rest)
        except StopIteration:
            return
