"""Plans the cases of a slice, a batch at a time."""

from typing import TypeAlias

from opfuzz._generation.breeder import NO_MOVE, Breeder
from opfuzz._generation.device_moves import enlarge, misalign, misplace, neighbour, regrow
from opfuzz._generation.limit_moves import past_a_limit
from opfuzz._generation.pools import MOST_CASE_BYTES
from opfuzz._generation.rng import Rng
from opfuzz._protocol.messages import Setup
from optriage.case.codec import pack, unpack_case
from optriage.case.model import Case
from optriage.case.schema import Operator, is_torchs
from optriage.case.tree import total_elements
from optriage.evidence.outcome import Setting

# Why a case is run. Up to ASIDE it gets any detectors, and from INSPECT on it is inspected.
# One that is run ASIDE never has offspring.
EXPLORE, ASIDE, WATCH_FREED, INSPECT, PARENT, NEW_PARENT = range(6)
# These are run aside too, each in a setting of the simulated GPU.
SETTING_OF: dict[int, Setting] = {-1: "side-stream", -2: "other-device", -3: "reserved"}
_RESERVED = -3
# A case, packed too, the first and last move that made it, and why it is run.
Planned: TypeAlias = tuple[Case, bytes, int, int, int]

# Mutating and calling are each faster while their own code stays in the CPU's cache.
_BATCH = 24
_MISPLACED_SHARE, _REGROWN_SHARE, _MISALIGNED_SHARE, _PAIRED_SHARE = 0.08, 0.08, 0.03, 0.15
# A call needs room for its arguments and results on both sides, and for a copy to take slices of.
_LARGE_CASE_SHARE_OF_MEMORY = 1 / 5
_TRIES_TO_ENLARGE, _TRIES_TO_GROW = 20, 4
_SETTING_SHARE, _SETTING_SHARE_OF_TORCHS = 0.1, 0.025


class Planner:
    def __init__(
        self, operator: Operator, untried: list[bytes], setup: Setup, rng: Rng, breeder: Breeder
    ) -> None:
        self._operator, self._untried = operator, untried[::-1]
        self._setup, self._rng, self.breeder = setup, rng, breeder
        self._on_device = not setup.traits.is_cpu and setup.traits.has_values
        share = _SETTING_SHARE_OF_TORCHS if is_torchs(operator.name) else _SETTING_SHARE
        self._setting_share = share if setup.traits.profile.sees_accesses else 0

    def batch(self, offered: Case | None) -> list[Planned]:
        breeder = self.breeder
        batch: list[Planned] = []
        while self._untried and len(batch) < _BATCH:
            packed = self._untried.pop()
            batch.append((unpack_case(packed), packed, NO_MOVE, NO_MOVE, INSPECT))
        if not batch and self._setup.options.large_elements and (large := self._large_case()):
            return [(large, pack(large), NO_MOVE, NO_MOVE, ASIDE)]
        # Without a valid call yet, each case builds on the error of the one before.
        while len(batch) < (_BATCH if breeder.accepted and not breeder.repairing else 1):
            case = breeder.breed(offered)
            if len(packed := pack(case)) <= MOST_CASE_BYTES:
                batch.append((case, packed, breeder.first_move, breeder.last_move, EXPLORE))
                if self._on_device and (sequel := self._sequel(case)):
                    batch.append(
                        (sequel, pack(sequel), breeder.first_move, breeder.last_move, ASIDE)
                    )
                if (
                    breeder.accepted
                    and self._setting_share
                    and self._rng.random() < self._setting_share
                ):
                    batch += self._in_a_setting(case)
        return batch

    def _in_a_setting(self, bred: Case) -> list[Planned]:
        rng = self._rng
        purpose = _RESERVED if rng.random() < 0.6 else rng.pick([*SETTING_OF])
        parents = (rng.pick(self.breeder.accepted) for _ in range(_TRIES_TO_GROW))
        # An empty call launches nothing, and may be the only kind that was kept.
        valid = (one if total_elements(one) else bred for one in parents)
        cases = (past_a_limit(rng, one) if purpose == _RESERVED else one for one in valid)
        case = next(filter(None, cases), None)
        # Only a failure is of interest, and the backward pass has kernels of its own.
        case = case and ((rng.random() < 0.2 and self.breeder.with_backward(case)) or case)
        return [(case, pack(case), NO_MOVE, NO_MOVE, purpose)] if case else []

    def _sequel(self, case: Case) -> Case | None:
        rng, valid, luck = self._rng, self.breeder.accepted, self._rng.random()
        if luck < _MISPLACED_SHARE:
            return misplace(rng, rng.pick(valid) if valid else case, self._operator)
        if valid and luck < _MISPLACED_SHARE + _REGROWN_SHARE:
            return regrow(rng, rng.pick(valid))
        if valid and luck < _MISPLACED_SHARE + _REGROWN_SHARE + _MISALIGNED_SHARE:
            return misalign(rng, rng.pick(valid))
        return neighbour(rng, case, self._operator) if luck > 1 - _PAIRED_SHARE else None

    def _large_case(self) -> Case | None:
        rng, valid, setup = self._rng, self.breeder.accepted, self._setup
        most_bytes = int(setup.options.memory_bytes * _LARGE_CASE_SHARE_OF_MEMORY)
        tries = range(_TRIES_TO_ENLARGE if valid else 0)
        cases = (
            enlarge(rng, rng.pick(valid), setup.options.large_elements, most_bytes) for _ in tries
        )
        return next(filter(None, cases), None)
