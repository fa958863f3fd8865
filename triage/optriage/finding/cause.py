"""A cause, and the classes that causes fall into."""

from typing import Literal, TypeAlias, get_args

import msgspec

from optriage.base.errors import InputError
from optriage.case.model import Case

CauseClass: TypeAlias = Literal[
    "empty tensor", "shapes disagree", "rank", "dim range", "index value",
    "zero or negative parameter", "overflow", "dtype", "device", "list length", "layout",
    "aliasing", "size", "special value", "any input", "unknown",
]  # fmt: skip
CAUSE_CLASSES: tuple[CauseClass, ...] = get_args(CauseClass)


class Change(msgspec.Struct, frozen=True):
    """One that makes the failing call pass."""

    cause: CauseClass
    arguments: tuple[str, ...]  # one, unless only a change of several together passes
    clause: str  # goes after "It passes when", or for any input after "It fails for"


class Cause(msgspec.Struct, frozen=True):
    changes: tuple[Change, ...] = ()  # the most telling first
    mended: Case | None = None  # the call after the first

    @property
    def name(self) -> CauseClass:
        return self.changes[0].cause if self.changes else "unknown"

    @property
    def sentence(self) -> str:
        if not self.changes:
            return "No change of one argument makes it pass."
        if self.name == "any input":
            return f"It fails for {self.changes[0].clause}."
        return f"It passes when {self.changes[0].clause}."


def cause_class(text: str) -> CauseClass:
    """Looks a class up by its name or a unique start of it, with - or _ for a space."""
    wanted = text.lower().replace("-", " ").replace("_", " ").strip()
    matches = [name for name in CAUSE_CLASSES if name.startswith(wanted)]
    if wanted == "s":  # it has always stood for this one
        return "shapes disagree"
    if len(matches) != 1:
        raise InputError(f"{text!r} is not one class of causes: {', '.join(CAUSE_CLASSES)}")
    return matches[0]
