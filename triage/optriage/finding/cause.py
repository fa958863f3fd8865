"""A cause, and the classes that causes fall into."""

import re
from typing import Literal, TypeAlias, get_args

import msgspec
from msgspec.structs import replace

from optriage.base.errors import InputError
from optriage.case.model import Case

CauseClass: TypeAlias = Literal[
    "empty tensor", "shapes disagree", "rank", "dim range", "index value",
    "zero or negative parameter", "overflow", "dtype", "device", "list length", "layout",
    "aliasing", "size", "special value", "any input", "unknown",
]  # fmt: skip
CAUSE_CLASSES: tuple[CauseClass, ...] = get_args(CauseClass)
# What a check would look at. One missing check can show as any class of its group.
_ASPECTS: dict[CauseClass, str] = {
    "empty tensor": "size", "shapes disagree": "size", "rank": "size", "size": "size",
    "dim range": "value", "index value": "value", "zero or negative parameter": "value",
    "overflow": "value", "special value": "value", "list length": "length",
    "dtype": "dtype", "device": "device", "layout": "layout", "aliasing": "memory",
}  # fmt: skip


class Change(msgspec.Struct, frozen=True):
    """One that makes the failing call pass."""

    cause: CauseClass
    arguments: tuple[str, ...]  # one, unless only a change of several together passes
    clause: str  # goes after "It passes when", or for any input after "It fails for"

    @property
    def parameters(self) -> frozenset[str]:
        return frozenset(name.partition("[")[0] for name in self.arguments)

    @property
    def mentioned(self) -> frozenset[str]:
        """Those that change, and those that they are made to agree with."""
        return self.parameters | frozenset(re.findall(r"`(\w+)", self.clause))

    @property
    def aspect(self) -> str:
        return _ASPECTS.get(self.cause, "")

    @property
    def unchecked(self) -> str:
        """Says what goes unchecked, as in "size of gain". Empty if that is not known."""
        return f"{self.aspect} of {', '.join(sorted(self.parameters))}" if self.aspect else ""


class Cause(msgspec.Struct, frozen=True):
    changes: tuple[Change, ...] = ()  # the most telling first
    mended: Case | None = None  # the call after the first

    @property
    def name(self) -> CauseClass:
        return self.changes[0].cause if self.changes else "unknown"

    def blame(self, overrun: str) -> Change | None:
        """Returns the change that names the missing check. Of two sizes, the overrun one does."""
        if not (self.changes and self.changes[0].unchecked):
            return None
        first, overrun = self.changes[0], overrun.partition("[")[0]
        is_too_small = first.aspect == "size" and overrun in first.mentioned
        return replace(first, arguments=(overrun,)) if is_too_small else first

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
