"""Faults on input that PyTorch documents as unchecked. They are stored, but are no bugs."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from optriage._case import Case, Complex, Element, Sparse
from optriage._finding import Finding
from optriage._sparse import is_well_formed
from optriage._tree import tensors, walk


class Rule(NamedTuple):
    name: str
    applies: Callable[[Case], bool]
    reason: str


def _named(pattern: str) -> Callable[[Case], bool]:
    return lambda case: re.search(pattern, case.operator) is not None


def _has_broken_sparse(case: Case) -> bool:
    return any(isinstance(value, Sparse) and not is_well_formed(value) for _, value in walk(case))


def _is_finite(value: Element) -> bool:
    parts = (value.real, value.imag) if isinstance(value, Complex) else (value,)
    return all(map(math.isfinite, parts))


def _is_linalg_of_non_finite(case: Case) -> bool:
    return _named(r"::_?linalg_")(case) and not all(
        _is_finite(value) for _, t in tensors(case) for value in t.values[: t.storage_elements]
    )


RULES = (
    Rule(
        "unsafe",
        _named(r"::_unsafe_|_unsafe(\.|$)"),
        "Operators named `_unsafe` leave their checks to the caller by design.",
    ),
    Rule(
        "sparse-invariants",
        _has_broken_sparse,
        "A sparse argument breaks its invariants, which torch checks only on request "
        "(torch.sparse.check_sparse_tensor_invariants).",
    ),
    Rule(
        "linalg-non-finite",
        _is_linalg_of_non_finite,
        "The libraries behind torch.linalg may do anything, even crash, on NaN or infinity "
        "(PyTorch's note 'Numerical accuracy').",
    ),
)


def matching_rule(finding: Finding) -> Rule | None:
    return next((rule for rule in RULES if rule.applies(finding.case)), None)


def why_expected(finding: Finding) -> str | None:
    rule = matching_rule(finding)
    return rule.reason if rule else None
