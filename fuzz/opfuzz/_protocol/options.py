"""What a user has chosen about how workers run cases."""

import os

import msgspec

from opfuzz._protocol.aim import Aim
from optriage.evidence.cryptic_rules import Rules

PARTS = (
    "seeds", "atheris", "coverage", "guards", "runtime", "fork", "kernels", "spares", "parking",
    "checker",
)  # fmt: skip
DEFAULT_MEMORY_BYTES = 2 << 30


def usual_memory(large: bool) -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return physical * 3 // 4 if large else DEFAULT_MEMORY_BYTES


class WorkerOptions(msgspec.Struct, frozen=True, kw_only=True):
    seed: int = 0
    without: tuple[str, ...] = ()  # the PARTS to leave out
    memory_bytes: int = DEFAULT_MEMORY_BYTES
    rules: Rules = msgspec.field(default_factory=Rules)
    checks_off: tuple[str, ...] = ()
    checker: str = ""  # that fuzzing runs under
    large: bool = False
    repeatable: bool = False  # the time that calls take steers nothing
    aim: Aim | None = None

    @property
    def large_elements(self) -> int:
        """What `--large` has tensors cross; 0 without it."""
        return 2**31 if self.large else 0
