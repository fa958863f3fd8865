"""A change that might make a failing call pass."""

from collections.abc import Iterator
from typing import NamedTuple

from optriage.case.arguments import Arguments, Shaped
from optriage.case.model import Case, Value
from optriage.case.schema import Operator
from optriage.case.source import number_source
from optriage.case.tree import Path, path_text, with_value
from optriage.finding.cause import CauseClass, Change
from optriage.finding.model import Finding


class Fix(NamedTuple):
    change: Change
    case: Case
    # A call that must not fail as the first does. If it does, the class is `otherwise`.
    control: Case | None = None
    otherwise: CauseClass = "unknown"
    # A change of another class. If it passes too, this one has no class.
    rival: Case | None = None
    # A call that has to fail as the first does, for this change to be tried.
    premise: Case | None = None
    # Further changes of the class, of which one has to pass too.
    witnesses: tuple[Case, ...] = ()
    # Endings for the clause. Where there are several, one counts if its call passes too.
    likenesses: tuple[tuple[str, Case], ...] = ()


def fix(cause: CauseClass, path: Path, clause: str, case: Case) -> Fix:
    return Fix(Change(cause, (path_text(path),), f"`{path_text(path)}` {clause}"), case)


def joint_fix(cause: CauseClass, paths: list[Path], clause: str, case: Case) -> Iterator[Fix]:
    """Makes a fix of several arguments that have to agree, so that none can change alone."""
    if len(paths) > 1:
        names = tuple(map(path_text, paths))
        *others, last = (f"`{name}`" for name in names)
        yield Fix(Change(cause, names, f"{', '.join(others)} and {last} {clause}"), case)


def value_text(value: Value) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(value_text, value))}]"
    return number_source(value) if isinstance(value, int | float) else repr(value)


class FailingCall(Arguments):
    def __init__(self, finding: Finding, operator: Operator, hint: Case | None) -> None:
        """Wraps a failing call. `hint` is a valid call like it."""
        super().__init__(finding.case, operator)
        self.finding, self.hint = finding, hint
        self.tensors.sort(key=lambda t: t.name != finding.argument)  # the first suspect

    def others(self, tensor: Shaped) -> list[Shaped]:
        return [other for other in self.tensors if other is not tensor]

    def setting(self, cause: CauseClass, path: Path, value: Value) -> Fix:
        return fix(cause, path, f"is {value_text(value)}", with_value(self.case, path, value))

    def reshaping(self, cause: CauseClass, tensor: Shaped, shape: tuple[int, ...]) -> Fix:
        if len(shape) == len(tensor.shape) == 1:
            clause = f"has {shape[0]} {'element' if shape[0] == 1 else 'elements'}"
        else:
            clause = f"has shape {list(shape)}"
        return fix(cause, tensor.path, clause, tensor.reshaped(self.case, shape))
