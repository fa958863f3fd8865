"""Guesses from a parameter's name what a valid value looks like."""

import functools
import re
from typing import Literal, TypeAlias

from optriage.case.schema import Parameter

Role: TypeAlias = Literal[
    "out", "index", "mask", "channels", "single", "dim", "window", "margin", "shape", "count",
    "choice", "fixed", "",
]  # fmt: skip

_TENSOR_ROLES: tuple[tuple[Role, str], ...] = (
    ("index", r"ind(ex|ices)|offset|target|lengths|_sizes?$|pivots|repeats|sorter|zero_point|_bag"),
    ("mask", r"mask|condition"),
    ("channels", r"bias|running_|save_|mean$|var$|rstd|invstd|scales?$|^b_"),
    ("single", r"^(total_weight|found_inf|\w*_on|lr|value|inv_scale|grad_scale)$"),
)
_NUMBER_ROLES: tuple[tuple[Role, str], ...] = (
    ("fixed", r"^pin_memory$"),  # pinning would start an accelerator's runtime
    ("dim", r"(^|_)(dim|dims|axis|axes)\d?($|_)|^(source|destination|dimension)$"),
    ("window", r"kernel|stride|dilation|groups|step|factor|block"),
    ("margin", r"pad|offset|start|diagonal|zero_point"),
    ("shape", r"size|shape"),
    ("choice", r"mode|reduction|normalization|type"),
    ("count", r"^(n|k|m|N|C|HxW|r)$|num_|_len|length|chunks|bins|sections|repeats|group"),
)


@functools.cache
def _role(name: str, is_tensor: bool) -> Role:
    table = _TENSOR_ROLES if is_tensor else _NUMBER_ROLES
    return next((role for role, pattern in table if re.search(pattern, name)), "")


def role_of(parameter: Parameter) -> Role:
    if parameter.is_out:
        return "out"
    return _role(parameter.name, parameter.type.innermost.kind == "tensor")
