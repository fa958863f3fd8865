"""Runs the planted faults of native/ops/faults.py, to learn which of a device's detectors work."""

from collections.abc import Iterator
from typing import NamedTuple

from opfuzz._jobs.job import Job
from opfuzz._workflows.doctor.conformance import Diagnosis
from optriage.base.text import shorten
from optriage.case.model import Case, Tensor
from optriage.checks import check_of
from optriage.evidence.outcome import Detectors
from optriage.finding.runner import Trial
from optriage.oracle.judging import sentence

_DATA = Tensor("float32", (4,), (1.0, 2.0, 3.0, 4.0))
_SECONDS = 60  # the first call compiles the kernels


class _Probe(NamedTuple):
    detector: str
    operator: str
    position: int
    evidence: str  # the rule that is broken, or the place of an overrun
    devices: tuple[str, ...] = ()  # or any
    checker: str = ""


_PROBES = (
    _Probe("comparison", "read_at", 1, "value"),
    _Probe("margins (read)", "read_at", 4, "stray-read"),
    _Probe("margins (write)", "write_at", 4, "stray-write"),
    _Probe("bounds (read)", "read_at", 4, "bad-access", ("cudasim",)),
    _Probe("bounds (write)", "write_at", 4, "bad-access", ("cudasim",)),
    _Probe("host access", "read_on_host", 0, "device", ("cudasim",)),
    _Probe("illegal address", "write_at", 1 << 40, "bad-access", ("cuda", "cudasim")),
    _Probe("device assert", "assert_on", 1, "assert", ("cuda", "cudasim")),
    _Probe("memcheck", "write_at", 4, "bad-access", ("cuda",), "memcheck"),
    _Probe("initcheck", "read_unset", 0, "uninitialized", ("cuda",), "initcheck"),
    _Probe("racecheck", "race", 0, "race", ("cuda",), "racecheck"),
    _Probe("shader validation", "write_at", 1 << 24, "bad-access", ("mps",), "validation"),
    _Probe("libgmalloc", "overrun_host", 1, "bad-access", ("mps",), "gmalloc"),
)


def _tried(job: Job, probe: _Probe) -> Diagnosis:
    if probe.checker and (missing := job.setup.traits.checkers[probe.checker].missing):
        return Diagnosis(probe.detector, False, missing)
    case = Case(f"faults::{probe.operator}", {"data": _DATA, "index": probe.position})
    detectors = Detectors(inspect=probe.evidence.startswith("stray"), checker=probe.checker)
    outcome, findings = job.run(Trial((case,), detectors, seconds=_SECONDS))
    for found in findings:
        overrun = found.outcome.access.overrun
        if probe.evidence in (check_of(found).rule(found), overrun and overrun.place):
            return Diagnosis(probe.detector, True, shorten(sentence(found), 110))
    instead = sentence(findings[0]) if findings else outcome.message or "nothing was seen"
    return Diagnosis(probe.detector, False, f"missed a planted fault: {shorten(instead, 110)}")


def planted_faults(job: Job) -> Iterator[Diagnosis]:
    traits = job.setup.traits
    if traits.profile.simulated:
        yield Diagnosis(
            "kernels", not traits.without_kernels, traits.without_kernels or "torch has their PTX"
        )
    if traits.has_values and not traits.is_cpu:
        for probe in _PROBES:
            needless = traits.profile.simulated and probe.detector.startswith("margins")
            if traits.type in (probe.devices or (traits.type,)) and not needless:
                yield _tried(job, probe)
