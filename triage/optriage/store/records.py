"""What the store hands out."""

from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import msgspec

from optriage.base.text import shorten
from optriage.case.schema import base_name
from optriage.finding.cause import CauseClass
from optriage.finding.model import Change, Finding, Form, Kind

# observed: as a worker met it. isolated: with the earlier calls that it needs. minimized.
# logged: read from a log, so that there is no call to run.
Step: TypeAlias = Literal["observed", "isolated", "minimized", "logged"]
Observed: TypeAlias = Literal["new", "confirmed", "flaky", "fixed", "regressed"]
Decided: TypeAlias = Literal["reported", "ignored"]
Action: TypeAlias = Literal[
    "reported", "ignored", "open", "note", "join", "split", "split-operator", "split-argument"
]
# Worst first.
RecheckResult: TypeAlias = Literal["same fault", "different fault", "could not run", "passes"]
RESULTS: tuple[RecheckResult, ...] = get_args(RecheckResult)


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
    root: str  # the first of its line of origins


class StoredReproducer(NamedTuple):
    finding: str
    form: Form
    script: str
    verified: bool
    minimize_seconds: float
    shows_when_aligned: bool | None


class Decision(msgspec.Struct, frozen=True):
    """It holds for every bucket that has one of `findings`, however those are regrouped."""

    time: float
    action: Action
    values: tuple[str, ...]  # a URL, a note, or the operators or arguments that are split off
    findings: tuple[str, ...]


class Recheck(NamedTuple):
    time: float
    torch: str
    result: RecheckResult
    detail: str


class GpuReplay(NamedTuple):
    hardware: str
    result: RecheckResult
    detail: str


class Bucket(msgspec.Struct):
    """One row of `opfuzz list --json`."""

    id: str
    kind: Kind
    detail: str | None
    title: str
    description: str
    status: Observed | Decided  # the one of the next two that says more
    observed: Observed
    decided: Decided | None
    url: str | None
    notes: list[str]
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
    public: str | None
    cause: CauseClass | None  # None until it has been looked for
    cause_text: str | None
    simulated: bool = False  # no real device has shown it
    check: str = ""  # that found its worst finding
    rule: str = ""  # of that check
    # What is not ordinary about its arguments, if anything. Only an older file stores None.
    oddity: str | None = None
    change: Change | None = None  # for a difference that --against has found

    @property
    def listed_by_default(self) -> bool:
        """A fault that no rerun showed may be blamed on the wrong call."""
        unproven = self.observed == "flaky" and not self.reproduced
        return not (self.expected or unproven or self.decided == "ignored")

    @property
    def is_settled(self) -> bool:
        """Whether it needs no more work."""
        return self.expected or self.status in ("fixed", "ignored")

    @property
    def is_ordinary(self) -> bool:
        """Whether someone could meet it by mistake."""
        return self.public is not None and not self.oddity

    @property
    def is_confirmed(self) -> bool:
        return self.observed in ("confirmed", "regressed")

    @property
    def kind_text(self) -> str:
        return f"{self.kind} ({self.detail})" if self.detail else self.kind

    @property
    def statuses(self) -> list[str]:
        return [*filter(None, (self.observed, self.decided, "expected" if self.expected else ""))]

    @property
    def status_text(self) -> str:
        status = "expected" if self.expected else self.status
        return f"{status}, simulated" if self.simulated else status

    @property
    def operators_text(self) -> str:
        first, *others = dict.fromkeys(map(base_name, self.operators)) or ["(from a log)"]
        return shorten(first, 48) + (f" +{len(others)}" if others else "")

    @property
    def public_text(self) -> str:
        return (self.public or "").replace("torch.nn.functional.", "F.")

    @property
    def searchable_text(self) -> str:
        said = self.title, self.description, self.cause_text, self.public, self.url, self.check
        return " ".join([*filter(None, said), *self.operators, *self.frames, *self.notes])


class Progress(NamedTuple):
    campaign: str
    started: float
    seconds: float  # into its campaign
    blocks: int


class SupportGap(msgspec.Struct):
    """A device's refusal of a call that the CPU accepts, naming what it does not support."""

    device: str
    message: str


# Calls that could not be simulated, and those whose values could not be compared.
UnjudgedSort: TypeAlias = Literal["voided", "uncompared"]


class UnjudgedCalls(msgspec.Struct):
    """Calls of one operator that left no verdict, for one reason."""

    reason: str
    calls: int


class CheckCalls(msgspec.Struct):
    """How often a check came to a verdict, skipped a call, and looked but could not tell."""

    ran: int
    skipped: int
    unjudged: int

    def __str__(self) -> str:
        return f"{self.ran:,}/{self.skipped:,}/{self.unjudged:,}"


class StoredOwnFault(msgspec.Struct):
    """A failure of opfuzz itself."""

    summary: str
    detail: str
    hits: int


class Stats(msgspec.Struct):
    """`opfuzz stats --json`: totals over the campaigns of one database."""

    calls: int
    accepted: int
    voided: dict[str, int]  # by reason. They are among the calls, but not in their rate.
    uncompared: dict[str, int]  # by reason
    calls_per_second: float
    overloads_called: int
    overloads_accepted: int
    blocks: int  # on the latest campaign's torch
    time_spent: dict[str, float]  # the jobs' seconds, by what they went on
    restarts: int
    corpus: int
    buckets: dict[str, int]
    crashing_operators: int
    faulting_functions: int
    public_buckets: int
    causes: dict[str, int]
    scripts: dict[str, int]
    median_minimize_seconds: float | None
    own_faults: list[StoredOwnFault]
    campaigns: list[dict[str, Any]]
    checks: dict[str, CheckCalls]
