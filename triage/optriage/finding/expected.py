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


def _is_outside_the_backend(finding: Finding) -> bool:
    outcome = finding.outcome
    out_of_tree = outcome.device.borrowed and finding.profile.out_of_tree
    # The backend's own kernels are called directly too, and answer for their results there.
    evident = outcome.death.frames or outcome.flaw or outcome.difference
    return out_of_tree and bool(evident) and not leaves_torch(outcome.death.frames)


_GENERAL = {
    _named(r"::_unsafe_|_unsafe(\.|$)"): Excuse(
        "unsafe", "Operators named `_unsafe` leave their checks to the caller by design."
    ),
    _has_broken_sparse: Excuse(
        "sparse-invariants",
        "A sparse argument breaks its invariants, which torch checks only on request "
        "(torch.sparse.check_sparse_tensor_invariants).",
    ),
    _is_linalg_of_non_finite: Excuse(
        "linalg-non-finite",
        "The libraries behind torch.linalg may do anything, even crash, on NaN or infinity "
        "(PyTorch's note 'Numerical accuracy').",
    ),
    _is_outside_the_backend: Excuse(
        "outside-the-backend",
        "The operator is torch's own code for any device, and no frame is this backend's. "
        "A kernel of the backend's that is at fault gets its bucket when it is called itself.",
    ),
}
PASSED_ON = {
    "exotic": Excuse(
        "passed-on",
        "The fault is torch's own: this operator only passes an exotic tensor on to it, and "
        "does not fail so with ordinary ones.",
    ),
    "wording": Excuse(
        "passed-on",
        "The words are torch's own: this operator passes its arguments on, and one of "
        "torch's rejects them.",
    ),
}


def general_excuse(finding: Finding) -> Excuse | None:
    """Returns the first of the excuses that do not depend on the check."""
    return next((excuse for applies, excuse in _GENERAL.items() if applies(finding)), None)
