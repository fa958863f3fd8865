"""Works out which findings share a bucket, from their signatures and what people decided."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from optriage.case.schema import base_name
from optriage.store.records import Decision


class Member(NamedTuple):
    """A finding as it was met. Those derived from it go where it goes."""

    id: str
    signature: str
    operator: str
    argument: str
    part: str = ""  # what it leaves unchecked, if its function is known to lack several checks


def leaves_with(member: Member, split: Decision) -> bool:
    if split.action == "split-argument":
        return member.argument in split.values
    return member.operator in split.values or base_name(member.operator) in split.values


def _part_among(placed: Sequence[Member], member: Member) -> str:
    return member.part or min(placed, key=lambda other: other.argument != member.argument).part


class _Partition:
    def __init__(self, members: Sequence[Member]) -> None:
        self._group: dict[str, list[Member]] = {}
        self._divide(members, lambda member: member.signature)

    def _divide(self, members: Iterable[Member], key: Callable[[Member], Hashable]) -> int:
        parts: dict[Hashable, list[Member]] = defaultdict(list)
        for member in members:
            part = self._group[member.id] = parts[key(member)]
            part.append(member)
        return len(parts)

    def groups(self, findings: Iterable[str] | None = None) -> list[list[Member]]:
        known = self._group.keys() if findings is None else self._group.keys() & set(findings)
        return list({id(self._group[f]): self._group[f] for f in known}.values())

    def join(self, findings: Iterable[str]) -> None:
        self._divide([member for group in self.groups(findings) for member in group], lambda _: 0)

    def part(self) -> None:
        """Divides each group by its parts. A member that has none goes with the most like it."""
        for group in self.groups():
            placed = sorted((m for m in group if m.part), key=lambda member: member.part)
            if placed:
                self._divide(group, partial(_part_among, placed))

    def split(self, decision: Decision, unjoined: dict[str, int]) -> None:
        for group in self.groups(decision.findings):
            if decision.action != "split":
                self._divide(group, lambda member: leaves_with(member, decision))
            elif self._divide(group, lambda member: unjoined[member.id]) == 1:
                self._divide(group, lambda member: member.signature)


def grouped(
    members: Sequence[Member], twins: Iterable[tuple[str, str]], decisions: Iterable[Decision]
) -> list[list[Member]]:
    """Groups findings. `twins` give one a second signature, and `decisions` come oldest first."""
    partition = _Partition(members)
    alike = defaultdict(list)
    for finding, signature in twins:
        alike[signature].append(finding)
    for member in members:
        if member.signature in alike:
            alike[member.signature].append(member.id)
    for findings in alike.values():
        partition.join(findings)
    partition.part()
    unjoined = {m.id: number for number, group in enumerate(partition.groups()) for m in group}
    for decision in decisions:
        if decision.action == "join":
            partition.join(decision.findings)
        elif decision.action.startswith("split"):
            partition.split(decision, unjoined)
    return partition.groups()
