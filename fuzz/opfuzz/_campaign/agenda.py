"""The order in which buckets get their turn in triage."""

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import Literal, NamedTuple, TypeAlias

# Scouting looks for an obvious public call, to rank a bucket by. It is begun by confirming its best
# cases. The others are confirmed later, and then those that lack another check part from it.
Stage: TypeAlias = Literal["scout", "begin", "minimize", "explain", "confirm", "part"]
BEST_FINISHED_FIRST: tuple[Stage, ...] = (
    "explain",
    "minimize",
    "scout",
    "begin",
    "confirm",
    "part",
)
ALL_CONFIRMED_FIRST: tuple[Stage, ...] = (
    "scout",
    "begin",
    "confirm",
    "explain",
    "minimize",
    "part",
)


class Due(NamedTuple):
    bucket: str
    stage: Stage


class Agenda:
    def __init__(self) -> None:
        self._prospects: dict[Stage, dict[str, int]] = defaultdict(dict)

    def __len__(self) -> int:
        return sum(map(len, self._prospects.values()))

    def add(self, bucket: str, stage: Stage, prospect: int) -> None:
        self._prospects[stage][bucket] = prospect

    def take(self, stages: Iterable[Stage], in_hand: Container[str]) -> Due | None:
        """Takes the most promising bucket of the first stage that has one which no job is at."""
        for stage in stages:
            waiting = self._prospects[stage]
            free = (bucket for bucket in waiting if bucket not in in_hand)
            if bucket := max(free, key=waiting.__getitem__, default=None):
                del waiting[bucket]
                return Due(bucket, stage)
        return None
