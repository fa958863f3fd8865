"""Tries each part of the fuzzer for real, in a worker like a campaign's."""

import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from opfuzz._campaign.equipment import equip
from opfuzz._campaign.job import Job
from opfuzz._campaign.schedule import Schedule
from opfuzz._catalog import Catalog
from opfuzz._protocol import Build
from optriage._case import Case, Result, Tensor
from optriage._outcome import Detectors, Outcome
from optriage._runner import Trial
from optriage._text import count


class Check(NamedTuple):
    name: str
    ok: bool
    detail: str


def _stray_read(job: Job, stride: int, detectors: Detectors) -> Outcome:
    """Sums a view that reaches outside its storage. _reshape_alias makes one on request."""
    view = Case(
        "aten::_reshape_alias", {"self": Tensor("float32", (2,)), "size": (2,), "stride": (stride,)}
    )
    return job.run(Trial((Case("aten::sum", {"self": Result(view)}),), detectors)).outcome


def examine(build: Build, device: str, on_slow_step: Callable[[str], None]) -> list[Check]:
    catalog = Catalog(build)
    with tempfile.TemporaryDirectory(prefix="opfuzz-") as scratch:
        equipment = equip(build, device, Path(scratch), (), on_slow_step)
        own_errors: list[str] = []
        job = Job(catalog, equipment, Path(scratch), lambda e: own_errors.append(e.summary))
        with contextlib.closing(job):
            missing = equipment.missing + job.wait_until_ready()
            report = job.ask(
                Schedule(catalog.matching(["aten::neg.default"]), (), 0).next_slice(1, 100)
            )
            past_end = _stray_read(job, 2, Detectors())
            before_start = _stray_read(
                job, 2**62 - 1, Detectors(guard="start")
            )  # wraps to -4 bytes
            wild = _stray_read(job, 2**44, Detectors())
        plan = equipment.setup.coverage
        blocks = plan.blocks_seen() if plan else 0

    def check(name: str, ok: object, evidence: str, *topics: str) -> Check:
        reasons = [note for note in missing if note.startswith(topics)]
        if ok:
            return Check(name, True, "; without ".join([evidence, *reasons]))
        return Check(name, False, "; ".join(reasons or own_errors) or "it did not work when tried")

    runtime = "the native runtime"
    named = [frame.function for frame in wild.frames if frame.function.startswith("at::native")]
    fuzzed = f"{report.calls} calls of aten::neg, {report.accepted} accepted"
    guards = past_end.overrun and before_start.overrun
    uncapped = any(note.startswith("the memory cap") for note in missing)
    return [
        check("worker", report.accepted, fuzzed),
        check(
            "Atheris", report.calls and equipment.setup.engine == "atheris", "drove them", "Atheris"
        ),
        check("coverage", blocks, f"they reached {count(blocks, 'block')}", "coverage", runtime),
        check("guard pages", guards, "caught a read past each end of a tensor", "guard", runtime),
        check("frames", named, f"named {len(named)} in a crash", "coverage and frame", runtime),
        check(
            "memory cap", not uncapped, f"{equipment.setup.memory_bytes >> 20} MiB", "the memory"
        ),
    ]
