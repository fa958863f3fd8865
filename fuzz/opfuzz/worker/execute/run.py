"""One case as it is run: its call, and all that has been observed of it so far."""

from collections.abc import Container, Mapping
from types import MappingProxyType
from typing import Any

from opfuzz._protocol.messages import Incident
from opfuzz.worker.call.caller import Attempt
from optriage.case.model import Case
from optriage.evidence.outcome import Detectors, Observation


class Run:
    attempt: Attempt
    on_cpu: Attempt | None = None  # on a device: the same call on the CPU, where that was made
    observations: tuple[Observation, ...] = ()
    suspicious = False  # the checks should judge it, whatever its error
    has_fault = False  # the device has reported one, so its results are nothing to go by
    has_values = True  # false on a device that computes none, or has skipped a kernel
    asks_reference = False  # a user's reference gets the call even if the operator rejects it
    voided = ""  # why it could not be simulated
    digests: tuple[str, ...] = ()  # of the results of an inspected call on the CPU
    variant_faults: tuple[Incident, ...] = ()  # that a device has survived
    audited: Any = None  # the call as the audits share it
    broken: frozenset[str] = frozenset()  # the topics on which an audit's rule has failed
    known_rules: Container[str] = ()  # broken ones that need not be reported again
    lacking_rules: Container[str] = ()  # those that have kept meeting a gap
    gaps: Mapping[str, str] = MappingProxyType({})  # what the operator lacks, by rule

    def __init__(self, case: Case, packed: bytes, detectors: Detectors) -> None:
        self.case, self.packed, self.detectors = case, packed, detectors

    def note(self, *observations: Observation | None) -> None:
        self.observations += tuple(filter(None, observations))

    @property
    def returned(self) -> bool:
        return self.attempt.error is None
