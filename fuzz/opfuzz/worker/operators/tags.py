"""What an overload's schema and tags say about how its calls can be checked."""

import functools
from typing import NamedTuple

import torch

from opfuzz.worker.operators.schemas import overload
from opfuzz.worker.operators.targets import targets
from optriage.case.model import Case, Tensor
from optriage.case.tree import has_alias, tensors


class Tags(NamedTuple):
    written: frozenset[str]
    has_out: bool
    random: bool
    elementwise: bool
    order: tuple[str, ...]  # of the parameters that can be given by position


@functools.cache
def tags_of(operator: str) -> Tags:
    if target := targets.get(operator):  # nothing says which arguments it leaves alone
        names = frozenset(parameter.name for parameter in target.described().parameters)
        return Tags(names, False, False, False, target.order)
    callable_ = overload(operator)
    written = [a for a in callable_._schema.arguments if a.alias_info and a.alias_info.is_write]
    return Tags(
        written=frozenset(argument.name for argument in written),
        has_out=any(argument.kwarg_only for argument in written),
        random=torch.Tag.nondeterministic_seeded in callable_.tags,
        elementwise=torch.Tag.pointwise in callable_.tags,
        order=tuple(a.name for a in callable_._schema.arguments if not a.kwarg_only),
    )


def _overlaps_itself(tensor: Tensor) -> bool:
    steps = zip(tensor.shape, tensor.strides or (), strict=False)
    return any(size > 1 and not step for size, step in steps)


def has_overlap(case: Case) -> bool:
    """Whether it may write to overlapping memory, for which torch leaves the result open."""
    written = tags_of(case.operator).written
    return has_alias(case) or any(
        path[0] in written and _overlaps_itself(tensor) for path, tensor in tensors(case)
    )
