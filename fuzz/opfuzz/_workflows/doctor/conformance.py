"""What every backend has to do, tried in a real worker. Only plumbing is called."""

from collections.abc import Callable, Iterator

from opfuzz._jobs.job import Job
from opfuzz._workflows.doctor.diagnosis import Diagnosis, failure
from optriage.base.text import last_line
from optriage.case.model import Case, Tensor
from optriage.case.source import CallWriter
from optriage.checks.base.check import RETURNED
from optriage.evidence.outcome import Detectors
from optriage.finding.runner import Trial, Verdict

_VALUES = (1.5, -2.0, 0.25, 8.0, -0.5, 3.0, 7.0)
_VIEW = Tensor("float32", (2, 3), _VALUES, strides=(1, 2), offset=1)
_VALID = Case("aten::clone", {"self": _VIEW})
_INVALID = Case("aten::view", {"self": Tensor("float32", (2,)), "size": (3,)})


def _run(job: Job, *cases: Case, inspect: bool = False) -> Verdict:
    return job.run(Trial(cases, Detectors(inspect=inspect), fresh=False))


def _trouble(verdict: Verdict, ending: str = "returned") -> str | None:
    outcome = verdict.outcome
    if verdict.finding:
        return f"a false alarm ({verdict.finding.kind}) {outcome.message}"
    if (outcome.ending, outcome.phase) not in ((ending, "call"), (ending, "backward")):
        return f"{outcome.ending} in the {outcome.phase} phase {outcome.message}"
    return None


def _keeps_values(job: Job) -> str | None:
    dense = (Tensor(dtype, (2, 2), (0, 1, 1)) for dtype in ("float32", "float16", "int64", "bool"))
    cases = (Case("aten::clone", {"self": tensor}) for tensor in (*dense, Tensor("float32", (0,))))
    return next(filter(None, (_trouble(_run(job, case)) for case in cases)), None)


def _runs_the_reference(job: Job) -> str | None:
    reference = _run(job, _INVALID).outcome.reference
    compared = reference is not None and reference.error is not None
    return None if compared != job.setup.traits.is_cpu else "the CPU's verdict is missing"


def _runs_a_script(job: Job) -> str | None:
    call = CallWriter(
        _VALID, job.operator(_VALID.operator), job.setup.traits.profile.torch_device
    ).statements()
    lines = ["import torch", *job.environment.loads.statements, *call, f"print({RETURNED!r})"]
    run = job.run_script("\n".join(lines), None, other_heap=False)
    return None if RETURNED in run.stdout else last_line(run.stderr)


_SUITE: dict[str, Callable[[Job], str | None]] = {
    "takes tensors of common dtypes": _keeps_values,
    "takes a strided view, and passes inspection": lambda j: _trouble(
        _run(j, _VALID, inspect=True)
    ),
    "rejects an invalid call": lambda job: _trouble(_run(job, _INVALID), "raised"),
    "carries on after an error": lambda job: _trouble(_run(job, _INVALID, _VALID)),
    "runs a backward pass": lambda j: _trouble(_run(j, Case(_VALID.operator, _VALID.args, True))),
    "has the CPU as its reference, unless it is the CPU": _runs_the_reference,
    "starts a fresh process": lambda job: _trouble(job.run(Trial((_VALID,), Detectors()))),
    "runs a reproducer": _runs_a_script,
}


def conformance(job: Job) -> Iterator[Diagnosis]:
    for name, attempt in _SUITE.items():
        trouble = attempt(job)
        yield (
            Diagnosis("backend", True, name)
            if trouble is None
            else failure("backend", f"{name}: {trouble}")
        )
