"""Tries one way of breaking a call on related operators, in several dtypes, on one device."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from msgspec.structs import replace

from opfuzz._generation.relatives import carry, with_synonyms
from opfuzz._generation.rng import Rng
from opfuzz._workflows.lazy_jobs import DeviceJob, LazyJobs
from optriage.base.errors import CannotFuzz, InputError
from optriage.base.text import type_of_device
from optriage.case.complexity import complexity
from optriage.case.dtypes import is_floating
from optriage.case.model import Case
from optriage.case.schema import Operator, kin, namespace_of
from optriage.case.tree import swap_dtype, tensors
from optriage.evidence.outcome import Detectors
from optriage.explain.breaks import BREAKABLE, breaks
from optriage.finding.cause import Cause, CauseClass, cause_class
from optriage.finding.model import KINDS, Finding
from optriage.finding.runner import QUICK_SECONDS, Trial
from optriage.oracle.judging import excuse_for
from optriage.store.reader import Reader
from optriage.store.records import Bucket

_MOST_VALID_CALLS = 3
_MOST_CALLS_TRIED = 12
_CARRIES = 4
_DETECTORS = (Detectors(inspect=True), Detectors(guard="start"))


class Break(NamedTuple):
    cause: CauseClass
    arguments: tuple[str, ...] = ()  # or any
    # A bucket's own failing call, and its valid neighbour, to carry over to each operator.
    failing: Case | None = None
    mended: Case | None = None


class Cell(NamedTuple):
    # A kind; "rejects" or "passes" where nothing failed; "-" where there was nothing to break;
    # "unchecked" where the call could not be run or simulated.
    result: str
    finding: Finding | None = None


def break_of(store: Reader, bucket: str) -> Break:
    lead = store.lead(store.resolve(bucket))
    cause = store.cause(lead.id) or Cause()
    changed = cause.changes[0].arguments if cause.changes else ()
    arguments = tuple(name.partition("[")[0] for name in changed)
    return Break(cause.name, arguments, lead.finding.case, cause.mended)


def related(device_job: DeviceJob, operators: Iterable[str]) -> list[Operator]:
    """Lists other overloads, and in-place, foreach, backward and 1d to 3d variants."""
    wanted = {(namespace_of(name), kin(name)) for name in operators}
    return [
        operator
        for name, operator in device_job.catalog.operators.items()
        if (namespace_of(name), kin(name)) in wanted and name in device_job.catalog.callable_names
    ]


def _main_dtype(case: Case) -> str | None:
    dtypes = [tensor.dtype for _, tensor in tensors(case)]
    return next((d for d in dtypes if is_floating(d)), next(iter(dtypes), None))


def _in_dtype(case: Case, dtype: str) -> Case | None:
    """Converts a call to a dtype. One without tensors counts under float32."""
    old = _main_dtype(case)
    return swap_dtype(case, old, dtype) if old else case if dtype == "float32" else None


def _plainness(case: Case) -> tuple[object, ...]:
    """Ranks a call by how plain it is. One with nothing but sizes of 1 has no size to shrink."""
    measure = complexity((case,))
    ones = all(tensor.numel == 1 for _, tensor in tensors(case))
    return measure.empty_dimensions, measure.quirks > 8, ones, measure.elements


class Sweep:
    def __init__(self, device_job: DeviceJob) -> None:
        self._device_job, self._valid_calls = (
            device_job,
            functools.cache(device_job.queue.valid_calls),
        )
        self._rng = Rng(0, device_job.catalog.build.dtypes)

    def _carried(self, case: Case, operator: Operator, seed: int) -> Case:
        """Carries a case over to an operator. The seed draws the arguments that the case lacks."""
        if case.operator == operator.name and (seed == 0 or case.via is None):
            return case
        self._rng.reseed(seed)
        carried = carry(self._rng, case, operator)
        differentiable = not any(parameter.written for parameter in operator.parameters)
        return replace(
            carried, backward=case.backward and differentiable and "backward" not in operator.name
        )

    def _starts(self, way: Break, operator: Operator) -> Iterator[tuple[Case, Case | None]]:
        """Calls that may be valid, each with any broken form that it is known to have."""
        if way.failing and way.mended:
            for seed in range(_CARRIES):
                mended, failing = (
                    self._carried(c, operator, seed) for c in (way.mended, way.failing)
                )
                yield mended, failing
        calls = [
            c for o in related(self._device_job, [operator.name]) for c in self._valid_calls(o.name)
        ]
        calls.sort(key=lambda case: (case.operator != operator.name, _plainness(case)))
        backward = bool(way.failing and way.failing.backward)
        for seed, case in enumerate(calls[:_MOST_CALLS_TRIED]):
            case = self._carried(case, operator, seed)
            if backward:
                yield replace(case, backward=True), None
            yield case, None

    def _run(self, case: Case) -> tuple[bool | None, Finding | None]:
        """Whether the call returned, or None if that could not be found out, and its fault."""
        job, returned = self._device_job.job, False
        for detectors in _DETECTORS:
            verdict = job.run(Trial((case,), detectors, False, QUICK_SECONDS))
            if verdict.finding:  # it has to show in a fresh process, and with time to finish
                verdict = job.run(Trial((case,), detectors))
            if verdict.finding:
                return False, verdict.finding
            outcome = verdict.outcome
            if (
                outcome.device.voided
                or outcome.device.skipped_kernels
                or outcome.ending == "not-run"
            ):
                return None, None
            if not (returned := outcome.ending == "returned"):
                break
        return returned, None

    def _broken_calls(self, way: Break, operator: Operator, dtype: str) -> Iterator[Case]:
        if way.failing and (way.failing.operator == operator.name or not way.mended):
            yield from filter(None, [_in_dtype(self._carried(way.failing, operator, 0), dtype)])
        tried, valid = [], 0
        for start, failing in self._starts(way, operator):
            case = _in_dtype(start, dtype)
            if case is None or case in tried or valid == _MOST_VALID_CALLS:
                continue
            tried.append(case)
            if self._run(case)[0] is not False:
                valid += 1
                if failing and failing != start:
                    yield from filter(None, [_in_dtype(failing, dtype)])
                yield from breaks(case, operator, way.cause, with_synonyms(way.arguments))

    def cell(self, ways: Sequence[Break], operator: Operator, dtype: str) -> Cell:
        device = self._device_job.job.setup.device
        findings, results = [], set()
        for case in (c for way in ways for c in self._broken_calls(way, operator, dtype)):
            returned, finding = self._run(case)
            # A device's call is not made where the CPU's dies first.
            if finding and finding.device == device:
                findings.append(finding)
                if finding.kind in ("memory", "crash", "hang"):
                    break
            elif not finding:
                results.add({True: "passes", False: "rejects", None: "unchecked"}[returned])
        if worst := min(findings, key=lambda finding: KINDS.index(finding.kind), default=None):
            return Cell(worst.kind, worst)
        return Cell(next((r for r in ("unchecked", "rejects", "passes") if r in results), "-"))


def sweep_start(target: str, jobs: LazyJobs) -> tuple[list[Bucket], Break]:
    """Returns the buckets to start from, and the break for operators related to none."""
    store = jobs.store
    if not re.fullmatch("[0-9a-fA-F]+", target):
        if (cause := cause_class(target)) not in BREAKABLE:
            raise InputError(f"the cause {cause!r} names no break to try; sweep a bucket by its id")
        listed = [bucket for bucket in store.buckets() if bucket.listed_by_default]
        return [bucket for bucket in listed if bucket.cause == cause], Break(cause)
    bucket = store.resolve(target)
    lead = store.lead(bucket)
    if lead.finding.log:
        raise InputError(f"{bucket} was read from a log, so there is no call to vary")
    if lead.finding.change:
        raise InputError("a difference between two builds is not swept; use `opfuzz run --against`")
    _, job, queue = jobs.for_finding(lead)
    if store.cause(lead.id) is None:
        triage = queue.triage(job)
        if (lead.confirmed or triage.confirm(lead)) and triage.minimize(store.lead(bucket)):
            triage.explain(bucket)
    bucket = store.resolve(bucket)
    return [store.bucket(bucket)], break_of(store, bucket)


def devices_at_hand(jobs: LazyJobs, buckets: list[Bucket], say: Callable[[str], None]) -> list[str]:
    own = (type_of_device(device) for bucket in buckets for device in bucket.devices)
    devices = []
    for device in dict.fromkeys(["cpu", *own, *jobs.on("cpu").catalog.build.gpus, "meta"]):
        try:
            jobs.on(device)
            devices.append(device)
        except CannotFuzz as error:
            say(f"Leaving out {device}: {error}")
    return devices


class Row(NamedTuple):
    operator: str
    device: str
    results: dict[str, str]  # by dtype
    buckets: list[str]


def sweep_rows(
    jobs: LazyJobs,
    buckets: list[Bucket],
    general: Break,
    operators: list[Operator],
    devices: Sequence[str],
    dtypes: Sequence[str],
) -> Iterator[Row]:
    """Tries each operator on each device, and records the faults."""
    sweeps = {device: Sweep(jobs.on(device)) for device in devices}
    ways = [({*map(kin, bucket.operators)}, break_of(jobs.store, bucket.id)) for bucket in buckets]
    for operator, device in product(operators, devices):
        near = [way for kins, way in ways if kin(operator.name) in kins] or [general]
        results, ids = {}, []
        for dtype in dtypes:
            result, finding = sweeps[device].cell(near, operator, dtype)
            results[dtype] = "expected" if finding and excuse_for(finding) else result
            ids += [jobs.on(device).queue.record(finding).bucket] if finding else []
        yield Row(operator.name, device, results, list(dict.fromkeys(ids)))
