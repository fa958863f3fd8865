"""What a campaign is asked to do. The command line's options have the same names."""

import msgspec

from opfuzz._protocol.options import WorkerOptions


class Settings(WorkerOptions, frozen=True, kw_only=True):
    patterns: tuple[str, ...] = ()
    reaching: tuple[str, ...] = ()
    changed: str | None = None
    devices: tuple[str, ...] = ("cpu",)  # of one type
    seconds: float | None = None
    calls: int | None = None
    jobs: int = 1
    triage_seconds: float = 0.0
    against: str = ""  # the other build's interpreter
    against_loads: tuple[str, ...] = ()
    # A smoke runs the whole corpus before its budget starts, and takes over no other state.
    is_smoke: bool = msgspec.field(default=False, name="replays_corpus")
