"""Tries each part of the fuzzer for real, in a worker like a campaign's."""

from collections.abc import Callable
from itertools import chain

from opfuzz._campaign.schedule import Schedule
from opfuzz._catalog.build import describe_build, shipped_file
from opfuzz._catalog.operators import Catalog
from opfuzz._jobs.job import Job
from opfuzz._jobs.local import lone_job
from opfuzz._launch.plan import find_checker
from opfuzz._protocol.messages import OwnFault
from opfuzz._protocol.options import WorkerOptions
from opfuzz._workflows.doctor.conformance import conformance
from opfuzz._workflows.doctor.device import device_memory_cap, planted_faults
from opfuzz._workflows.doctor.diagnosis import Diagnosis, failure
from optriage.base.log import log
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


class Examination:
    """It keeps what it has learned, so that there is something to report if it is cut short."""

    def __init__(self, loads: Loads, device: str) -> None:
        self.loads, self.device = loads, device
        self.environment: Environment | None = None
        self.checks: list[Diagnosis] = []
        self.own_faults: list[OwnFault] = []

    def carry_out(self, checker: str, say: Callable[[str], None]) -> None:
        planted = Loads(() if self.device == "cpu" else (shipped_file("faults.py"),))
        build = describe_build(self.loads | planted, self.device, say=say)
        self.environment, catalog = build.environment, Catalog(build)
        if checker:
            find_checker(build.traits, checker)
        with lone_job(catalog, self.device, self._note, WorkerOptions(), say) as (job, missing):
            on_host = _host_checks(job, catalog, missing, self.own_faults)
            for check in chain(on_host, conformance(job), planted_faults(job, checker)):
                log.info("Checked: %s %s", *check.row[:2])
                self.checks.append(check)

    def _note(self, fault: OwnFault) -> None:
        fault.logged()
        self.own_faults.append(fault)


def _host_checks(
    job: Job, catalog: Catalog, missing: list[str], own_faults: list[OwnFault]
) -> list[Diagnosis]:
    setup = job.setup
    order = Schedule(catalog.matching(["aten::clone.default"]), (), 0).next_slice(1, 100)
    (reply,) = (result.reply for result in job.fuzz([order], 0))
    past_end = _stray_read(job, 2, Detectors())
    before_start = _stray_read(job, 2**62 - 1, Detectors(guard="start"))  # wraps to -4 bytes
    wild = _stray_read(job, 2**44, Detectors())
    blocks = setup.coverage.seen().count(1) if setup.coverage else 0

    def check(name: str, ok: object, evidence: str, *topics: str) -> Diagnosis:
        reasons = [note for note in missing if note.startswith(topics)]
        if ok:
            return Diagnosis(name, True, "; without ".join([evidence, *reasons]))
        if reasons:
            return Diagnosis(name, False, "; ".join(reasons))
        said = "; ".join(fault.summary for fault in own_faults)
        return failure(name, said or "it did not work when tried")

    runtime, reports = "the native runtime", ("the native runtime", "crash reports")
    named = [
        frame.function for frame in wild.death.frames if frame.function.startswith("at::native")
    ]
    fuzzed = f"{reply.calls} calls of aten::clone, {reply.accepted} accepted"
    guards = past_end.access.overrun and before_start.access.overrun
    uncapped = any(note.startswith("the memory cap") for note in missing)
    cap = check("memory cap", not uncapped, f"{setup.options.memory_bytes >> 20} MiB", "the memory")
    return [
        check("worker", reply.accepted, fuzzed),
        check("Atheris", reply.calls and setup.engine == "atheris", "drove them", "Atheris"),
        check("coverage", blocks, f"they reached {count(blocks, 'block')}", "coverage", runtime),
        check("guard pages", guards, "caught a read past each end of a tensor", "guard", *reports),
        check("frames", named, f"named {len(named)} in a crash", "coverage and frame", *reports),
        cap if setup.traits.caps_host else device_memory_cap(job),
    ]
