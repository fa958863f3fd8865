"""Which detectors each call of a campaign runs under. The journal holds the number of a choice."""

from msgspec.structs import replace

from opfuzz._protocol.messages import Setup
from optriage.evidence.outcome import NO_DETECTORS, Detectors, Setting

_PLACEMENTS = (Detectors(), Detectors(guard="start"), Detectors(guard="freed"), NO_DETECTORS)
_END, _START, FREED, _OFF = range(len(_PLACEMENTS))
SETTINGS: tuple[Setting, ...] = ("side-stream", "other-device", "reserved")
_INSPECTING = len(_PLACEMENTS)  # added to a placement


class DetectorMix:
    def __init__(self, setup: Setup) -> None:
        self.choices = tuple(
            replace(placement, inspect=inspect, checker=setup.options.checker)
            for inspect in (False, True)
            for placement in _PLACEMENTS
        )
        self.guarded = setup.guards
        self.usual = usual = _END if setup.guards else _OFF
        self.thorough = usual + _INSPECTING
        self.auditing, self.auditing_thoroughly = len(self.choices), len(self.choices) + 1
        self.choices += tuple(replace(self.choices[n], audit=True) for n in (usual, self.thorough))
        self.in_setting = {name: len(self.choices) + n for n, name in enumerate(SETTINGS)}
        self.choices += tuple(replace(self.choices[usual], setting=name) for name in SETTINGS)
        # Most strays go past the end. Protecting freed blocks costs two system calls for each, and
        # inspecting costs more calls, though on a real device nothing else sees a stray access.
        rare = [*[_START] * 16, FREED] if setup.guards else []
        is_exact = setup.traits.is_cpu or setup.traits.profile.sees_accesses
        rare += [self.thorough] * (3 if is_exact else 24)
        self.turns = (*rare, *[usual] * (128 - len(rare)))
