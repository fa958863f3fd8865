"""What came of one file."""

from typing import NamedTuple

from optriage._store.writer import Recorded


class Reading(NamedTuple):
    recorded: tuple[Recorded, ...] = ()
    note: str = ""  # why there is no bucket, or what it lacks
