"""Gives two missing checks in one function a bucket each, once their causes are known to differ."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from optriage.confirm.rerun import Rerunner
from optriage.explain.same_bug import layouts_of
from optriage.explain.search import find_cause, has_change, is_mended_through
from optriage.finding.cause import Cause, Change
from optriage.finding.model import Finding
from optriage.finding.symptom import symptom_of
from optriage.shrink.minimizer import minimize
from optriage.store.records import StoredFinding
from optriage.store.writer import Writer

# Each takes about as long as the bucket's own reproducer did.
_MOST_CASES_MINIMIZED = 4


class Explained(NamedTuple):
    finding: Finding
    cause: Cause

    @property
    def blame(self) -> Change | None:
        return self.cause.blame(self.finding.argument)

    @property
    def mentioned(self) -> frozenset[str]:
        return frozenset().union(*(change.mentioned for change in self.cause.changes))

    @property
    def unchecked(self) -> str:
        return self.blame.unchecked if self.blame else ""


_Lead: TypeAlias = tuple[StoredFinding, Explained]


class Parting(NamedTuple):
    """A case that has left its bucket, with its minimized form and the cause of that."""

    stored: StoredFinding
    explained: Explained
    minimize_seconds: float
    lead: StoredFinding  # that it has left
    lead_explained: Explained


def _can_be_parted(finding: Finding) -> bool:
    return finding.lacks_a_check and len(finding.cases) == 1


def _explained_lead(store: Writer, bucket: str) -> _Lead | None:
    lead = store.lead(bucket)
    cause = store.cause(lead.id)
    if cause and cause.blame(lead.finding.argument) and _can_be_parted(lead.finding):
        return lead, Explained(lead.finding, cause)
    return None


def are_two_checks(
    first: Explained, second: Explained, rerunner: Callable[[Finding], Rerunner]
) -> bool:
    """Whether no one check would reject both calls. In doubt, they are one bug."""
    ours, theirs = first.blame, second.blame
    if not (ours and theirs):
        return False
    causes = {ours.cause, theirs.cause}
    # A dense tensor only gets a call to another kernel, and two that overlap blame each other.
    is_detour = "layout" in causes and layouts_of(first.finding) & layouts_of(second.finding)
    if ours.clause == theirs.clause or causes == {"aliasing"} or is_detour:
        return False
    blamed = ours.parameters | theirs.parameters
    cases = first.finding.case, second.finding.case
    if cases[0].operator != cases[1].operator and any(blamed - case.args.keys() for case in cases):
        return False  # two callers of one helper have their own names for its arguments
    symptom, other = symptom_of(first.finding), symptom_of(second.finding)
    if symptom.divides_by_zero != other.divides_by_zero:
        return ours.unchecked != theirs.unchecked
    have_to_agree = first.mentioned == second.mentioned == blamed
    if have_to_agree or ours.parameters & theirs.parameters:
        return False
    if symptom.argument in ours.parameters and other.argument in theirs.parameters:
        return True
    # An index that is too high and a table that is too short are one check, and mend each other.
    return symptom.place != other.place and not (
        is_mended_through(theirs.parameters, first.finding, rerunner(first.finding))
        or is_mended_through(ours.parameters, second.finding, rerunner(second.finding))
    )


def _rivals(store: Writer, lead: StoredFinding) -> list[StoredFinding]:
    others = (stored for stored in store.uncompared(lead.bucket) if stored.id != lead.root)
    return [stored for stored in others if _can_be_parted(stored.finding)]


def may_part(store: Writer, bucket: str) -> bool:
    """Whether a bucket with a known cause has cases that were not yet compared with its lead."""
    own = _explained_lead(store, bucket)
    return bool(own and _rivals(store, own[0]))


class _Parts:
    """The missing checks that are known of one function. The first is the bucket's own."""

    def __init__(self, known: list[_Lead], rerunner: Callable[[Finding], Rerunner]) -> None:
        self.known, self._rerunner = known, rerunner

    def mending(self, finding: Finding) -> StoredFinding | None:
        """Returns the lead whose change mends this call too, which takes only a few calls."""
        tester = self._rerunner(finding)
        symptom = symptom_of(finding)
        for lead, one in self.known:
            # Shortening a third tensor can mend the overruns of two others.
            if not symptom.is_plainly_not(symptom_of(one.finding)) and has_change(
                one.cause.changes[0], tester, finding
            ):
                return lead
        return None

    def like(self, new: Explained) -> StoredFinding | None:
        alike = (lead for lead, one in self.known if not are_two_checks(one, new, self._rerunner))
        return next(alike, None)


def part(store: Writer, bucket: str, rerunner: Callable[[Finding], Rerunner]) -> Iterator[Parting]:
    """Compares the bucket's other cases with its lead, and yields each that starts a new bucket."""
    if not (own := _explained_lead(store, bucket)):
        return
    others = (_explained_lead(store, other) for other in store.other_parts(bucket))
    lead, parts = own[0], _Parts([own, *filter(None, others)], rerunner)
    seen, budget = [symptom_of(lead.finding)], _MOST_CASES_MINIMIZED
    for stored in _rivals(store, lead):
        finding, tester = stored.finding, rerunner(stored.finding)
        if not tester.runner.can_run(finding.case):
            continue
        is_new = symptom_of(finding).is_new_among(seen)
        home = parts.mending(finding) if is_new or len(parts.known) > 1 else lead
        if home is None and is_new and budget and tester.fails(finding.cases):
            budget -= 1
            started, smallest = time.monotonic(), minimize(finding, tester)
            seconds = time.monotonic() - started
            new = Explained(smallest, find_cause(smallest, rerunner(smallest)))
            if (home := parts.like(new)) is None:
                store.parts.set_apart(stored, new.unchecked, lead, own[1].unchecked)
                parts.known.append((stored, new))
                yield Parting(stored, new, seconds, *own)
                continue
            seen += [symptom_of(finding)] if home is lead else []
        store.parts.place_with(stored, home or lead)
