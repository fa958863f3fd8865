"""What the store hands out."""

from typing import Any, Literal, NamedTuple, TypeAlias

import msgspec

from optriage._finding import Finding, Form, Kind

# observed: as a worker met it. isolated: with the earlier calls that it needs. minimized.
Step: TypeAlias = Literal["observed", "isolated", "minimized"]
Status: TypeAlias = Literal["new", "confirmed", "flaky"]


class StoredFinding(NamedTuple):
    id: str
    bucket: str
    step: Step
    origin: str | None  # the finding that it was derived from
    environment: str
    found: float
    finding: Finding
    tries: int
    reproduced: int
    confirmed: bool


class StoredReproducer(NamedTuple):
    finding: str
    form: Form
    script: str
    verified: bool
    minimize_seconds: float
    shows_when_aligned: bool | None


class Bucket(msgspec.Struct):
    """One row of `opfuzz list --json`."""

    id: str
    kind: Kind
    detail: str | None
    title: str
    status: Status
    operators: list[str]
    confirmed_operators: list[str]
    devices: list[str]
    hits: int
    tries: int
    reproduced: int
    minimized: bool
    script: Form | None
    verified: bool
    expected: bool
    expected_because: str | None
    frames: list[str]
    first_seen: float
    last_seen: float
    public: str | None = None  # not determined by this version
    cause: str | None = None  # likewise

    @property
    def listed_by_default(self) -> bool:
        """A fault that no rerun showed may be blamed on the wrong call."""
        return not self.expected and not (self.status == "flaky" and not self.reproduced)


class SupportGap(msgspec.Struct):
    """A device's refusal of a call that the CPU accepts, naming what it does not support."""

    device: str
    message: str


class OwnFault(msgspec.Struct):
    """A failure of opfuzz itself."""

    summary: str
    detail: str
    hits: int


class Stats(msgspec.Struct):
    """`opfuzz stats --json`: totals over the campaigns of one database."""

    calls: int
    accepted: int
    calls_per_second: float
    overloads_called: int
    overloads_accepted: int
    blocks: int
    restarts: int
    corpus: int
    buckets: dict[str, int]
    crashing_operators: int
    faulting_functions: int
    scripts: dict[str, int]
    median_minimize_seconds: float | None
    own_faults: list[OwnFault]
    campaigns: list[dict[str, Any]]
