"""Changes that take an argument's shape or numbers from a valid call, where no guess would fit."""

from collections.abc import Iterator

from optriage._arguments import shaped_arguments
from optriage._cause.classes import CauseClass
from optriage._cause.mend import Mend, Subject, mend
from optriage._cause.shape_mends import with_items


def like_a_valid_call(subject: Subject) -> Iterator[Mend]:
    if subject.hint is None:
        return
    shapes = {tensor.path: tensor.shape for tensor in shaped_arguments(subject.hint)}
    for tensor in subject.tensors:
        old, new = tensor.shape, shapes.get(tensor.path, tensor.shape)
        if new != old and 0 not in new:
            other: CauseClass = "rank" if len(new) != len(old) else "shapes disagree"
            clause = f"has shape {list(new)} and not {list(old)}"
            case = tensor.reshaped(subject.case, new)
            yield mend("empty tensor" if 0 in old else other, tensor.path, clause, case)
    for name, value in subject.case.args.items():
        valid = subject.hint.args.get(name)
        if isinstance(value, tuple) and isinstance(valid, tuple) and len(value) != len(valid):
            yield with_items(subject, name, value, valid)
    for path, number in subject.integers:
        valid = subject.hint.args.get(str(path[0]))
        if isinstance(valid, tuple) and len(path) == 2:
            valid = dict(enumerate(valid)).get(int(path[1]))
        if type(valid) is int and subject.role(path) in ("shape", "count", "window"):
            low = number <= 0 < valid
            yield subject.setting(
                "zero or negative parameter" if low else "shapes disagree", path, valid
            )
