"""Joins a bucket with those that its cause shows to be the same bug."""

from optriage._cause.sameness import are_one_bug
from optriage._cause_classes import Cause
from optriage._schema import family
from optriage._store.records import Bucket
from optriage._store.writer import Writer


def _families(bucket: Bucket) -> set[str]:
    """None for one that is expected, or a check that unrelated operators share."""
    families = set(map(family, bucket.operators))
    shared = bucket.kind == "internal-assert" and len(families) > 2
    return set() if shared or bucket.expected or bucket.cause is None else families


def join_duplicates(store: Writer, bucket: str) -> None:
    ours = store.bucket(store.resolve(bucket))
    lead, families = store.lead(ours.id), _families(ours)
    cause = store.cause(lead.id) or Cause()
    for other in store.buckets() if families else ():
        if other.id != ours.id and families & _families(other):
            theirs = store.lead(store.resolve(other.id))
            if are_one_bug(lead.finding, cause, theirs.finding, store.cause(theirs.id) or Cause()):
                store.add_twin(lead, theirs.finding)
