"""Which cases the audits look at: those whose result is owed, and that can be made again."""

import math
import re

from optriage.case import guarantees
from optriage.case.lengths import has_sound_lengths
from optriage.case.model import Alias, Case, Device, Generator, Result, Sparse, Storage, Tensor
from optriage.case.schema import is_torchs
from optriage.case.sparse import is_well_formed
from optriage.case.tree import walk

_MOST_ELEMENTS = 1 << 21
_MODE, _LAST_MODE = re.compile(r"mode$|reduction|normalization"), 2
_TOLERANCE = re.compile(r"eps(ilon)?|[ar]?tol|rcond")


def _may_contradict_itself(case: Case) -> bool:
    """Whether it has sizes that disagree, turns checks off, or has a senseless setting."""
    if not is_torchs(case.operator):
        return False
    given = {name: value for name, value in case.args.items() if value is not None}
    modes = (v for name, v in given.items() if type(v) is int and _MODE.search(name))
    tolerances = (v for name, v in given.items() if _TOLERANCE.fullmatch(name))
    has_scales = "output_size" in given and any(name.startswith("scale") for name in given)
    is_unchecked = given.get("unsafe") is True
    # A loss's public function makes these two agree before it calls the operator.
    pair = [t for name in ("self", "target") if type(t := given.get(name)) is Tensor]
    takes_classes = re.search("nll|cross_entropy_loss|multi_margin|ctc", case.operator)
    is_uneven = len({t.shape for t in pair}) > 1 and not takes_classes
    return (
        is_uneven
        or is_unchecked
        or has_scales
        or not has_sound_lengths(case)
        or any(isinstance(one, int | float) and one < 0 for one in tolerances)
        or any(not 0 <= mode <= _LAST_MODE for mode in modes)
    )


def is_auditable(case: Case, on_cpu: bool) -> bool:
    if case.backward or _may_contradict_itself(case):
        return False
    for _, value in walk(case):
        match value:
            case Tensor() if value.device or value.numel > _MOST_ELEMENTS:
                return False
            case Alias(view=view) if view != "same":  # torch leaves a partial overlap open
                return False
            case float() if math.isnan(value):  # as a threshold or a rate, it means nothing
                return False
            case Sparse() if not is_well_formed(value):
                return False
            case Generator() | Storage():  # each call would change it for the next
                return False
            case Device() | Result() if not on_cpu:
                return False
    return guarantees.owes_a_result(case.operator)
