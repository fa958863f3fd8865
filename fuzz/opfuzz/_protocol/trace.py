"""What watching a script gives: how it ended, and its last calls."""

import msgspec

from optriage.case.model import Case


class WatchedCall(msgspec.Struct):
    case: Case
    device: str


class Trace(msgspec.Struct):
    """How a watched script ended, and its last calls, the latest first."""

    status: int
    timed_out: bool
    in_our_code: bool  # it ended while a call was being described
    dispatched: list[WatchedCall]
    written: list[WatchedCall]  # as the script made them, before a composite is taken apart
