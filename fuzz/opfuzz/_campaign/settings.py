"""What a campaign is asked to do."""

import msgspec

from opfuzz._launch.plan import DEFAULT_MEMORY_BYTES
from optriage.evidence.cryptic_rules import Rules


class Settings(msgspec.Struct, frozen=True):
    patterns: tuple[str, ...]
    devices: tuple[str, ...]  # of one type
    seconds: float | None
    calls: int | None
    jobs: int
    seed: int
    triage_seconds: float
    without: tuple[str, ...] = ()
    memory_bytes: int = DEFAULT_MEMORY_BYTES
    rules: Rules = msgspec.field(default_factory=Rules)
    checker: str = ""
    large: bool = False
    # A smoke: it runs the whole corpus before the budget starts, and takes over no other state.
    replays_corpus: bool = False
    repeatable: bool = False  # no clock steers it
