"""Changes that take an argument's shape or numbers from a valid call, where no guess would fit."""

from collections.abc import Iterator

from optriage.case.arguments import shaped_arguments
from optriage.explain.fixes.candidate import FailingCall, Fix, fix
from optriage.explain.fixes.shapes import with_items
from optriage.finding.cause import CauseClass


def like_a_valid_call(failing: FailingCall) -> Iterator[Fix]:
    if failing.hint is None:
        return
    shapes = {tensor.path: tensor.shape for tensor in shaped_arguments(failing.hint)}
    for tensor in failing.tensors:
        old, new = tensor.shape, shapes.get(tensor.path, tensor.shape)
        if new != old and 0 not in new:
            other: CauseClass = "rank" if len(new) != len(old) else "shapes disagree"
            clause = f"has shape {list(new)} and not {list(old)}"
            case = tensor.reshaped(failing.case, new)
            yield fix("empty tensor" if 0 in old else other, tensor.path, clause, case)
    for name, value in failing.case.args.items():
        valid = failing.hint.args.get(name)
        if isinstance(value, tuple) and isinstance(valid, tuple) and len(value) != len(valid):
            yield with_items(failing, name, value, valid)
    for path, number in failing.integers:
        valid = failing.hint.args.get(str(path[0]))
        if isinstance(valid, tuple) and len(path) == 2:
            valid = dict(enumerate(valid)).get(int(path[1]))
        if type(valid) is int and failing.role(path) in ("shape", "count", "window"):
            low = number <= 0 < valid
            yield failing.setting(
                "zero or negative parameter" if low else "shapes disagree", path, valid
            )
