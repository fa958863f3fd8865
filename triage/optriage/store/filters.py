"""Picks buckets by what a user asks for."""

from collections.abc import Iterable
from typing import NamedTuple

from optriage.base.text import type_of_device
from optriage.case.schema import catalog_spelling, is_named_by
from optriage.store.records import Bucket


class BucketFilter(NamedTuple):
    """A bucket has to match every field that is set, and any one of a field's values."""

    kinds: tuple[str, ...] = ()
    statuses: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    operators: tuple[str, ...] = ()  # patterns
    causes: tuple[str, ...] = ()
    since: float | None = None
    text: str = ""
    public: bool = False
    ordinary: bool = False

    def of(self, buckets: Iterable[Bucket]) -> list[Bucket]:
        patterns = [catalog_spelling(pattern) for pattern in self.operators]
        words = self.text.lower().split()

        def has_operator(bucket: Bucket) -> bool:
            named = (is_named_by(p, operator) for p in patterns for operator in bucket.operators)
            return any(named) or catalog_spelling(bucket.public or "") in patterns

        def has_device(bucket: Bucket) -> bool:
            types = (type_of_device(device) for device in bucket.devices)
            return not {*bucket.devices, *types}.isdisjoint(self.devices)

        return [
            bucket
            for bucket in buckets
            if (not self.kinds or bucket.kind in self.kinds)
            and (not self.statuses or any(status in self.statuses for status in bucket.statuses))
            and (not self.devices or has_device(bucket))
            and (not patterns or has_operator(bucket))
            and (not self.causes or (bucket.cause or "unknown") in self.causes)
            and (self.since is None or bucket.first_seen >= self.since)
            and (not self.public or bucket.public)
            and (not self.ordinary or bucket.is_ordinary)
            and all(word in bucket.searchable_text.lower() for word in words)
        ]
