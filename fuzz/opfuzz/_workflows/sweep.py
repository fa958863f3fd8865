"""Tries one way of breaking a call on related operators, in several dtypes, on one device."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from opfuzz._generation.relatives import carry, with_synonyms
from opfuzz._generation.rng import Rng
from opfuzz._workflows.lazy_jobs import DeviceJob
from optriage.case.complexity import complexity
from optriage.case.dtypes import is_floating
from optriage.case.model import Case
from optriage.case.schema import Operator, kin, namespace_of
from optriage.case.tree import swap_dtype, tensors
from optriage.evidence.outcome import Detectors
from optriage.explain.breaks import breaks
from optriage.finding.cause import Cause, CauseClass
from optriage.finding.model import KINDS, Finding
from optriage.finding.runner import QUICK_SECONDS, Trial
from optriage.store.reader import Reader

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


def related(on_device: DeviceJob, operators: Iterable[str]) -> list[Operator]:
    """Other overloads, and in-place, foreach, backward and 1d to 3d variants, in one namespace."""
    wanted = {(namespace_of(name), kin(name)) for name in operators}
    return [
        operator
        for name, operator in on_device.catalog.operators.items()
        if (namespace_of(name), kin(name)) in wanted and name in on_device.catalog.callable_names
    ]


def _main_dtype(case: Case) -> str | None:
    dtypes = [tensor.dtype for _, tensor in tensors(case)]
    return next((d for d in dtypes if is_floating(d)), next(iter(dtypes), None))


def _in_dtype(case: Case, dtype: str) -> Case | None:
    """A call without tensors counts under float32."""
    old = _main_dtype(case)
    return swap_dtype(case, old, dtype) if old else case if dtype == "float32" else None


def _plainness(case: Case) -> tuple[object, ...]:
    """A call with nothing but sizes of 1 has no size to shrink."""
    measure = complexity((case,))
    ones = all(tensor.numel == 1 for _, tensor in tensors(case))
    return measure.empty_dimensions, measure.quirks > 8, ones, measure.elements


class Sweep:
    def __init__(self, on_device: DeviceJob) -> None:
        self._on_device, self._valid_calls = (
            on_device,
            functools.cache(on_device.triage_queue.valid_calls),
        )
        self._rng = Rng(0, on_device.catalog.build.dtypes)

    def _carried(self, case: Case, operator: Operator, seed: int) -> Case:
        """The same seed draws the same values for the arguments that the case lacks."""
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
            c for o in related(self._on_device, [operator.name]) for c in self._valid_calls(o.name)
        ]
        calls.sort(key=lambda case: (case.operator != operator.name, _plainness(case)))
        backward = bool(way.failing and way.failing.backward)
        for seed, case in enumerate(calls[:_MOST_CALLS_TRIED]):
            case = self._carried(case, operator, seed)
            yield from [(replace(case, backward=True), None)] * backward
            yield case, None

    def _run(self, case: Case) -> tuple[bool | None, Finding | None]:
        """Whether the call returned, or None if that could not be found out, and its fault."""
        job, returned = self._on_device.job, False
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
        device = self._on_device.job.setup.device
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
