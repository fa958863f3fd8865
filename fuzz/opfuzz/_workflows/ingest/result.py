"""What came of one file."""

from typing import NamedTuple

from optriage.store.writer import Recorded


class IngestResult(NamedTuple):
    recorded: tuple[Recorded, ...] = ()
    note: str = ""  # why there is no bucket, or what it lacks
