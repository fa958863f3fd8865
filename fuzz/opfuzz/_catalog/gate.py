"""Decides what may be run. A case from a database, a baseline or any other file is only data.

Every runner asks here before it runs one: jobs, the corpus, harnesses and another Python.
"""

import re
from collections.abc import Iterable

from opfuzz._catalog.exclusions import side_effect
from optriage.case.model import Case, Constant, Result
from optriage.case.schema import Operator
from optriage.case.tree import walk
from optriage.case.validity import problem_with

# A constant is looked up in the torch module, which holds functions and submodules too.
_CONSTANT = re.compile(
    r"(?:q?u?int|b?float|complex|bits)\d\w*|bool|strided|sparse_(?:coo|[bc]s[cr])|_mkldnn|jagged"
    r"|(?:contiguous|preserve|legacy_contiguous)_format|channels_last(?:_3d)?|per_(?:tensor|channel)_\w+"
    r"|c?(?:half|float|double)|short|int|long"
)


class Gate:
    def __init__(self, operators: Iterable[Operator], public_functions: Iterable[str] = ()) -> None:
        """Admits `operators`, which must come from the torch that runs them, not from a file."""
        names = (operator.name for operator in operators if not side_effect(operator))
        self._allowed = frozenset((*names, *public_functions))

    def refusal(self, *cases: Case) -> str | None:
        problems = (problem_with(case, self._allowed) or _odd_constant(case) for case in cases)
        return next(filter(None, problems), None)


def _odd_constant(case: Case) -> str | None:
    for _, value in walk(case):
        if isinstance(value, Constant) and not _CONSTANT.fullmatch(value.name):
            return f"torch.{value.name} is no dtype, layout, memory format or qscheme"
        if isinstance(value, Result) and (problem := _odd_constant(value.case)):
            return problem
    return None
