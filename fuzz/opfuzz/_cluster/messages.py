"""What the supervisor asks of a Dask worker, and what it answers. Each is one task."""

from typing import TypeAlias

import msgspec

from opfuzz._campaign.settings import Settings
from opfuzz._jobs.job import SliceResult
from opfuzz._protocol.messages import Build, Kept, OwnFault, Setup, Slice
from optriage.environment.loads import Loads
from optriage.evidence.outcome import Detectors
from optriage.finding.runner import ScriptRun, Trial, Verdict


class _Message(msgspec.Struct, tag=True):
    pass


class LoadFiles(msgspec.Struct):
    """The files of one load, by their paths within its folder."""

    source: str
    files: dict[str, bytes]


class Introduce(_Message):
    loads: Loads
    files: list[LoadFiles]
    own_operators: str  # the supervisor's folder of those that come with opfuzz
    device_type: str


class Introduced(_Message):
    build: Build
    place: str  # the same for Dask workers that see the same devices


class Start(_Message):
    build: Build  # with the schemas that the supervisor has given to targets
    settings: Settings


class Started(_Message):
    setup: Setup
    missing: list[str]
    has_runtime: bool


class Fuzz(_Message):
    orders: list[Slice]
    seconds: float
    new_blocks: bytes  # uint32 places in the map, which others have reached


class Fuzzed(_Message):
    results: list[SliceResult]
    new_blocks: bytes


class RunTrial(_Message):
    trial: Trial


class RanTrial(_Message):
    verdict: Verdict


class RunScript(_Message):
    script: str
    under: Detectors | None
    other_heap: bool


class RanScript(_Message):
    run: ScriptRun


class Survey(_Message):
    cases: list[bytes] | None  # None ends it


class Surveyed(_Message):
    results: list[Kept]


class Failed(_Message):
    message: str
    bad_input: bool = False


Request: TypeAlias = Introduce | Start | Fuzz | RunTrial | RunScript | Survey
Answer: TypeAlias = Introduced | Started | Fuzzed | RanTrial | RanScript | Surveyed | Failed

decode_request = msgspec.msgpack.Decoder(Request).decode
decode_answer = msgspec.msgpack.Decoder(tuple[Answer, list[OwnFault]]).decode
