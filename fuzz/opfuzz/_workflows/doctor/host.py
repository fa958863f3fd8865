"""Tries each part of the fuzzer for real, in a worker like a campaign's."""

from collections.abc import Callable

from opfuzz._campaign.schedule import Schedule
from opfuzz._catalog.build import describe_build, shipped_file
from opfuzz._catalog.operators import Catalog
from opfuzz._jobs.job import Job
from opfuzz._jobs.local import lone_job
from opfuzz._protocol.options import WorkerOptions
from opfuzz._workflows.doctor.conformance import Diagnosis, conformance
from opfuzz._workflows.doctor.device import planted_faults
from optriage.base.text import count
from optriage.case.model import Case, Result, Tensor
from optriage.environment.loads import Loads
from optriage.evidence.outcome import Detectors, Outcome
from optriage.finding.model import Environment
from optriage.finding.runner import Trial


def _stray_read(job: Job, stride: int, detectors: Detectors) -> Outcome:
    """Sums a view that reaches outside its storage. _reshape_alias makes one on request."""
    view = Case(
        "aten::_reshape_alias", {"self": Tensor("float32", (2,)), "size": (2,), "stride": (stride,)}
    )
    return job.run(
        Trial((Case("aten::sum", {"self": Result(view)}),), detectors, on_cpu=True)
    ).outcome


def examine(
    loads: Loads, device: str, say: Callable[[str], None]
) -> tuple[Environment, list[Diagnosis]]:
    if device != "cpu":
        loads |= Loads((shipped_file("faults.py"),))
    catalog, own_faults = Catalog(describe_build(loads, device, say=say)), []
    started = lone_job(
        catalog, device, lambda e: own_faults.append(e.logged()), WorkerOptions(), say
    )
    with started as (job, missing):
        checks = [*_host_checks(job, catalog, missing, own_faults), *conformance(job)]
        return job.environment, checks + list(planted_faults(job))


def _host_checks(
    job: Job, catalog: Catalog, missing: list[str], own_faults: list[str]
) -> list[Diagnosis]:
    setup = job.setup
    order = Schedule(catalog.matching(["aten::clone.default"]), (), 0).next_slice(1, 100)
    reply = job.fuzz([order], 0)[0].reply
    past_end = _stray_read(job, 2, Detectors())
    before_start = _stray_read(job, 2**62 - 1, Detectors(guard="start"))  # wraps to -4 bytes
    wild = _stray_read(job, 2**44, Detectors())
    blocks = setup.coverage.seen().count(1) if setup.coverage else 0

    def check(name: str, ok: object, evidence: str, *topics: str) -> Diagnosis:
        reasons = [note for note in missing if note.startswith(topics)]
        if ok:
            return Diagnosis(name, True, "; without ".join([evidence, *reasons]))
        return Diagnosis(
            name, False, "; ".join(reasons or own_faults) or "it did not work when tried"
        )

    runtime = "the native runtime"
    named = [
        frame.function for frame in wild.death.frames if frame.function.startswith("at::native")
    ]
    fuzzed = f"{reply.calls} calls of aten::clone, {reply.accepted} accepted"
    guards = past_end.access.overrun and before_start.access.overrun
    uncapped = any(note.startswith("the memory cap") for note in missing)
    return [
        check("worker", reply.accepted, fuzzed),
        check("Atheris", reply.calls and setup.engine == "atheris", "drove them", "Atheris"),
        check("coverage", blocks, f"they reached {count(blocks, 'block')}", "coverage", runtime),
        check("guard pages", guards, "caught a read past each end of a tensor", "guard", runtime),
        check("frames", named, f"named {len(named)} in a crash", "coverage and frame", runtime),
        check("memory cap", not uncapped, f"{setup.options.memory_bytes >> 20} MiB", "the memory"),
    ]
