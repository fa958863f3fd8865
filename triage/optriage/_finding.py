"""A finding: one observed fault, never changed afterwards."""

from typing import Literal, TypeAlias, get_args

import msgspec

from optriage._case import Case
from optriage._outcome import Detectors, Outcome
from optriage._tree import path_text

# Worst first.
Kind: TypeAlias = Literal["memory", "crash", "hang", "internal-assert"]
KINDS: tuple[Kind, ...] = get_args(Kind)

# How a script shows a finding.
# plain: fails as it is. guarded: protects the overrun argument itself. opfuzz: needs `replay`.
Form: TypeAlias = Literal["plain", "guarded", "opfuzz"]


class Finding(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Kind
    cases: tuple[Case, ...]  # the one that failed, after those that ran before it in its process
    device: str
    detectors: Detectors
    outcome: Outcome

    @property
    def case(self) -> Case:
        return self.cases[-1]

    @property
    def argument(self) -> str:
        """The argument that was overrun, or an empty string."""
        overrun = self.outcome.overrun
        return path_text(overrun.argument) if overrun and overrun.argument else ""


class Environment(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where findings were made."""

    torch: str
    torch_commit: str
    python: str
    platform: str
    cpu_capability: str
    opfuzz: str
    loads: tuple[str, ...] = ()
