"""Finds the classes of a registry, which names each by its file."""

import importlib
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")


def classes_in(package: str, base: Callable[..., _T], *files: str) -> dict[str, type[_T]]:
    """Returns the subclass of `base` that each file defines, by that file's name with dashes."""
    found = {}
    for file in files:
        module = importlib.import_module(f"{package}.{file}")
        members = (one for one in vars(module).values() if isinstance(one, type))
        own = (one for one in members if one.__module__ == module.__name__ and base in one.__mro__)
        (found[file.rpartition(".")[2].replace("_", "-")],) = own
    return found
