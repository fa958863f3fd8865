"""Messages between the supervisor and a worker."""

from typing import Literal, TypeAlias

import msgspec
from msgspec.structs import replace

from opfuzz._native.coverage_plan import CoveragePlan
from opfuzz._protocol.aim import Steering
from opfuzz._protocol.device_traits import DeviceTraits
from opfuzz._protocol.options import WorkerOptions
from optriage.base.log import log
from optriage.case.model import Case, Tensor
from optriage.case.public_spellings import PublicFunction
from optriage.case.schema import Operator
from optriage.environment.loads import Loads
from optriage.evidence.outcome import Detectors, Difference, Outcome, Product, Unjudged
from optriage.finding.model import Environment

Engine: TypeAlias = Literal["atheris", "builtin"]
# What the sketch of a call that returns holds, beside its ending.
Sketches: TypeAlias = Literal["digests", "products", "comparison"]


class _Message(msgspec.Struct, tag=True):
    pass


class Describe(_Message):
    """Asks a new worker what its torch offers. It answers with a Build, and ends."""

    loads: Loads
    device: str
    harness: str | None = None


class Build(_Message):
    """One installed torch, with whatever was loaded into it."""

    environment: Environment
    operators: tuple[Operator, ...]
    loaded_operators: tuple[str, ...]  # those that the loads added
    dtypes: tuple[str, ...]
    libraries: tuple[str, ...]  # the native code that holds the operators
    traits: DeviceTraits
    public: tuple[PublicFunction, ...]
    gpus: tuple[str, ...]  # the types that this torch was built for
    identity: str  # of its code, loads included; the same on every machine that has that code
    devices: int  # how many of the type under test there are
    harness_patterns: tuple[str, ...] = ()
    harness_seeds: tuple[Case, ...] = ()

    def with_loads(self, loads: Loads) -> "Build":
        return replace(self, environment=replace(self.environment, load_texts=loads.stored))


class Setup(_Message):
    loads: Loads
    device: str
    traits: DeviceTraits
    dtypes: tuple[str, ...]
    engine: Engine
    guards: bool
    coverage: CoveragePlan | None
    options: WorkerOptions

    def on_cpu(self) -> "Setup":
        """Returns the setup of a process that reruns the CPU's side, and starts no device."""
        return replace(
            self, device="cpu", traits=replace(self.traits, type="cpu", keeps_spare=False)
        )

    @property
    def parks(self) -> bool:
        """Whether a fault stops only its thread, so that the process may go on."""
        return "parking" not in self.options.without and not self.traits.sanitized

    def ends_after(self, order: "Slice | Rerun") -> bool:
        """Whether the order gets a process of its own. One that was slow to start is used again."""
        return isinstance(order, Rerun) and order.fresh and not self.traits.restarts_slowly

    @property
    def patience_seconds(self) -> float:
        """How long to wait for a worker's parent, which itself enforces the limits of calls."""
        quick = self.traits.is_cpu and self.traits.start == "fork" and not self.options.large
        return 300 if quick else 1200  # a call may warm up, a device start, or a case be large


class Spawned(_Message):
    """Makes a new process the child of a worker, as a fork would be."""

    setup: Setup
    journal: int  # inherited files
    crash_report: int


class CarryOn(_Message):
    """Has a new thread take over from a parked one."""


class ReleaseDevice(_Message):
    """Asks a worker to leave the device to a script, if it takes only one process."""


class Ready(_Message):
    missing: list[str]  # detectors that turned out not to work, each with the reason


class Refusal(_Message):
    message: str
    bad_input: bool


class Example(_Message):
    """A valid call with the form of its results, for the operator's siblings to start from."""

    case: bytes
    results: list[Tensor]


class Climb(_Message):
    """The leads for a slice that only looks for an operator's first valid call."""

    examples: list[Example]
    deaths: list[tuple[bytes, str]]  # its latest, each with the argument that was overrun
    death_count: int
    asks_fake: bool  # false once the fake kernel may have killed a process


class Slice(_Message):
    """A short stretch of fuzzing one operator."""

    operator: Operator
    accepted: list[bytes]  # packed parent cases
    rejected: list[bytes]
    untried: list[bytes]  # to be run as they are, before any mutation
    relatives: list[bytes]  # valid and failing cases of related operators, to be carried over
    makers: dict[str, list[bytes]]  # as Rng.makers
    known_faults: list[int]
    avoid: dict[int, int]  # moves that led to a known death or a slow call, and how often
    seed: int
    seconds: float
    calls: int
    quotes_errors: bool = False  # each call that is rejected comes back as a Rejection
    climb: Climb | None = None
    gives_examples: bool = False  # its first valid calls come back as Examples too
    audits: bool = False  # it varies the `accepted` cases for the audits, and keeps none
    steering: Steering | None = None
    sketches: bool = False  # each call comes back as a Sketch of its ending


class Exported(msgspec.Struct, frozen=True):
    """One product of a call, for another build to compare with."""

    product: Product
    dtype: str = ""  # empty where it is neither a tensor nor a number
    shape: tuple[int, ...] = ()
    data: bytes | None = None  # its dense elements, unless they are too many or cannot be read
    data_dtype: str = ""
    made_dense: Literal["", "to_dense", "to_padded_tensor", "dequantize"] = ""


class Sketch(_Message):
    """What a call did, to be held against the same call in another build."""

    case: bytes
    ending: Literal["returned", "raised", "asserted", "faulted", "timed-out", "unknown"]
    digest: str = ""  # of its products, or of the check that raised
    products: list[Exported] | None = None
    sign: Difference | Unjudged | None = None  # of another build's products against its own


class Rerun(_Message):
    """Without cases, it asks whether the device still answers."""

    cases: list[bytes]
    detectors: Detectors
    fresh: bool
    seconds: float
    on_cpu: bool
    surveys: bool = False  # it records coverage, and each case that runs comes back as Kept
    asks_reference: bool = False
    traces: bool = False
    each: bool = False  # the cases are trials of their own, and come back as Ran, up to a fault
    sketches: Sketches | None = None  # each case comes back as a Sketch
    foreign: list[Exported] = []  # what another build gave, for a comparison

    @property
    def audits(self) -> bool:
        return self.detectors.audit


class Kept(_Message):
    """A case that reached something new."""

    case: bytes
    error: int | None  # identifies the error it raised; None if the call was accepted
    new_blocks: bool


class Reached(_Message):
    """A call that has executed code which the campaign is aimed at."""

    marks: tuple[int, ...]
    parent: bytes | None = None  # its case, if that is fit to have offspring
    is_accepted: bool = False


class Incident(_Message):
    """An outcome to be judged, with the latest cases of its process. The last one caused it."""

    cases: list[bytes]
    detectors: Detectors
    outcome: Outcome
    moves: tuple[int, ...] = ()  # the mutations that made the case


class Ran(_Message):
    """The outcome of the next case of a rerun of each. Incidents are of the one after the last."""

    outcome: Outcome


class SlowMoves(_Message):
    moves: tuple[int, ...]


class Gap(_Message):
    """What an operator lacks: support on the device, a derivative or a fake kernel."""

    message: str


class Voided(_Message):
    """A call that could not be simulated."""

    reason: str


class Uncompared(_Message):
    """A call that an observer has looked at, and could not judge."""

    reason: str


class Rejection(_Message):
    error: int  # identifies the check
    message: str


class OwnFault(_Message):
    """An exception in opfuzz's own code."""

    summary: str
    detail: str

    def logged(self) -> str:
        """Logs it and returns its summary, for where there is no store to record it in."""
        log.error("opfuzz itself failed: %s\n%s", self.summary, self.detail)
        return self.summary


class DeviceUnresponsive(_Message):
    """The device would not start, or no longer answers."""

    reason: str


class Missing(_Message):
    """A part that has turned out not to work, with the reason."""

    part: str


Note: TypeAlias = (
    Kept
    | Reached
    | Example
    | Incident
    | Ran
    | Sketch
    | SlowMoves
    | Gap
    | Voided
    | Uncompared
    | Rejection
    | OwnFault
    | DeviceUnresponsive
    | Missing
)


class Reply(_Message):
    """The answer to a Slice or a Rerun."""

    calls: int
    accepted: int
    notes: list[Note]
    # The worker's time: for making cases and calls, for a call that it gave up on, and in all.
    call_seconds: float = 0.0
    timeout_seconds: float = 0.0
    seconds: float = 0.0
    waited_seconds: float = 0.0  # for a process to start
    restart_seconds: float = 0.0  # what a start takes, if the order has cost a process
    carried_on: bool = False  # a fault has cost only a thread
    large_calls: int = 0  # those that crossed the size which --large is about
    reaching: int = 0  # those that executed code which the campaign is aimed at
    unbuilt: int = 0  # those that were not made, for want of their arguments
    distinct: int = 0  # those whose case was new to the worker
    skipped: int = 0  # cases that were not run, since they had been; these are no calls
    # By check: the calls for which it came to a verdict, and those for which it could not.
    checks_ran: dict[str, int] = {}
    checks_unjudged: dict[str, int] = {}

    @property
    def voided(self) -> list[str]:
        """The reason for each of its calls that is void."""
        return [note.reason for note in self.notes if isinstance(note, Voided)]


Message: TypeAlias = (
    Describe
    | Build
    | Setup
    | Spawned
    | CarryOn
    | ReleaseDevice
    | Ready
    | Refusal
    | Slice
    | Rerun
    | Reply
)
