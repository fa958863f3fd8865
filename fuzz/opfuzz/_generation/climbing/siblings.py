"""Finds operators that are alike, and makes a call of one from a valid call of another."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from opfuzz._generation.climbing.names import content_of, meant_by, words_of
from opfuzz._generation.climbing.sketch import Plan, sketch
from opfuzz._generation.relatives import UNFIT, fitted
from opfuzz._generation.rng import Rng
from optriage.case.model import Alias, Case, Tensor
from optriage.case.schema import Operator, Parameter

_LEAST_LIKENESS = 0.4


@functools.cache
def _traits(operator: Operator) -> tuple[frozenset[str], frozenset[str]]:
    parameters = frozenset(one.name for one in operator.parameters if not one.has_default)
    return frozenset(words_of(operator.name.partition("::")[2])), parameters


def _likeness(one: Operator, other: Operator) -> float:
    """Adds the shares of the words in their names, and of their parameters, that both have."""
    pairs = zip(_traits(one), _traits(other), strict=True)
    return sum(len(ours & theirs) / (len(ours | theirs) or 1) for ours, theirs in pairs)


def siblings(operator: Operator, others: Iterable[Operator], count: int) -> list[str]:
    """Names those that are most like it, such as its variants, its inverse and its forward pass."""
    scored = sorted((-_likeness(operator, other), other.name) for other in others)
    return [name for score, name in scored[:count] if -score >= _LEAST_LIKENESS]


def borrow(
    rng: Rng, operator: Operator, plan: Plan, valid: Case, results: Sequence[Tensor]
) -> Case:
    """Takes a sibling's arguments by name, and its results for tensors that it does not have."""
    theirs = {k: valid.args[v.of] if type(v) is Alias else v for k, v in valid.args.items()}
    args = sketch(rng, operator, plan).args
    open_tensors: list[Parameter] = []  # which may take a result
    for parameter in operator.parameters:
        name = parameter.name
        sources = meant_by(name, theirs) if name in args or name in theirs else []
        sources = [one for one in sources if content_of(one) == content_of(name)]
        value: Any = fitted(theirs[rng.pick(sources)], parameter.type, 1) if sources else UNFIT
        if value is not UNFIT:
            args[name] = value
        is_open = name not in theirs or (not open_tensors and rng.random() < 0.5)
        if is_open and name in args and parameter.type.innermost.kind == "tensor":
            open_tensors.append(parameter)
    if results and rng.random() < 0.85:
        for number, parameter in enumerate(open_tensors):
            # A backward pass takes the result, and a gradient of the same form.
            is_result = not {"grad", "output", "out", "result"}.isdisjoint(words_of(parameter.name))
            if is_result or (number < len(results) and rng.random() < 0.7):
                result = results[0 if is_result else number]
                args[parameter.name] = fitted(result, parameter.type, 1)
    return Case(operator.name, args)
