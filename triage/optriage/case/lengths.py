"""Tells whether the lengths, offsets and batch sizes that cut up a call's data make sense.

torch's kernels take them on trust, so with others any result is as good as the next.
"""

import re
from itertools import pairwise, product
from typing import Any

from optriage.case.model import Case, Tensor, contiguous_strides
from optriage.case.schema import is_torchs

_MOST_READ = 1 << 14
_CUTS = re.compile(r"(input_|target_)?lengths|offsets|batch_sizes")
# Their offsets are those of diagonals, or places in a buffer.
_OTHER_OFFSETS = re.compile(r"diags|_nested_")


def _elements(tensor: Tensor) -> list[Any]:
    steps = tensor.strides or contiguous_strides(tensor.shape)
    indices = product(*map(range, tensor.shape)) if tensor.numel else ()
    places = (sum(i * step for i, step in zip(index, steps, strict=True)) for index in indices)
    return [tensor.values[(tensor.offset + place) % len(tensor.values)] for place in places]


def _is_sound(name: str, cuts: Tensor, data: object) -> bool:
    if "int" not in cuts.dtype or cuts.numel > _MOST_READ:
        return "int" in cuts.dtype
    numbers = _elements(cuts)
    if min(numbers, default=0) < 0:
        return False
    if name == "batch_sizes":
        is_covered = not isinstance(data, Tensor) or data.shape[:1] == (sum(numbers),)
        never_grows = all(a >= b for a, b in pairwise([*numbers, 1]))
        return len(cuts.shape) == 1 and never_grows and is_covered
    if name == "offsets" and numbers:
        width = cuts.shape[-1] if cuts.shape else 1
        rows = (numbers[start : start + width] for start in range(0, len(numbers), width))
        return all(row == sorted(row) for row in rows)
    return True


def _count(value: object) -> int:
    return value.numel if isinstance(value, Tensor) else len(value) if type(value) is tuple else 0


def has_sound_lengths(case: Case) -> bool:
    """Whether each such argument is well-formed. A user's may mean anything by these names."""
    given = {k: v for k, v in case.args.items() if v is not None and _CUTS.fullmatch(k)}
    if not (given and is_torchs(case.operator)) or _OTHER_OFFSETS.search(case.operator):
        return True
    if {"lengths", "offsets"} <= given.keys():  # two ways to say one thing
        return False
    if len({_count(value) for name, value in given.items() if name.endswith("_lengths")}) > 1:
        return False
    data = case.args.get("data")
    return all(_is_sound(k, v, data) for k, v in given.items() if isinstance(v, Tensor))
