"""Faults that are stored, but are no bugs of the operator, as on input that is left unchecked."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from optriage.case.model import Complex, Element, Sparse
from optriage.case.schema import is_torchs
from optriage.case.sparse import is_well_formed
from optriage.case.tree import tensors, walk
from optriage.evidence.frames import leaves_torch
from optriage.finding.model import Finding


class Excuse(NamedTuple):
    name: str
    applies: Callable[[Finding], bool]
    reason: str


def _named(pattern: str) -> Callable[[Finding], bool]:
    def applies(finding: Finding) -> bool:
        operator = finding.case.operator
        return is_torchs(operator) and re.search(pattern, operator) is not None

    return applies


def _has_broken_sparse(finding: Finding) -> bool:
    # The constructor takes any indices, and its backward pass is the first to use them.
    if finding.outcome.phase == "backward" and _named(r"::sparse_[a-z]+_tensor(\.|$)")(finding):
        return finding.outcome.ending == "died"
    return any(isinstance(v, Sparse) and not is_well_formed(v) for _, v in walk(finding.case))


def _is_finite(value: Element) -> bool:
    parts = (value.real, value.imag) if isinstance(value, Complex) else (value,)
    return all(map(math.isfinite, parts))


def _is_linalg_of_non_finite(finding: Finding) -> bool:
    return _named(r"::_?linalg_")(finding) and not all(
        _is_finite(value)
        for _, tensor in tensors(finding.case)
        for value in tensor.values[: tensor.storage_elements]
    )


def _is_intended_assert(finding: Finding) -> bool:
    report, reference = finding.outcome.report, finding.outcome.reference
    # A log does not say what the CPU makes of the call, and nearly always it is a bad index.
    rejected = finding.log or (reference and reference.error is not None)
    return bool(report and report.fault == "assert" and rejected)


def _is_outside_the_backend(finding: Finding) -> bool:
    outcome = finding.outcome
    out_of_tree = outcome.borrowed and finding.profile.out_of_tree
    # The backend's own kernels are called directly too, and answer for their results there.
    evident = outcome.frames or outcome.flaw or outcome.difference
    return out_of_tree and bool(evident) and not leaves_torch(outcome.frames)


def _updates_state(finding: Finding) -> bool:
    flaw = finding.outcome.flaw
    name = str(flaw.argument[0]) if flaw and flaw.what == "changed-input" else ""
    return is_torchs(finding.case.operator) and bool(re.search(r"running_|workspace|reserve", name))


EXCUSES = (
    Excuse(
        "unsafe",
        _named(r"::_unsafe_|_unsafe(\.|$)"),
        "Operators named `_unsafe` leave their checks to the caller by design.",
    ),
    Excuse(
        "sparse-invariants",
        _has_broken_sparse,
        "A sparse argument breaks its invariants, which torch checks only on request "
        "(torch.sparse.check_sparse_tensor_invariants).",
    ),
    Excuse(
        "linalg-non-finite",
        _is_linalg_of_non_finite,
        "The libraries behind torch.linalg may do anything, even crash, on NaN or infinity "
        "(PyTorch's note 'Numerical accuracy').",
    ),
    Excuse(
        "device-assert",
        _is_intended_assert,
        "The CPU rejects the call too. A device asserts on values, because checking them first "
        "would make the host wait (pytorch/pytorch#66076).",
    ),
    Excuse(
        "outside-the-backend",
        _is_outside_the_backend,
        "The operator is torch's own code for any device, and no frame is this backend's. "
        "A kernel of the backend's that is at fault gets its bucket when it is called itself.",
    ),
    Excuse(
        "state",
        _updates_state,
        "Running statistics and workspaces are there to be updated, though the schema omits it.",
    ),
)

_PASSED_ON = {
    "exotic": "The fault is torch's own: this operator only passes an exotic tensor on to it, and "
    "does not fail so with ordinary ones.",
    "wording": "The words are torch's own: this operator passes its arguments on, and one of "
    "torch's rejects them.",
}


def excuse_for(finding: Finding) -> Excuse | None:
    if passed_on := finding.outcome.passed_on:
        return Excuse("passed-on", bool, _PASSED_ON[passed_on])
    if finding.kind == "cryptic-error":  # it is as cryptic on any other input that gets there
        return None
    return next((excuse for excuse in EXCUSES if excuse.applies(finding)), None)


def why_expected(finding: Finding) -> str | None:
    excuse = excuse_for(finding)
    return excuse.reason if excuse else None
