"""What a child keeps from one slice to the next."""

from typing import NamedTuple

from opfuzz._generation.rng import Rng
from opfuzz._protocol.messages import Setup
from opfuzz.worker.execute.inspector import Inspector
from opfuzz.worker.fuzzing.detector_mix import DetectorMix
from opfuzz.worker.fuzzing.repeats import Repeats


class Workbench(NamedTuple):
    setup: Setup
    mix: DetectorMix
    rng: Rng
    inspector: Inspector
    repeats: Repeats
