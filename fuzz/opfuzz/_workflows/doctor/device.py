"""Runs the planted faults of native/ops/faults.py, to learn which of a device's detectors work."""

from collections.abc import Iterator
from typing import NamedTuple

from opfuzz._jobs.job import Job
from opfuzz._workflows.doctor.diagnosis import Diagnosis, failure
from optriage.base.text import shorten
from optriage.case.model import Case, Tensor
from optriage.checks import check_of
from optriage.environment.devices import CUDA_ON_CUDASIM
from optriage.evidence.error_messages import is_out_of_memory
from optriage.evidence.outcome import Detectors, Outcome
from optriage.finding.runner import Trial, Verdict
from optriage.oracle.judging import sentence

_DATA = Tensor("float32", (4,), (1.0, 2.0, 3.0, 4.0))
_SECONDS = 60  # the first call compiles the kernels
_DETAIL_CHARACTERS = 110
_CANNOT_PLANT = "MachineLacks: "  # how an error of that class of faults.py starts
_CUDA, _FAR_AWAY = ("cuda", CUDA_ON_CUDASIM), 1 << 40


class _Probe(NamedTuple):
    detector: str
    operator: str
    position: int
    evidence: str  # the rule that is broken, or the place of an overrun
    devices: tuple[str, ...] = ()  # or any that does not see each access
    checker: str = ""
    on_request: bool = False


_PROBES = (
    _Probe("comparison", "read_view", 1, "value"),
    _Probe("comparison", "read_at", 1, "value", ("cudasim",)),  # torch may have no PTX
    _Probe("margins (read)", "read_view", 4, "stray-read"),
    _Probe("margins (write)", "write_view", 4, "stray-write"),
    _Probe("bounds (read)", "read_at", 4, "bad-access", ("cudasim",)),
    _Probe("bounds (write)", "write_at", 4, "bad-access", ("cudasim",)),
    _Probe("host access", "read_on_host", 0, "device", ("cudasim",)),
    _Probe("host overrun", "overrun_host", 0, "after", ("mps", "lab")),
    _Probe("illegal address", "write_at", _FAR_AWAY, "bad-access", (*_CUDA, "cudasim")),
    _Probe("device assert", "assert_on", 1, "assert", (*_CUDA, "cudasim")),
    _Probe("memcheck", "write_at", 4, "bad-access", _CUDA, "memcheck"),
    _Probe("initcheck", "read_unset", 0, "uninitialized", _CUDA, "initcheck"),
    _Probe("racecheck", "race", 0, "race", _CUDA, "racecheck"),
    _Probe("shader validation", "write_at", 1 << 24, "bad-access", ("mps",), "validation"),
    # It gives each of torch's 400,000 heap blocks a page, which makes 6 GiB on Apple silicon.
    _Probe("libgmalloc", "overrun_host", 0, "bad-access", ("mps",), "gmalloc", on_request=True),
)


def _run(job: Job, operator: str, index: int, detectors: Detectors, fresh: bool = True) -> Verdict:
    case = Case(f"faults::{operator}", {"data": _DATA, "index": index})
    return job.run(Trial((case,), detectors, fresh, seconds=_SECONDS))


def _why_untried(job: Job, probe: _Probe, requested: str) -> str:
    traits = job.setup.traits
    if probe.checker and (missing := traits.checkers[probe.checker].missing):
        return missing
    if probe.on_request and probe.checker != requested:
        return f"it takes several GiB, so it is tried only with --checker {probe.checker}"
    if probe.evidence == "after" and not (job.setup.guards and traits.guards_host):
        return "there are no guard pages during the device's calls"
    return ""


def _what_it_lacks(outcome: Outcome, checker: str = "") -> str:
    """Says why the machine could not even run a planted fault, if that is so."""
    if outcome.message.startswith(_CANNOT_PLANT):
        return outcome.message.removeprefix(_CANNOT_PLANT)
    is_ours = outcome.message.startswith("opfuzz itself")
    return outcome.message if checker and outcome.ending == "not-run" and not is_ours else ""


def _said(verdict: Verdict) -> str:
    said = sentence(verdict.findings[0]) if verdict.findings else verdict.outcome.message
    return shorten(said or "nothing was seen", _DETAIL_CHARACTERS)


def _tried(job: Job, probe: _Probe, requested: str) -> Diagnosis:
    if reason := _why_untried(job, probe, requested):
        return Diagnosis(probe.detector, False, reason)
    detectors = Detectors(inspect=probe.evidence.startswith("stray"), checker=probe.checker)
    verdict = _run(job, probe.operator, probe.position, detectors)
    for found in verdict.findings:
        overrun = found.outcome.access.overrun
        if probe.evidence in (check_of(found).rule(found), overrun and overrun.place):
            return Diagnosis(probe.detector, True, shorten(sentence(found), _DETAIL_CHARACTERS))
    if lacking := _what_it_lacks(verdict.outcome, probe.checker):
        return Diagnosis(probe.detector, False, lacking)
    return failure(probe.detector, f"missed a planted fault: {_said(verdict)}")


def _recovery(job: Job) -> Diagnosis:
    """Loses the context twice, and asks for no fresh process: the worker has to see to that."""
    name = "lost context"
    for operator, index in (("write_at", _FAR_AWAY), ("assert_on", 1)):
        fault = _run(job, operator, index, Detectors(), fresh=False)
        if lacking := _what_it_lacks(fault.outcome):
            return Diagnosis(name, False, lacking)
        if not (fault.outcome.device.lost or fault.outcome.ending == "died"):
            return failure(name, f"the device was taken for sound after: {_said(fault)}")
        after = _run(job, "read_at", 0, Detectors(), fresh=False)
        if after.findings or after.outcome.ending != "returned":
            return failure(name, f"the next call failed: {_said(after)}")
    return Diagnosis(
        name, True, "the next call works after an illegal address, and after an assert"
    )


def device_memory_cap(job: Job) -> Diagnosis:
    """Asks the device for more than the cap, where the host's memory can have none."""
    name, cap = "memory cap", job.setup.options.memory_bytes
    if job.setup.traits.profile.out_of_tree:
        return Diagnosis(name, False, "neither this device's memory nor the host's has one")
    small, large = (_run(job, "allocate", size, Detectors()) for size in (1 << 20, cap + (1 << 20)))
    if small.outcome.ending != "returned":
        return failure(name, f"the device refused even 1 MiB: {_said(small)}")
    if not is_out_of_memory(large.outcome.message):
        return failure(name, f"the device did not refuse more than {cap >> 20} MiB: {_said(large)}")
    return Diagnosis(
        name, True, f"the device refused more than {cap >> 20} MiB; the host has no cap"
    )


def planted_faults(job: Job, requested_checker: str = "") -> Iterator[Diagnosis]:
    traits = job.setup.traits
    if traits.profile.sees_accesses:
        yield Diagnosis(
            "kernels", not traits.without_kernels, traits.without_kernels or "torch has their PTX"
        )
    if traits.has_values and not traits.is_cpu:
        for probe in _PROBES:
            if traits.type in probe.devices or not (probe.devices or traits.profile.sees_accesses):
                yield _tried(job, probe, requested_checker)
    if traits.type in _CUDA:
        yield _recovery(job)
