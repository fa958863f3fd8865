"""Turns --load, --target and --reference into loads that work from any folder."""

import os
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from optriage.base.errors import InputError
from optriage.environment.loads import NO_LOADS, Function, Loads, is_dotted_name, is_library


def _is_module_in(folder: str, module: str) -> bool:
    return PathFinder.find_spec(module.partition(".")[0], [folder]) is not None


def _source(given: str) -> str:
    if not is_library(given) and not given.endswith(".py") and Path(f"{given}.py").is_file():
        given += ".py"
    if is_library(given) or given.endswith(".py"):
        if not Path(given).is_file():
            raise InputError(f"cannot load {given}: no such file")
        return str(Path(given).resolve())
    folder, module = os.path.split(given.rstrip(os.sep))
    if is_dotted_name(module) and _is_module_in(os.path.abspath(folder), module):
        return os.path.join(os.path.abspath(folder), module)
    if folder:
        raise InputError(f"cannot load {given}: no such file")
    if not is_dotted_name(module):
        raise InputError(f"cannot load {given!r}: give a module name, a .py file or a .so file")
    return module


def _function(text: str) -> Function:
    given = Function.parse(text)
    source = _source(given.source)
    if is_library(source):  # to hold a function, it has to be an extension module
        folder, name = os.path.split(source)
        source = os.path.join(folder, name.partition(".")[0])
    return given._replace(source=source)


def resolve_loads(
    code: Sequence[str], targets: Sequence[str] = (), references: Sequence[str] = ()
) -> Loads:
    """Reads the three options. A reference with no `OPERATORS=` gets its pattern later."""
    patterned = (text.partition("=") if "=" in text else ("", "", text) for text in references)
    compared = tuple((pattern, _function(text)) for pattern, _, text in patterned)
    return NO_LOADS | Loads(tuple(map(_source, code)), tuple(map(_function, targets)), compared)
