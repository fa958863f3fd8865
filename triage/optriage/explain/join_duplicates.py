"""Joins a bucket with those that its cause or its address shows to be the same bug."""

from optriage.case.schema import family
from optriage.evidence.frames import unnamed_place
from optriage.explain.same_bug import (
    are_neighbours,
    are_one_bug,
    fail_in_one_helper,
    lack_one_entry_check,
    lacks_only_words,
    share_their_code,
)
from optriage.finding.cause import Cause
from optriage.finding.model import CRASH_KINDS
from optriage.oracle.judging import excuse_for
from optriage.store.records import Bucket, StoredFinding
from optriage.store.writer import Writer

_MOST_FAMILIES = 4


def _families(bucket: Bucket) -> set[str]:
    """Returns its families, or none if it is expected or is a check that operators share."""
    families = set(map(family, bucket.operators))
    shared = bucket.kind == "internal-assert" and len(families) > 2
    return set() if shared or bucket.expected or bucket.cause is None else families


def _unnamed_places(store: Writer, bucket: str) -> dict[object, StoredFinding]:
    """Maps the places where its cases fault in a stripped library. They hold for one build."""
    return {
        (stored.environment, stored.finding.device, place): stored
        for stored in store.findings(bucket)
        if stored.finding.kind in CRASH_KINDS
        and not excuse_for(stored.finding)
        and (place := unnamed_place(stored.finding.outcome.death.frames))
    }


def _join_at_one_place(store: Writer, bucket: str) -> None:
    ours = _unnamed_places(store, bucket)
    if ours:
        for other in store.buckets():
            theirs = _unnamed_places(store, other.id) if other.id != store.resolve(bucket) else {}
            for place in ours.keys() & theirs.keys():
                store.add_twin(ours[place], theirs[place].finding)


def join_shared_code(store: Writer, bucket: str) -> None:
    """Joins the wrong results of operators that are computed alike. That needs no cause."""
    ours = store.bucket(store.resolve(bucket))
    if ours.kind != "wrong-result" or ours.expected:
        return
    lead = store.lead(ours.id)
    for other in store.buckets():
        if other.id != ours.id and other.kind == ours.kind and not other.expected:
            theirs = store.lead(store.resolve(other.id))
            if share_their_code(lead.finding, theirs.finding):
                store.add_twin(lead, theirs.finding)


def join_neighbours(store: Writer, stored: StoredFinding) -> None:
    """Joins the checks of one function that are all there, and all want a proper message."""
    ours = store.bucket(stored.bucket)
    if not lacks_only_words(stored.finding) or ours.expected or stored.id != store.lead(ours.id).id:
        return
    for other in store.buckets():
        if other.id == ours.id or other.kind != ours.kind or other.expected or not other.tries:
            continue
        families = [set(map(family, one.operators)) for one in (ours, other)]
        # A bare check names no file, and one that many operators meet is in none of them.
        is_local = families[0] & families[1] and max(map(len, families)) <= _MOST_FAMILIES
        if is_local or ours.kind == "internal-assert":
            theirs = store.lead(store.resolve(other.id)).finding
            if are_neighbours(stored.finding, theirs):
                store.add_twin(stored, theirs)


def join_duplicates(store: Writer, bucket: str) -> None:
    _join_at_one_place(store, store.resolve(bucket))
    ours = store.bucket(store.resolve(bucket))
    lead, families = store.lead(ours.id), _families(ours)
    cause = store.cause(lead.id) or Cause()
    if not families:
        return
    for other in store.buckets():
        is_akin = bool(families & _families(other))
        may_share_helper = other.cause == ours.cause == "layout" and not other.expected
        if other.id == ours.id or not (is_akin or may_share_helper):
            continue
        theirs = store.lead(store.resolve(other.id))
        pair = lead.finding, cause, theirs.finding, store.cause(theirs.id) or Cause()
        # A bucket of many families is a helper's, and its lead says little about any one of them.
        has_one_entry = family(lead.finding.case.operator) == family(theirs.finding.case.operator)
        has_one_entry |= is_akin and max(len(families), len(_families(other))) <= _MOST_FAMILIES
        if (
            are_one_bug(*pair)
            or (has_one_entry and lack_one_entry_check(*pair))
            or fail_in_one_helper(*pair)
        ):
            store.add_twin(lead, theirs.finding)
