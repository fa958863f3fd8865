"""Buckets by their class of cause, since one kind of check mends a whole class."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from optriage.base.text import count
from optriage.case.schema import base_name
from optriage.finding.cause import CauseClass
from optriage.store.records import Bucket

_NOT_LOOKED_FOR = "not looked for yet"
_NAMED_OPERATORS = 4

FIXES: dict[CauseClass, str] = {
    "empty tensor": "Reject a tensor with no elements, or return early for one.",
    "shapes disagree": "Check that the sizes of the arguments agree.",
    "rank": "Check the number of dimensions.",
    "dim range": "Wrap each dim, and reject one that is repeated or out of range.",
    "index value": "Check each index against the size that it indexes.",
    "zero or negative parameter": "Check that the number is positive.",
    "overflow": "Bound the number, or compute with a check for overflow.",
    "dtype": "Check the dtypes, or dispatch on each of them.",
    "device": "Check that all tensors are on one device.",
    "list length": "Check the length of the list.",
    "layout": "Honour the strides and layout, make a contiguous copy, or reject it.",
    "aliasing": "Reject arguments that share memory, or copy one.",
    "size": "Mend the kernel's loop for sizes that its blocks do not divide.",
    "special value": "Handle zero, negative numbers, limits, NaN and infinity.",
    "any input": "Mend the kernel itself, as no check of an argument will do.",
}


def by_cause(buckets: Iterable[Bucket]) -> dict[str, list[Bucket]]:
    """Groups buckets by their class of cause, the largest class first."""
    groups = defaultdict(list)
    for bucket in buckets:
        groups[bucket.cause or _NOT_LOOKED_FOR].append(bucket)
    last = "unknown", _NOT_LOOKED_FOR
    return dict(sorted(groups.items(), key=lambda item: (item[0] in last, -len(item[1]), item[0])))


def call_of(bucket: Bucket) -> str:
    return bucket.public_text or next(map(base_name, bucket.operators), "(from a log)")


def class_summary(buckets: Sequence[Bucket]) -> list[str]:
    """Writes two lines for each class that has a fix: the check to add, and where."""
    lines = []
    for members in by_cause(bucket for bucket in buckets if not bucket.is_settled).values():
        if (name := members[0].cause) and name in FIXES:
            calls = list(dict.fromkeys(map(call_of, members)))
            more = len(calls) - _NAMED_OPERATORS
            where = ", ".join(calls[:_NAMED_OPERATORS]) + (f" and {more} more" if more > 0 else "")
            lines += [f"{name} ({count(len(members), 'bucket')}): {FIXES[name]}", f"    {where}"]
    return lines
