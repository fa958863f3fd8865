"""The code that a campaign is aimed at, by `--reaching` or `--changed`."""

import msgspec

MOST_MARKS = 1 << 14  # a worker's journal has a byte for each


class Goal(msgspec.Struct, frozen=True):
    """A glob or a changed function. It is reached when any of its marks is."""

    name: str
    place: str = ""  # the file and line of a changed function


class Mark(msgspec.Struct, frozen=True):
    """Code that a worker tells from other code: a function with all its copies, or a kernel."""

    goal: int
    name: str
    is_caller: bool = False  # it stands in for a function that may be inlined in it
    kernels: str = ""  # a glob, for the simulator's launches


class Aim(msgspec.Struct, frozen=True):
    goals: tuple[Goal, ...]
    marks: tuple[Mark, ...]
    sites: dict[str, list[tuple[int, int]]]  # by library: addresses in order, each with its mark
    remarks: tuple[str, ...] = ()  # on what was asked for and cannot be watched


class Steering(msgspec.Struct, frozen=True):
    """What an aimed campaign wants of a slice."""

    surveys: bool = False  # it runs the untried cases plainly, and keeps none
    mark: int | None = None  # the parents reach this, and so should any new one
    needs_backward: bool = False
